// The device that tests run kernels on: the emulator or, with --device=cuda or
// FUSEWRIGHT_TEST_DEVICE=cuda, the first GPU.
#pragma once

#include "device/device.h"

namespace fusewright {

Device& testDevice();
bool testsOnGpu();

}  // namespace fusewright
