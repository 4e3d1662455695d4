#include "harness/fixtures.h"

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
      agreed(R"(fusion f(x: f32[50, 32], from: i64[5000], to: i64[5000]) {
    messages = index_select(x, 0, from) * f32(from)[:, None]
    return bf16(relu(index_reduce(x, 0, to, messages)))
  })",
             {wholeNumbers(F32, {50, 32}), skewedIndices(5000, 49), skewedIndices(5000, 45)});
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
  const Trial trial =
      agreed("fusion f(x: f32[9, 64], at: i64[200]) { return index_reduce(x, 0, at, 1) }",
             {wholeNumbers(F32, {9, 64}), skewedIndices(200, 9)}, {.sm_count = 1, .exact = true});
  EXPECT_TRUE(llvm::any_of(trial.plan().steps.back().kernel.statements, [](const Statement& loop) {
    return loop.kind == Statement::Kind::BeginLoop && loop.operation.index.isIndirect();
  }));
}

TEST(Accumulation, AHistogramIsCountedInPrivateCopies) {
  const Trial trial =
      agreed("fusion f(at: i64[20001]) { return index_reduce(full([6], 0, i32), 0, at, 1) }",
             {skewedIndices(20001, 6)});
  EXPECT_THAT(schedulersOf(trial.plan()), Contains("reduction"));
}

TEST(Accumulation, AnUpdateOfIntegersTouchesOnlyItsRows) {
  const Trial trial =
      agreed("fusion f(x: i32[900, 40], at: i64[8]) { return index_reduce(x, 0, at, 3) into x }",
             {wholeNumbers(I32, {900, 40}), skewedIndices(8, 900)});
  for (const Step& step : trial.plan().steps) EXPECT_LT(step.runtime.bytes, 900 * 40);
}

}  // namespace
}  // namespace fusewright
