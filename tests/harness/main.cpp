#include <gtest/gtest.h>

#include <cstdlib>

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "emulator/emulated_device.h"
#include "harness/guarded_device.h"
#include "harness/test_device.h"
#include "llvm/ADT/StringRef.h"

namespace fusewright {

static llvm::StringRef chosenDevice() {
  return std::getenv("FUSEWRIGHT_TEST_DEVICE");
}

bool testsOnGpu() {
  return chosenDevice() == "cuda";
}

bool testsOnCpu() {
  return chosenDevice() == "cpu";
}

Device& testDevice() {
  if (testsOnGpu()) return CudaDevice::get(0);
  if (testsOnCpu()) {
    static GuardedDevice guarded(cpuDevice());
    return guarded;
  }
  static emulator::EmulatedDevice emulated;
  return emulated;
}

}  // namespace fusewright

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (llvm::StringRef flag = argv[argc - 1]; flag.consume_front("--device="))
    setenv("FUSEWRIGHT_TEST_DEVICE", flag.str().c_str(), 1);
  // No test, and no program that one starts, may use the user's cache.
  setenv("FUSEWRIGHT_CACHE_DIR", "off", 1);
  return RUN_ALL_TESTS();
}
