// Runs a command line's call.
#pragma once

#include "device/device.h"
#include "tooling/tooling.h"

namespace fusewright {

/// Copies the call's arguments to the device.
std::vector<Argument> argumentsAt(const Call& call, Device& device);

}  // namespace fusewright
