#include "schedule/registry.h"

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
  Refusal closest{};
  for (const SchedulerEntry& entry : schedulerEntries()) {
    OrRefusal<Schedule> answer = ask(entry, runtime, device);
    if (auto* schedule = std::get_if<Schedule>(&answer))
      return Choice{entry.name, std::move(*schedule)};
    // Of the entries, just the one for this kind of segment refuses for its sizes.
    if (closest.kind != RefusalKind::DeviceLimit && closest.kind != RefusalKind::TooFewBlocks)
      closest = std::get<Refusal>(std::move(answer));
  }
  return closest;
}

}  // namespace fusewright
