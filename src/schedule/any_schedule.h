// The three ways to run a segment, behind one set of questions.
#pragma once

#include <variant>

#include "schedule/library.h"
#include "schedule/schedule.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// A Schedule is for a kernel that memory bounds, and a TileSchedule for one with contractions.
using AnySchedule = std::variant<Schedule, TileSchedule, LibraryCall>;

// Each of these passes its question on to the overload for the kind that `schedule` holds.

std::optional<std::string> whyInvalid(const AnySchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);
double estimateNanoseconds(const AnySchedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device);
std::string describe(const AnySchedule& schedule, const RuntimeInfo& runtime);
/// A library call has none.
std::vector<AnySchedule> neighboursOf(const AnySchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);

/// Whether its blocks leave partial results, which further launches must merge.
bool needsMoreLaunches(const AnySchedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
