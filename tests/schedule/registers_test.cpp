#include "schedule/registers.h"

#include "cuda/nvrtc.h"
#include "harness/fixtures.h"

namespace fusewright {
namespace {

constexpr const char* softmax_rows = "(x: bf16[m, n]) { return softmax(x, axis=1) }";
constexpr const char* rms_norm_rows = R"((x: f32[m, n], w: f32[n]) {
  return x * rsqrt(mean(x * x, [1], true) + 1e-6) * w
})";
constexpr const char* layer_norm_rows = R"((x: bf16[m, n], w: bf16[n], b: bf16[n]) {
  d = f32(x) - mean(f32(x), [1], true)
  return bf16(d * rsqrt(mean(d * d, [1], true) + 1e-6) * f32(w) + f32(b))
})";
constexpr const char* norm_backward_rows = R"((dy: bf16[m, n], x: bf16[m, n], w: bf16[n]) {
  g = f32(dy) * f32(w)
  return bf16(g - f32(x) * mean(g * f32(x), [1], true)), sum(f32(dy) * f32(x), [0])
})";
constexpr const char* column_sums = "(x: bf16[m, n]) { return sum(x, [0]) }";

struct RowKernel {
  RuntimeInfo runtime;
  Schedule schedule;
  Kernel kernel;
};

/// The first kernel of a fusion, given without its name, for 2^26 elements in rows of `length`.
RowKernel kernelForRows(const char* fusion, int64_t length, const DeviceInfo& device = {}) {
  const Sizes sizes{{"m", (int64_t{1} << 26) / length}, {"n", length}};
  const Plan plan = planOf(parseFusion(std::string("fusion f") + fusion), sizes, device);
  const Step& first = plan.steps[0];
  return {first.runtime, std::get<Schedule>(first.schedule), first.kernel};
}

TEST(Nvrtc, TheEstimateOfRegistersIsNearPtxas) {
  const std::pair<const char*, std::vector<int64_t>> cases[] = {
      {softmax_rows, {64, 2049, 4096, 16384, 131072}},
      {rms_norm_rows, {768, 5120, 32768}},
      {layer_norm_rows, {197, 768, 5120, 8191, 32768, 131072}},
      {norm_backward_rows, {197, 1024, 5120, 8192, 8191}},
      {column_sums, {1000, 2049}},
      {"(x: bf16[m, n]) { return var(x, axes=[0]) }", {512, 2049}},
      {"(x: f32[m, n]) { return argmax(x, axis=0) }", {4096}},
      {"(x: f64[m, n]) { return softmax(x, axis=1) }", {1024}},
      {"(x: f32[m, n]) { return softmax(x, axis=0) }", {32768}},
      {"(x: f32[m, n]) { return sum(x, [1]) }", {32768}},
      {"(x: f32[m, n]) { return cumsum(x, axis=1) }", {2049, 16384, 131072}}};
  std::vector<RowKernel> kernels;
  std::vector<KernelSource> sources;
  for (const auto& [fusion, lengths] : cases) {
    for (const int64_t length : lengths) {
      RowKernel& chosen = kernels.emplace_back(kernelForRows(fusion, length));
      // A launch bound would hold ptxas to the estimate.
      chosen.kernel.resident = 0;
      sources.push_back(emitCuda({&chosen.kernel}));
    }
  }

  // ptxas trades registers for scheduling freedom, so similar kernels differ by tens of percent.
  double total_error = 0;
  for (const auto& [chosen, module] : llvm::zip_equal(kernels, compileEach(sources, {}))) {
    const int estimate = estimateRegisters(chosen.schedule, chosen.runtime);
    const double error = std::abs(std::log(static_cast<double>(estimate) / module.registers));
    EXPECT_LT(std::exp(error), 1.75) << chosen.kernel.comment << ": the estimate is " << estimate
                                     << ", and ptxas takes " << module.registers;
    total_error += error;
  }
  EXPECT_LT(std::exp(total_error / static_cast<double>(kernels.size())), 1.2);
}

TEST(Registers, OccupancyFollowsFromThemAndTheChip) {
  const DeviceInfo h100;
  EXPECT_EQ(threadsPerSm(20, h100), 2048);
  EXPECT_EQ(threadsPerSm(20, knownDevice("sm_89")), 1536);
  EXPECT_EQ(threadsPerSm(64, h100), 1024);
  EXPECT_EQ(threadsPerSm(65, h100), 65536 / 72);
  EXPECT_EQ(threadsPerSm(400, h100), 256);
  EXPECT_EQ(registerBudget(768, h100), 80);
  EXPECT_EQ(registerBudget(128, h100), 255);
  EXPECT_EQ(threadsInOneWave(32, h100), 1024);
  EXPECT_EQ(threadsInOneWave(65, h100), 768);
  EXPECT_EQ(threadsInOneWave(81, h100), 512);
}

TEST(Registers, TheLargestUnrollJustFitsItsBudget) {
  RowKernel chosen = kernelForRows(layer_norm_rows, 4096);
  int& unroll = chosen.schedule.groups[0].unroll;
  unroll = largestUnroll(chosen.schedule, 0, 100, chosen.runtime);
  EXPECT_LE(estimateRegisters(chosen.schedule, chosen.runtime), 100);
  ++unroll;
  EXPECT_GT(estimateRegisters(chosen.schedule, chosen.runtime), 100);
  EXPECT_EQ(largestUnroll(chosen.schedule, 0, 8, chosen.runtime), 1);
}

TEST(Registers, AChipWithFewerChangesEachHeuristic) {
  const DeviceInfo halved{.registers_per_sm = 32 * 1024};
  EXPECT_FALSE(kernelForRows(softmax_rows, 16384).schedule.packs);
  EXPECT_TRUE(kernelForRows(softmax_rows, 16384, halved).schedule.packs);
  EXPECT_EQ(kernelForRows(norm_backward_rows, 1024).schedule.resident, 4);
  EXPECT_EQ(kernelForRows(norm_backward_rows, 1024, halved).schedule.resident, 2);
  const auto blocks = [](const RowKernel& chosen) {
    return chosen.schedule.blocks(chosen.runtime);
  };
  EXPECT_LT(blocks(kernelForRows(column_sums, 512, halved)),
            blocks(kernelForRows(column_sums, 512)));
}

}  // namespace
}  // namespace fusewright
