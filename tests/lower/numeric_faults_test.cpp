// The ways in which fusion compilers get a number wrong.
#include <cmath>

#include "harness/fixtures.h"

namespace fusewright {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

constexpr double inf = INFINITY;

TEST(Numerics, NothingIsContracted) {
  const Trial trial = agreed(R"(fusion f(x: f32[24, 50]) {
    scaled = x * 3.7e10
    return amax(scaled - amax(scaled, axes=[1], keepdim=true), axes=[1]), x * x + x
  })",
                             {noise(F32, {24, 50})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Each(0));
  agreed("fusion f(x: f32[24, 50]) { return softmax(x * 3.7e10, axis=1) }", {noise(F32, {24, 50})},
         closely());
}

TEST(Numerics, ABitcastKeepsEveryBit) {
  const Tensor all = tabulate(I16, {256, 256}, [](int64_t i) { return double(i - 32768); });
  const Trial trial = agreed(R"(fusion f(x: i16[256, 256]) {
    halves = cat([bitcast(x, f16), flip(bitcast(x, f16), [0])], axis=1)
    bytes = bitcast(bitcast(u8(x), f8e4m3), f8e8m0)
    words = where(x > 9, bitcast(i32(x) << 16 | 1, f32), bitcast(full([], 2139095041, i32), f32))
    exponents = bitcast(bf16(f32(x) * 0.37), i16) >> 7
    return bitcast(halves, i16), bitcast(bytes, i8), bitcast(words, i32), exponents,
        bitcast(f64(x), i64), bitcast(x & 16383, bf16) * 2
  })",
                             {all});
  EXPECT_EQ(elementsOf(trial.outputs()[0])[255], 255 - 32768);
  // The constant is a signalling NaN.
  EXPECT_EQ(elementsOf(trial.outputs()[2])[0], 0x7f800001);
  EXPECT_THROW(agreed("fusion f(x: i16[256, 256]) { return bitcast(x, f32) }", {all}), UserError);
}

TEST(Numerics, AllUsersSeeOneRounding) {
  const Trial trial = agreed(R"(fusion f(x: bf16[4, 3000]) {
    y = x * 0.37
    return sum(y == amax(y, axes=[1], keepdim=true), axes=[1])
  })",
                             {noise(BF16, {4, 3000})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Each(testing::Ge(1)));
}

TEST(Numerics, EveryThreadOfARowSeesTheSameStatistic) {
  const Trial trial = agreed(R"(fusion f(x: f32[1, 1000]) {
    v, m = var_mean(x, axes=[1], keepdim=true)
    return broadcast(v + m, [1, 1000])
  })",
                             {noise(F32, {1, 1000})}, closely());
  const std::vector<double> row = elementsOf(trial.outputs()[0]);
  EXPECT_THAT(row, Each(row[0]));
}

TEST(Numerics, TheFirstNanOrElseTheFirstExtremeWins) {
  constexpr int64_t n = 40099;
  const Tensor x = tabulate(F32, {4, n}, [](int64_t i) -> double {
    const int64_t column = i % n;
    switch (i / n) {
      case 0: return column == 70 || column == 1030 || column == n - 1 ? 2 : 0;
      case 1: return column == 515 || column == 30001 ? NAN : column == 4 ? inf : 0;
      case 2: return -inf;
      default: return NAN;
    }
  });
  const Trial trial = agreed(
      "fusion f(x: f32[4, n]) { return argmax(x, axis=1), argmin(x, axis=1), amax(x, axes=[1]) }",
      {x});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(70, 515, 0, 0));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(2, IsNan(), -inf, IsNan()));
}

TEST(Numerics, NarrowIntegersWrapAtEachStep) {
  const Trial trial =
      agreed("fusion f(a: u8[1], b: u8[1]) { return (a + b) >> 1, i32(a * b), (a - b) > 100 }",
             {tensorOf(U8, {130}), tensorOf(U8, {200})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(37));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(144));
}

