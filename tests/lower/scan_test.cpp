#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;

TEST(Scan, SumsAndMultipliesUpToEachElement) {
  const Trial trial = agreed(
      "fusion f(x: i8[4]) { return cumsum(x, 0), cumprod(x, -1), cumsum(x > 0, 0), cumsum(x[0], 0) "
      "}",
      {tensorOf(I8, {100, 100, -3, 2})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(100, 200, 197, 199));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(100, 10000, -30000, -60000));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(1, 2, 2, 3));
  EXPECT_THAT(elementsOf(trial.outputs()[3]), ElementsAre(100));
}

TEST(Scan, NarrowFloatsAddUpInF32) {
  const Trial trial = agreed("fusion f(x: bf16[1024]) { return cumsum(x, 0) }",
                             {tabulate(BF16, {1024}, [](int64_t) { return 1; })});
  EXPECT_EQ(elementsOf(trial.outputs()[0]).back(), 1024);
}

TEST(Scan, GoesInLogicalOrderWhateverTheLayout) {
  agreed(
      "fusion f(x: i32[40, 70]) { return cumsum(flatten(permute(x, [1, 0])), 0), "
      "flip(cumsum(flip(x, [1]), 1), [1]), cumsum(x, 0) }",
      {wholeNumbers(I32, {40, 70})});
}

TEST(Scan, OneLongRowIsSharedAmongBlocks) {
  const Trial trial =
      agreed("fusion f(x: i64[n]) { return cumprod(x * 2 + 1, 0), cumsum(x, 0) into x }",
             {wholeNumbers(I64, {70001})});
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("scan", "scan", "scan"));
}

TEST(Scan, StagesThatWouldDivideARowDifferentlyGetNoClassPlan) {
  if (!testsOnCpu()) GTEST_SKIP() << "only a CPU's tiles follow the sizes";
  const auto run = [](bool stages_the_store) {
    TrialOptions options;
    options.generalize = [](SizeClass& sizes) {
      sizes.ranges["n"] = {1, 1152, 1};
      sizes.typical["n"] = 1152;
    };
    options.reschedule = [&](AnySchedule& any, const RuntimeInfo& runtime) {
      // The stage that scans the totals has a further axis, and keeps its own schedule.
      if (runtime.extents.size() > 1) return;
      Schedule schedule{.groups = {{.axes = {0}, .vector = 8, .unroll = 16, .looped = true}},
                        .in_stretches = true};
      schedule.groups[0].splits = 2;
      if (stages_the_store) schedule.staged = {runtime.accesses.back().operation};
      any = schedule;
    };
    agreed("fusion f(x: f32[n]) { return cumsum(x, 0) }", {wholeNumbers(F32, {700})}, options);
  };
  run(false);
  EXPECT_THROW(run(true), TooGeneral);
}

TEST(Scan, FusesWithTheReductionsOfItsRow) {
  const Trial trial = agreed(R"(fusion top_p(x: f32[20, 700]) {
    before = cumsum(x - amin(x, axes=[1], keepdim=true), 1)
    return sum(before * 10 < amax(before, axes=[1], keepdim=true) * 9, axes=[1])
  })",
                             {wholeNumbers(F32, {20, 700})});
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("scan"));
}

TEST(Scan, TakesComplexAndEmptyTensors) {
  agreed(
      "fusion f(z: c64[3, 6], e: f32[0, 4]) { return cumsum(z, 1), cumprod(z + 1j, 1), cumsum(e, "
      "0) }",
      {noise(C64, {3, 6}), noise(F32, {0, 4})}, closely());
}

}  // namespace
}  // namespace fusewright
