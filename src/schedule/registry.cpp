#include "schedule/registry.h"

#include "schedule/cpu_tiles.h"
#include "schedule/rows.h"

namespace fusewright {

llvm::ArrayRef<SchedulerEntry> schedulerEntries() {
  static constexpr SchedulerEntry entries[] = {
      {"transpose", scheduleTranspose}, {"pointwise", schedulePointwise},
      {"reduction", scheduleReduction}, {"normalization", scheduleNormalization},
      {"scan", scheduleScan},
  };
  return entries;
}

OrRefusal<Schedule> ask(const SchedulerEntry& entry, const RuntimeInfo& runtime,
                        const DeviceInfo& device) {
  OrRefusal<Schedule> answer = entry.propose(runtime, device);
  if (auto* schedule = std::get_if<Schedule>(&answer)) {
    schedule->index_bits = runtime.index_bits;
    if (std::optional<std::string> why = whyInvalid(*schedule, runtime, device))
      return Refusal{RefusalKind::DeviceLimit, *why};
  }
  return answer;
}

OrRefusal<Choice> chooseSchedule(const RuntimeInfo& runtime, const DeviceInfo& device) {
  static constexpr SchedulerEntry invariant{"invariant", scheduleInvariant};
  const bool is_bound = device.batch_invariant && !runtime.reductions.empty();
  Refusal closest{};
  for (const SchedulerEntry& entry : is_bound ? invariant : schedulerEntries()) {
    OrRefusal<Schedule> answer = ask(entry, runtime, device);
    if (auto* schedule = std::get_if<Schedule>(&answer))
      return Choice{entry.name, std::move(*schedule)};
    // Of the entries, just the one for this kind of segment refuses for its sizes.
    if (closest.kind != RefusalKind::DeviceLimit && closest.kind != RefusalKind::TooFewBlocks)
      closest = std::get<Refusal>(std::move(answer));
  }
  return closest;
}

OrRefusal<Choice> chooseFinishingSchedule(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const SchedulerEntry entry{runtime.hasScan() ? "scan" : "reduction",
                             [](const RuntimeInfo& rows, const DeviceInfo& chip) {
                               return OrRefusal<Schedule>(chip.isCpu() ? cpuWholeRows(rows, chip)
                                                                       : streamRows(rows, chip));
                             }};
  OrRefusal<Schedule> answer = ask(entry, runtime, device);
  if (auto* refusal = std::get_if<Refusal>(&answer)) return std::move(*refusal);
  return Choice{entry.name, std::get<Schedule>(std::move(answer))};
}

}  // namespace fusewright
