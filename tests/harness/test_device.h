// The device that tests run kernels on: the emulator, or what --device= or FUSEWRIGHT_TEST_DEVICE
// names, which is cuda or cpu.
#pragma once

#include "device/device.h"

namespace fusewright {

Device& testDevice();
bool testsOnGpu();
bool testsOnCpu();

}  // namespace fusewright