TEST(Numerics, SumsOfNarrowIntegersAndBoolsAreWide) {
  const Trial trial =
      agreed("fusion f(x: i8[700], m: bool[700]) { return sum(x), sum(m + m), any(m), all(m) }",
             {tabulate(I8, {700}, [](int64_t) { return 127; }),
              tabulate(Bool, {700}, [](int64_t i) { return i % 2 == 1; })});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(88900));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(350));
}

TEST(Numerics, DivisionOfNegativesRoundsAsInPython) {
  const Trial trial = agreed(
      "fusion f(a: i64[1]) { i = arange(4) - 9\n return cat([a // 5, a % 5, fmod(a, 5), i // 8, i "
      "% 8]) }",
      {tensorOf(I64, {-7})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(-2, 3, -2, -2, -1, -1, -1, 7, 0, 1, 2));
}

TEST(Numerics, MinusInfinityWeighsNothingInSoftmax) {
  for (const int64_t n : {20, 70000}) {
    const Tensor x =
        tabulate(F32, {3, n}, [&](int64_t i) { return i >= n - 2 && i < n + 2 ? 1 : -inf; });
    const Trial trial =
        agreed("fusion f(x: f32[3, n]) { return softmax(x, axis=1), logsumexp(x, axes=[1]) }", {x},
               closely());
    const std::vector<double> weights = elementsOf(trial.outputs()[0]);
    EXPECT_THAT((std::array{weights[0], weights[n - 1], weights[2 * n]}),
                ElementsAre(0, 0.5, IsNan()));
    EXPECT_EQ(elementsOf(trial.outputs()[1])[2], -inf);
  }
}

TEST(Numerics, VarianceSurvivesALargeMeanAndIsZeroForAConstant) {
  for (const int64_t n : {1000, 30000}) {
    const Tensor x = tabulate(
        F32, {2, n}, [&](int64_t i) { return i < n ? 1e4 + (i % 2 == 0 ? 1 : -1) : 12345.678; });
    const Trial trial =
        agreed("fusion f(x: f32[2, n]) { return var(x, axes=[1], correction=0) }", {x}, closely());
    EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(DoubleNear(1, 1e-4), 0));
  }
}

TEST(Numerics, NoAlgebraOfRealNumbersIsApplied) {
  const Trial trial = agreed(
      "fusion f(x: f32[n]) { return x * 0, x - x, x / x, isinf(log(exp(x))), sqrt(x * x), 1 / (x * "
      "-0.0) }",
      {tensorOf(F32, {1.5, 0.0, 120.0, -3e25, inf, -inf, NAN})});
  EXPECT_THAT(elementsOf(trial.outputs()[1]), ElementsAre(0, 0, 0, 0, IsNan(), IsNan(), IsNan()));
}

TEST(Numerics, ADropoutMaskIsTheSameForAllItsUsers) {
  const Trial trial = agreed(
      "fusion f(x: f32[96, 160]) { y = dropout(x, 0.5)\n return permute(y, [1, 0]), sum(y, "
      "axes=[1]), sum(y) }",
      {tabulate(F32, {96, 160}, [](int64_t) { return 1; })});
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(DoubleNear(96 * 160, 500)));
}

TEST(Numerics, CompositesMatchInEveryLayoutOfTheirAxes) {
  const Tensor nhwc = viewOf(noise(F16, {int64_t{6} * 16 * 35}), {6, 16, 5, 7}, {560, 1, 112, 16});
  for (const Tensor& x : {noise(F16, {6, 16, 5, 7}), nhwc}) {
    agreed(R"(fusion f(x: f16[6, 16, 5, 7], w: f16[16]) {
      return batch_norm(x, weight=w, bias=w), group_norm(x, 4, weight=w), rms_norm(x, axes=[2, 3]), log_softmax(x, axis=1), gelu(x)
    })",
           {x, noise(F16, {16})}, closely());
  }
}

}  // namespace
}  // namespace fusewright
