// Runs a command line's call.
#pragma once

#include "api/tooling.h"
#include "device/device.h"

namespace fusewright {

/// The call's arguments, copied there.
std::vector<Argument> argumentsAt(const Call& call, Device& device);

}  // namespace fusewright
