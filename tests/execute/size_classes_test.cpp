// One plan must be right at every size of its class, and batch invariance must hold across classes.
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using enum DType;

TEST(SizeClasses, TheClassesOfARangeHoldEachOfItsSizes) {
  const Fusion fusion = parseFusion("fusion f(x: bf16[n, d]) { return softmax(x, axis=1) }");
  const SizeClassifier classifier(fusion.graph(), false);
  const std::vector<SizeClass> classes =
      classifier.classesIn({{"n", {0, 300}}, {"d", {3, 300}}}, 1000);
  EXPECT_LT(classes.size(), 60);
  for (int64_t n = 0; n <= 300; n += n < 140 ? 1 : 20) {
    for (int64_t d = 3; d <= 300; ++d) {
      const auto holds = [&](const SizeClass& sizes) {
        return sizes.ranges.at("n").contains(n) && sizes.ranges.at("d").contains(d);
      };
      ASSERT_TRUE(llvm::any_of(classes, holds)) << n << " x " << d;
      ASSERT_TRUE(holds(classifier.classOf({{"n", n}, {"d", d}}))) << n << " x " << d;
    }
  }
}

TEST(SizeClasses, APlanIsRightAtBothEndsOfItsClass) {
  const Fusion fusion = parseFusion(R"(fusion f(x: f32[n, d]) {
    y = x - amax(x, axes=[1], keepdim=true)
    return y, columns = sum(y, axes=[0]), turned = permute(x, [1, 0]) + 1 })");
  Executor executor(fusion.graph());
  for (const int64_t n : {0, 1, 2, 128, 129}) {
    for (const int64_t d : {33, 36, 63, 64}) {
      const Tensor x = wholeNumbers(F32, {n, d});
      const std::vector<Tensor> got = executor.run(testDevice(), {upload(x, testDevice())}, {});
      for (const auto& [ours, theirs] : llvm::zip_equal(got, runReference(fusion.graph(), {x}, {})))
        EXPECT_EQ(elementsOf(ours), elementsOf(theirs)) << n << " x " << d;
    }
  }
}

TEST(SizeClasses, APlanWithNarrowIndicesServesNoCallThatNeedsWideOnes) {
  const Fusion fusion = parseFusion("fusion f(x: u8[n]) { return x + 1 }");
  const Program program(fusion.graph());
  const CallClass calls{{{{"n", {1, max_elements}}}, {{"n", 1 << 20}}}, {{{1 << 20}, {1}, 16}}};
  const Recipe recipe = recipeOf(program.graph, makeGeneralPlan(program, calls, {}).value());
  EXPECT_TRUE(recipe.serves({{"n", int64_t{1} << 30}}));
  EXPECT_FALSE(recipe.serves({{"n", int64_t{1} << 31}}));
}

class BatchInvariance : public testing::TestWithParam<const char*> {};

TEST_P(BatchInvariance, ARowHasTheSameBitsInAnyBatch) {
  Device& device = testDevice();
  Executor executor(
      parseFusion(fmt::format("fusion f(x: f32[n, d]) {{ return {} }}", GetParam())).graph());
  // A row of 1031 lies at another alignment in each place.
  for (const int64_t length : {24, 1031}) {
    const int64_t rows = testsOnGpu() || testsOnCpu() ? 3000 : 130;
    const auto element = [](int64_t i) { return std::sin(static_cast<double>(i)) * 3; };
    const Tensor all = upload(tabulate(F32, {rows, length}, element), device);
    const auto last_row_of = [&](int64_t batch) {
      const Tensor x = viewOf(all, {batch, length}, {length, 1}, (rows - batch) * length);
      const std::vector<double> y =
          elementsOf(executor.run(device, {x}, {.batch_invariant = true})[0]);
      return std::vector(y.end() - std::ssize(y) / batch, y.end());
    };
    EXPECT_EQ(last_row_of(6), last_row_of(1)) << length;
    EXPECT_EQ(last_row_of(rows), last_row_of(1)) << length;
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, BatchInvariance,
                         testing::Values("sum(x, axes=[1])", "layer_norm(x)", "softmax(x, axis=1)",
                                         "cumsum(x, axis=1)"));

}  // namespace
}  // namespace fusewright
