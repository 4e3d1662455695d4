#include "cuda/binaries.h"

#include "cache/made_up.h"
#include "fusewright/counters.h"
#include "harness/fixtures.h"

namespace fusewright {
namespace {

TEST(Nvrtc, TheDiskCacheKeepsACubinForEachKernelAndChip) {
  const ScratchCache disk;
  const auto cubin = [](const std::string& text, const std::string& arch) {
    const Plan plan = planOf(text);
    return compileForGpu(KernelGroup{&plan.steps[0].kernel}, knownDevice(arch))[0];
  };
  const std::string twice = "fusion f(x: f32[64]) { return x * 2 }";
  const Binary first = cubin(twice, "sm_90");
  const int64_t compiled = counters().kernels_compiled;
  EXPECT_TRUE(cubin("fusion g(y: f32[64]) { return y * 2 }", "sm_90") == first);
  EXPECT_EQ(counters().kernels_compiled, compiled);
  EXPECT_FALSE(cubin(twice, "sm_80") == first);
  EXPECT_FALSE(cubin("fusion f(x: f32[64]) { return x * 3 }", "sm_90") == first);
}

}  // namespace
}  // namespace fusewright
