#include <gtest/gtest.h>

#include <cstdlib>

#include "cuda/cuda_device.h"
#include "emulator/emulated_device.h"
#include "harness/test_device.h"

namespace fusewright {

bool testsOnGpu() {
  const char* device = std::getenv("FUSEWRIGHT_TEST_DEVICE");
  return device != nullptr && std::string_view(device) == "cuda";
}

Device& testDevice() {
  if (testsOnGpu()) return CudaDevice::get(0);
  static emulator::EmulatedDevice emulated;
  return emulated;
}

}  // namespace fusewright

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string_view(argv[1]) == "--device=cuda")
    setenv("FUSEWRIGHT_TEST_DEVICE", "cuda", 1);
  return RUN_ALL_TESTS();
}
