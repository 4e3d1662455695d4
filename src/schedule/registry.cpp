#include "schedule/registry.h"

#include "schedule/cpu_tiles.h"
#include "schedule/ragged.h"
#include "schedule/rows.h"
#include "schedule/sort.h"
#include "schedule/thin_matmul.h"

namespace fusewright {
namespace {

/// Gives a heuristic for one kind of schedule the signature that all entries have.
template <auto Heuristic>
OrRefusal<AnySchedule> proposeWith(const RuntimeInfo& runtime, const DeviceInfo& device) {
  auto answer = Heuristic(runtime, device);
  if (auto* refusal = std::get_if<Refusal>(&answer)) return std::move(*refusal);
  return AnySchedule(std::get<0>(std::move(answer)));
}

constexpr SchedulerEntry memory_bound_entries[] = {
    {"transpose", proposeWith<scheduleTranspose>},
    {"pointwise", proposeWith<schedulePointwise>},
    {"reduction", proposeWith<scheduleReduction>},
    {"normalization", proposeWith<scheduleNormalization>},
    {"scan", proposeWith<scheduleScan>},
};

constexpr SchedulerEntry thin_entries[] = {
    {"thin_matmul", proposeWith<scheduleThinMatmul>},
    {"reduction", proposeWith<scheduleReduction>},
};

constexpr SchedulerEntry sort_entries[] = {
    {"sort", proposeWith<scheduleSort>},
};

constexpr SchedulerEntry ragged_entries[] = {
    {"ragged", proposeWith<scheduleRagged>},
};

constexpr SchedulerEntry batch_invariant_entries[] = {
    {"invariant", proposeWith<scheduleInvariant>},
};

constexpr SchedulerEntry product_entries[] = {
    {"attention", proposeWith<scheduleAttention>},
    {"attention_gradient", proposeWith<scheduleAttentionGradient>},
    {"matmul", proposeWith<scheduleMatmul>},
    {"library", proposeWith<scheduleLibrary>},
};

bool needsFixedOrder(const RuntimeInfo& runtime, const DeviceInfo& device) {
  return device.batch_invariant && runtime.dependsOnOrder();
}

OrRefusal<Schedule> scheduleWholeRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (needsFixedOrder(runtime, device)) return scheduleInvariantMerge(runtime, device);
  return device.isCpu() ? cpuWholeRows(runtime, device) : streamRows(runtime, device);
}

}  // namespace

llvm::ArrayRef<SchedulerEntry> entriesFor(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasProduct()) return product_entries;
  if (runtime.hasSort()) return sort_entries;
  if (runtime.isRagged()) return ragged_entries;
  if (needsFixedOrder(runtime, device)) return batch_invariant_entries;
  if (runtime.thin && !device.isCpu()) return thin_entries;
  return memory_bound_entries;
}

OrRefusal<AnySchedule> ask(const SchedulerEntry& entry, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  OrRefusal<AnySchedule> answer = entry.propose(runtime, device);
  auto* schedule = std::get_if<AnySchedule>(&answer);
  if (schedule == nullptr) return answer;
  if (auto* plain = std::get_if<Schedule>(schedule)) plain->index_bits = runtime.index_bits;
  if (std::optional<std::string> why = whyInvalid(*schedule, runtime, device))
    return Refusal{RefusalKind::DeviceLimit, *why};
  return answer;
}

OrRefusal<Choice> chooseSchedule(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Refusal closest{};
  for (const SchedulerEntry& entry : entriesFor(runtime, device)) {
    OrRefusal<AnySchedule> answer = ask(entry, runtime, device);
    if (auto* schedule = std::get_if<AnySchedule>(&answer))
      return Choice{entry.name, std::move(*schedule)};
    // Only the entry that is meant for this kind of segment refuses because of its sizes.
    if (closest.kind != RefusalKind::DeviceLimit && closest.kind != RefusalKind::TooFewBlocks)
      closest = std::get<Refusal>(std::move(answer));
  }
  return closest;
}

OrRefusal<Choice> chooseFinishingSchedule(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const SchedulerEntry entry{runtime.hasScan() ? "scan" : "reduction",
                             proposeWith<scheduleWholeRows>};
  OrRefusal<AnySchedule> answer = ask(entry, runtime, device);
  if (auto* refusal = std::get_if<Refusal>(&answer)) return std::move(*refusal);
  return Choice{entry.name, std::get<AnySchedule>(std::move(answer))};
}

}  // namespace fusewright
