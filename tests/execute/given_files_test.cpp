// The Python tests pass the backend's fusions here, to run them as kernels without a GPU.
#include <cstdlib>
#include <filesystem>

#include "fusewright/fusewright.h"
#include "harness/fixtures.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

TEST(GivenFiles, AgreeWithTheReference) {
  const char* folder = std::getenv("FUSEWRIGHT_FUSE_FILES");
  if (folder == nullptr) GTEST_SKIP() << "FUSEWRIGHT_FUSE_FILES names no folder";
  ASSERT_FALSE(std::filesystem::is_empty(folder));
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    SCOPED_TRACE(entry.path());
    const Fusion fusion = loadFusion(entry.path());
    agreed(printFusion(fusion), makeCall(fusion, {}).arguments, closely());
  }
}

}  // namespace
}  // namespace fusewright
