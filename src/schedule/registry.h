// The scheduler entries: every way to run a segment. An entry is only a heuristic that fills in a
// schedule, or refuses with a reason. any_schedule.h has the validity check and the cost of each.
#pragma once

#include <string_view>
#include <vector>

#include "ir/segment.h"
#include "schedule/any_schedule.h"
#include "schedule/validity.h"

namespace fusewright {

OrRefusal<Schedule> scheduleTranspose(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> schedulePointwise(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleNormalization(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleScan(const RuntimeInfo& runtime, const DeviceInfo& device);
/// Takes the place of those above in batch-invariant mode, if the order of a reduction matters.
OrRefusal<Schedule> scheduleInvariant(const RuntimeInfo& runtime, const DeviceInfo& device);
/// Merges the partial states of a split reduction in batch-invariant mode.
OrRefusal<Schedule> scheduleInvariantMerge(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<TileSchedule> scheduleAttention(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<TileSchedule> scheduleAttentionGradient(const RuntimeInfo& runtime,
                                                  const DeviceInfo& device);
OrRefusal<TileSchedule> scheduleMatmul(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<LibraryCall> scheduleLibrary(const RuntimeInfo& runtime, const DeviceInfo& device);

struct SchedulerEntry {
  std::string_view name;
  OrRefusal<AnySchedule> (*propose)(const RuntimeInfo&, const DeviceInfo&);
};

/// The entries that are asked about such a segment, in order of preference.
llvm::ArrayRef<SchedulerEntry> entriesFor(const RuntimeInfo& runtime, const DeviceInfo& device);

/// The entry's schedule, unless it refuses or proposes more than the device has.
OrRefusal<AnySchedule> ask(const SchedulerEntry& entry, const RuntimeInfo& runtime,
                           const DeviceInfo& device);

struct Choice {
  std::string_view scheduler;
  AnySchedule schedule;
};

/// The first entry that accepts or, if none does, the refusal of the one that came closest.
OrRefusal<Choice> chooseSchedule(const RuntimeInfo& runtime, const DeviceInfo& device);

/// For the partial results of another kernel, which must not be split again.
OrRefusal<Choice> chooseFinishingSchedule(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
