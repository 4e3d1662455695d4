// Runs a command line's call.
#pragma once

#include "device/device.h"
#include "tooling/tooling.h"

namespace fusewright {

/// The call's arguments, copied there.
std::vector<Argument> argumentsAt(const Call& call, Device& device);

}  // namespace fusewright
