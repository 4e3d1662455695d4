// The conditions that a schedule must satisfy.
#pragma once

#include <optional>
#include <string>

#include "schedule/schedule.h"

namespace fusewright {

/// Whether the access can be copied to or from a tile, with the axes `along` innermost.
bool canStage(const AccessInfo& access, const RuntimeInfo& runtime, Dependencies along);

/// The first condition that the schedule fails, if any. Every schedule that passes lowers to a
/// correct kernel.
std::optional<std::string> whyInvalid(const Schedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);

}  // namespace fusewright
