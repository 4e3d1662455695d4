#include <fmt/format.h>

#include <cmath>

#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;

/// Few distinct numbers in no order, so that most are ties.
Tensor scrambled(DType dtype, const Lengths& shape) {
  return tabulate(dtype, shape, [](int64_t i) { return static_cast<double>(i * i % 211 - 100); });
}

TEST(Sort, PutsNanLastAndKeepsTheOrderOfTies) {
  const Trial trial = agreed(R"(fusion f(x: f32[6]) {
    values, positions = sort(x)
    return 1 / values, positions, topk(x, 3)[1], 1 / sort(x, stable=false)[0]
  })",
                             {tensorOf(F32, {0.0, NAN, -2, -0.0, 4, -2})});
  const double inf = INFINITY;
  EXPECT_THAT(elementsOf(trial.outputs()[0]),
              ElementsAre(-0.5, -0.5, inf, -inf, 0.25, testing::IsNan()));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(2, 5, 0, 3, 4, 1));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(1, 4, 0));
  EXPECT_THAT(elementsOf(trial.outputs()[3]),
              ElementsAre(-0.5, -0.5, -inf, inf, 0.25, testing::IsNan()));
}

TEST(Sort, TakesRowsLongerThanABlockHolds) {
  const Trial trial =
      agreed("fusion f(x: i32[2, n]) { return argsort(x, descending=true), topk(x, 300)[1] }",
             {scrambled(I32, {2, 17001})});
  EXPECT_THAT(schedulersOf(trial.plan()), testing::Contains("sort"));
}

TEST(Sort, MergesManyKeysFromSamples) {
  agreed("fusion f(x: i16[26, 20000]) { return argsort(x) }", {scrambled(I16, {26, 20000})});
}

TEST(Sort, MergesWideKeysBesideTheirPositions) {
  agreed(R"(fusion f(x: i64[2, n]) {
    keys = where(x > 90, 9223372036854775807, (x % 7 - 3 << 32) + (x << 25))
    return argsort(keys), topk(f64(keys), 5000)[1]
  })",
         {scrambled(I64, {2, 12289})});
}

TEST(Sort, ALargeTopKSortsOnlyWhatItSelects) {
  for (const auto& [dtype, k] : {std::pair(F32, 300), {BF16, 2000}, {U8, 257}, {F64, 9}}) {
    const Trial trial =
        agreed(fmt::format(R"(fusion f(x: f32[3, 9001]) {{
      y = {}({})
      values, positions = topk(y, {})
      return values, positions, topk(y, {}, largest=false, stable=false)[0]
    }})",
                           dtypeName(dtype),
                           dtype == U8 ? "abs(x)" : "where(x == 21, nan, x * (x < 60))", k, k),
               {scrambled(F32, {3, 9001})});
    for (const Step& step : trial.plan().steps) {
      const bool sorts =
          llvm::any_of(step.runtime.reductions, std::mem_fn(&ReductionInfo::is_sort));
      if (sorts && dtype != F64 && !testsOnCpu())
        EXPECT_EQ(step.runtime.points(step.runtime.rowAxes()), k);
    }
  }
}

TEST(Sort, ATopKOfALongRowSortsOnlyAFewGroups) {
  const Trial trial = agreed(R"(fusion f(x: bf16[3, 50257]) {
    values, positions = topk(x, 20)
    return values, positions
  })",
                             {scrambled(BF16, {3, 50257})});
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("reduction", "sort", "sort"));
}

TEST(Sort, FusesWithTheReductionsAndScansOfItsRow) {
  const Trial trial = agreed(R"(fusion f(x: f32[20, 700]) {
    values, positions = sort(x - amin(x, axes=[1], keepdim=true), descending=true)
    return sum(where(cumsum(values, 1) < 9000, positions, 0), axes=[1])
  })",
                             {scrambled(F32, {20, 700})});
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("sort"));
}

TEST(Sort, StoresAPackedTopKInWholeBytes) {
  agreed("fusion f(x: f32[40]) {\n y, at = topk(x, 6)\n return f4e2m1(y) }",
         {noise(DType::F32, {40})});
}

TEST(Sort, OrdersBothHalvesOfWideKeys) {
  const Trial trial =
      agreed("fusion f(x: i64[5, 90]) { return argsort((x % 7 - 3 << 32) + (x << 25)) }",
             {scrambled(I64, {5, 90})});
  EXPECT_THAT(schedulersOf(trial.plan()), Each(testing::AnyOf("sort", "pointwise")));
}

}  // namespace
}  // namespace fusewright
