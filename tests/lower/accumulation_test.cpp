#include <fmt/format.h>

#include <cmath>

#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Contains;
using testing::ElementsAre;

/// Three in four are 0, and the others are spread over `targets`.
Tensor skewedIndices(int64_t count, int64_t targets) {
  return tabulate(I64, {count},
                  [&](int64_t i) { return static_cast<double>(i % 4 == 0 ? i * 7 % targets : 0); });
}

bool hasAtomics(const Plan& plan) {
  return llvm::any_of(plan.steps, [](const Step& step) {
    return llvm::any_of(step.runtime.accesses, std::mem_fn(&AccessInfo::accumulates));
  });
}

TEST(Accumulation, CombinesRepeatsAndLeavesTheRest) {
  const Trial trial = agreed(
      R"(fusion f(x: f32[4], at: i32[3], s: f32[3]) {
    total = index_reduce(x, 0, at, s)
    least = index_reduce(x, 0, at, s, "amin", include_self=false)
    return total, least, index_reduce(x, 0, at, s, "mean"), index_reduce(i8(x), 0, at, 100)
  })",
      {tensorOf(F32, {1, 2, 3, 4}), tensorOf(I32, {2, 0, 2}), tensorOf(F32, {5, 7, 10})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(8, 2, 18, 4));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(7, 2, 5, 4));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(4, 2, 6, 4));
  EXPECT_THAT(elementsOf(trial.outputs()[3]), ElementsAre(101, 2, -53, 4));
}

TEST(Accumulation, ASortedScatterStoresNeitherItsSourceNorItsTotals) {
  const Trial trial =
      agreed(R"(fusion f(x: f32[60, 32], from: i64[5000], to: i64[5000]) {
    messages = index_select(x, 0, from) * f32(from)[:, None]
    return bf16(relu(index_reduce(x, 0, to, messages)))
  })",
             {wholeNumbers(F32, {60, 32}), skewedIndices(5000, 49), skewedIndices(5000, 45)});
  EXPECT_EQ(schedulersOf(trial.plan()).back(), "ragged");
  for (const Step& step : trial.plan().steps) {
    for (const AccessInfo& access : step.runtime.accesses)
      EXPECT_LT(access.is_store ? access.bytes : 0, 5000 * 32);
  }
}

TEST(Accumulation, ACpuDoesNotSortAlongTheLastAxis) {
  const Fusion fusion =
      parseFusion("fusion f(x: f32[64, 9], at: i64[200]) { return index_reduce(x, 1, at, 1) }");
  EXPECT_THAT(schedulersOf(planOf(fusion, {}, typicalCpu("cpu", 32))), testing::Each("pointwise"));
}

TEST(Accumulation, AThreadLeavesItsLoopWhereItsRunEnds) {
  const Trial trial = agreed(
      "fusion f(x: f32[n, 256], at: i64[n]) { return index_reduce(x, 0, at, x) }",
      {wholeNumbers(F32, {200, 256}), skewedIndices(200, 9)}, {.sm_count = 1, .exact = true});
  EXPECT_TRUE(llvm::any_of(trial.plan().steps.back().kernel.statements, [](const Statement& loop) {
    return loop.kind == Statement::Kind::BeginLoop && loop.operation.index.isIndirect();
  }));
}

TEST(Accumulation, AHistogramIsCountedInPrivateCopies) {
  const Trial trial =
      agreed("fusion f(at: i64[100001]) { return index_reduce(full([90], 0, i32), 0, at, 1) }",
             {skewedIndices(100001, 90)});
  EXPECT_TRUE(hasAtomics(trial.plan()));
  EXPECT_THAT(schedulersOf(trial.plan()), Contains("reduction"));
}

TEST(Accumulation, AGpuComparesFewTargetsOrIndices) {
  for (const auto& [targets, count] : {std::pair(40, 900), std::pair(9000, 2)}) {
    const Trial trial = agreed(R"(fusion f(x: f32[7, t], at: i64[n], s: f32[7, n]) {
      return relu(index_reduce(x, 1, at, s))
    })",
                               {wholeNumbers(F32, {7, targets}), skewedIndices(count, targets),
                                wholeNumbers(F32, {7, count})});
    if (!testsOnCpu()) EXPECT_FALSE(hasAtomics(trial.plan()));
    EXPECT_THAT(schedulersOf(trial.plan()), testing::Not(Contains("sort")));
  }
}

