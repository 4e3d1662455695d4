// The scheduler entries. Each is only a heuristic that fills in a Schedule.
#pragma once

#include <string_view>
#include <vector>

#include "ir/segment.h"
#include "schedule/validity.h"

namespace fusewright {

OrRefusal<Schedule> scheduleTranspose(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> schedulePointwise(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleNormalization(const RuntimeInfo& runtime, const DeviceInfo& device);
OrRefusal<Schedule> scheduleScan(const RuntimeInfo& runtime, const DeviceInfo& device);
/// Takes the place of all the others for reductions and scans, in batch-invariant mode.
OrRefusal<Schedule> scheduleInvariant(const RuntimeInfo& runtime, const DeviceInfo& device);

struct SchedulerEntry {
  std::string_view name;
  OrRefusal<Schedule> (*propose)(const RuntimeInfo&, const DeviceInfo&);
};

/// In order of preference.
llvm::ArrayRef<SchedulerEntry> schedulerEntries();

/// The entry's schedule, unless it refuses or proposes more than the device has.
OrRefusal<Schedule> ask(const SchedulerEntry& entry, const RuntimeInfo& runtime,
                        const DeviceInfo& device);

struct Choice {
  std::string_view scheduler;
  Schedule schedule;
};

/// The first entry that accepts or, if none does, the refusal of the one that came closest.
OrRefusal<Choice> chooseSchedule(const RuntimeInfo& runtime, const DeviceInfo& device);

/// For the partial results of another kernel, which must not be split again.
OrRefusal<Choice> chooseFinishingSchedule(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