TEST(Accumulation, FloatsAreAddedInFixedPointAtTheScaleOfEachTarget) {
  if (testsOnCpu()) GTEST_SKIP() << "a CPU adds in row-major order";
  // Target t gets the terms 3 t to 3 t + 2, and the last targets get none.
  const double inf = INFINITY;
  const std::vector<double> first{
      0x1p127, 0x1p127, -0x1p127, 0x1p-149, 0x1p-148, 0, 1, 0x1p-30, -1, inf,  5,    inf,
      -inf,    1e38,    2,        inf,      -inf,     0, 1, NAN,     2,  3e38, 3e38, 0};
  const Tensor terms = tabulate(
      F32, {6000}, [&](int64_t i) { return i < std::ssize(first) ? first[i] : double(i % 7); });
  const Fusion fusion = parseFusion(R"(fusion f(at: i64[6000], s: f32[6000]) {
    return index_reduce(full([2002], 0, f32), 0, at, s)
  })");
  Trial trial(fusion.graph(),
              {tabulate(I64, {6000}, [](int64_t i) { return std::floor(double(i) / 3); }), terms});
  trial.run();
  const std::vector<double> sums = elementsOf(trial.outputs()[0]);
  EXPECT_TRUE(hasAtomics(trial.plan()));
  EXPECT_THAT(llvm::ArrayRef(sums).take_front(9).vec(),
              ElementsAre(0x1p127, 0x3p-149, 0x1p-30, inf, -inf, testing::IsNan(), testing::IsNan(),
                          inf, 12));
  EXPECT_EQ(sums.back(), 0);
}

TEST(Accumulation, EqualTermsAreCounted) {
  const Trial trial =
      agreed("fusion f(x: f64[3000, 2], at: i64[4000]) { return index_reduce(x, 0, at, inf) }",
             {wholeNumbers(F64, {3000, 2}), skewedIndices(4000, 3000)});
  EXPECT_THAT(schedulersOf(trial.plan()), testing::Each("pointwise"));
}

TEST(Accumulation, TheNumbersOfKnownRunsAreNotSorted) {
  const Trial trial =
      agreed(R"(fusion f(x: f32[2000, 64], ends: i64[99]) {
    bags = searchsorted(cummax(ends - 9, 0)[0], iota(2000), right=true)
    return index_reduce(x[:100], 0, bags, x)
  })",
             {wholeNumbers(F32, {2000, 64}),
              tabulate(I64, {99}, [](int64_t i) { return double(i % 3 * i * 12); })});
  EXPECT_THAT(schedulersOf(trial.plan()), testing::Not(Contains("sort")));
}

TEST(Accumulation, AnUpdateOfFloatsTouchesOnlyItsRows) {
  const Trial trial = agreed(
      R"(fusion f(x: f32[9000, 128], at: i64[90], s: f32[90, 128]) {
    return index_reduce(x, 0, at, s) into x
  })",
      {wholeNumbers(F32, {9000, 128}), skewedIndices(90, 9000), wholeNumbers(F32, {90, 128})});
  for (const Step& step : trial.plan().steps) EXPECT_LT(step.runtime.bytes, 9000 * 128);
}

/// Random fusions are so small that a GPU compares their indices. These sizes reach the other
/// forms.
TEST(Accumulation, EveryFormTakesEveryReductionAndReportsBadIndices) {
  struct Case {
    int64_t targets, count, columns;
  };
  for (const auto [targets, count, columns] :
       {Case{1500, 5000, 2}, {70, 70000, 2}, {300, 900, 33}, {600000, 50, 2}}) {
    for (const char* reduce : {"sum", "prod", "mean", "amin"}) {
      const std::string text = fmt::format(
          "fusion f(x: f32[{0}, {2}], at: i64[{1}], s: f32[{1}, {2}]) {{\n"
          "  return index_reduce(x, 0, at, where(s > 3.99, nan, sign(s)), \"{3}\")\n}}",
          targets, count, columns, reduce);
      SCOPED_TRACE(text);
      const Tensor some_bad = tabulate(I64, {count}, [&](int64_t i) {
        return static_cast<double>(i % 9 == 4 ? targets : i % 20 - 1);
      });
      for (const Tensor& indices : {skewedIndices(count, targets), some_bad}) {
        agreed(text,
               {wholeNumbers(F32, {targets, columns}), indices, noise(F32, {count, columns})});
      }
    }
  }
}

TEST(Accumulation, ACloneOfTheResultIsNoFurtherCopy) {
  const Plan plan = planOf(R"(fusion f(x: i32[9000], at: i64[9000]) {
    return clone(index_reduce(x, 0, at, 1))
  })");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("pointwise", "pointwise"));
}

TEST(Accumulation, AnUpdateOfIntegersTouchesOnlyItsRows) {
  const Trial trial =
      agreed("fusion f(x: i32[900, 40], at: i64[8]) { return index_reduce(x, 0, at, 3) into x }",
             {wholeNumbers(I32, {900, 40}), skewedIndices(8, 900)});
  for (const Step& step : trial.plan().steps) EXPECT_LT(step.runtime.bytes, 900 * 40);
}

}  // namespace
}  // namespace fusewright
