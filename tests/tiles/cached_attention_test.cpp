#include <fmt/format.h>

#include <cmath>

#include "harness/fixtures.h"
#include "lower/tile_program.h"

namespace fusewright {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

Tensor shaped(DType dtype, const Lengths& shape, const std::vector<double>& elements) {
  return tabulate(dtype, shape, [&](int64_t place) { return elements.at(place); });
}

Tensor zeros(DType dtype, const Lengths& shape) {
  return tabulate(dtype, shape, [](int64_t) { return 0; });
}

/// Queries of zeros like all keys equally, so each output is the mean of the values that it sees.
TEST(PagedAttention, SeesItsOwnTokensUpToItsPlaceAndNoNanAfterThem) {
  const Trial trial = agreed(
      "fusion f(q: f16[3, 1, 2, 1], cache: f16[pages, 2, 1, 1], table: i32[3, 2], n: i32[3]) {\n"
      "y, lse = paged_attention(q, cache, cache, table, n, causal=true)\n return y, exp(lse) }",
      {zeros(F16, {3, 1, 2, 1}), shaped(F16, {4, 2, 1, 1}, {NAN, NAN, 8, NAN, 1, 3, 7, NAN}),
       shaped(I32, {3, 2}, {2, 1, 3, -5, 99, 99}), tensorOf(I32, {3, 1, 0})},
      closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(2, 4, 0, 7, 0, 0));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), Pointwise(DoubleNear(1e-5), {2, 3, 0, 1, 0, 0}));
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
}

TEST(PagedAttention, SeesOnlyItsWindowAndReadsNoPageBeforeIt) {
  const auto outputs = [](const std::string& options, int64_t window) {
    // The sequence has the tokens ?, ?, NaN, 1, 3, 8, and its first page has been freed.
    const Trial trial = agreed(
        "fusion f(q: f16[1, 1, 2, 1], kv: f16[2, 2, 1, 1], table: i32[1, 3], n: i32[1], w: i64) {\n"
        "return paged_attention(q, kv, kv, table, n, " +
            options + ")[0] }",
        {zeros(F16, {1, 1, 2, 1}), shaped(F16, {2, 2, 1, 1}, {3, 8, NAN, 1}),
         shaped(I32, {1, 3}, {-1, 1, 0}), tensorOf(I32, {6}), Scalar(window)},
        closely());
    EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
    return elementsOf(trial.outputs()[0]);
  };
  EXPECT_THAT(outputs("causal=true, window=2", 0), ElementsAre(2, 5.5));
  EXPECT_THAT(outputs("window=2", 0), ElementsAre(4, 5.5));
  EXPECT_THAT(outputs("causal=true, window=w", 1), ElementsAre(3, 8));
  EXPECT_THAT(outputs("causal=true, window=w", INT64_MIN), ElementsAre(0, 0));
}

TEST(PagedAttention, CapsItsScoresAndLeavesEachHeadsSinkItsShare) {
  // The one score is 100, and the cap makes it 2.
  const Trial trial = agreed(
      "fusion f(q: f16[1, 2, 1, 1], kv: f16[1, 1, 1, 1], table: i32[1, 1], n: i32[1], s: f32[2]) {"
      "y, lse = paged_attention(q, kv, kv, table, n, softcap=2, sink=s)\n return y, lse }",
      {shaped(F16, {1, 2, 1, 1}, {10, 10}), shaped(F16, {1, 1, 1, 1}, {10}), zeros(I32, {1, 1}),
       tensorOf(I32, {1}), tensorOf(F32, {2, -HUGE_VAL})},
      closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(5, 10));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), Pointwise(DoubleNear(1e-3), {2, 2}));
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
}

TEST(PagedAttention, KeepsTmaAndJudgesWholeTilesUnderAWindow) {
  const Plan plan = planOf(
      parseFusion(
          "fusion f(q: bf16[64, 64, 4, 64], k: bf16[9000, 16, 8, 64], t: i32[64, 4096], "
          "n: i32[64], s: bf16[64]) {\n"
          "return paged_attention(q, k, k, t, n, true, window=128, softcap=30, sink=s)[0] }"),
      {}, knownDevice("sm_90"));
  EXPECT_EQ(plan.segmentation.segments.size(), 1);
  const TileProgram& program = *plan.steps[0].kernel.tile_program;
  EXPECT_TRUE(program.operands[1].tma.has_value());
  EXPECT_TRUE(program.mask && program.mask->hides_all && program.mask->shows_all);
}

TEST(SparseAttention, IgnoresIndicesOutOfRangeOrPastTheLengthAndLeavesTheSinkItsShare) {
  const Trial trial = agreed(
      "fusion f(q: f16[3, 1, 1], kv: f16[m, 1, 1], at: i32[3, 1, 4], n: i32[3], sink: f32[1]) {\n"
      "y, lse, top = sparse_attention(q, kv, kv, at, n, sink)\n return y, exp(lse), top }",
      {zeros(F16, {3, 1, 1}), shaped(F16, {3, 1, 1}, {NAN, 2, 8}),
       shaped(I32, {3, 1, 4}, {1, 2, 1, 0, -1, 3, 2, 4, -1, -2, 3, 99}), tensorOf(I32, {3, 9, 4}),
       zeros(F32, {1})},
      closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(3, 4, 0));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), Pointwise(DoubleNear(1e-5), {3, 1, 0}));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(0, 0, -HUGE_VAL));
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
}

TEST(PagedAttention, LoadsALatentCacheOnceForAnyNumberOfHeads) {
  TrialOptions options = closely();
  options.products = Products::MmaSync;
  for (const int heads : {16, 40}) {
    const Trial trial = agreed(
        fmt::format("fusion f(q: bf16[2, {}, 2, 576], kv: bf16[3, 64, 1, 576], table: i32[2, 2], "
                    "n: i32[2]) {{\n"
                    "y, lse = paged_attention(q, kv, kv[..., :512], table, n, true, 0.01)\n"
                    "return y, lse }}",
                    heads),
        {noise(BF16, {2, heads, 2, 576}), noise(BF16, {3, 64, 1, 576}),
         shaped(I32, {2, 2}, {2, 0, 1, 7}), tensorOf(I32, {97, 1})},
        options);
    EXPECT_EQ(trial.plan().segmentation.segments.size(), 1);
    EXPECT_THAT(trial.plan().steps[0].kernel.comment, HasSubstr("hold the values too"));
  }
}

TEST(SparseAttention, ConvertsOnlyThePickedTokensOfAQuantizedCache) {
  const Trial trial = agreed(
      R"(fusion f(q: bf16[2, 8, 80], low: f8e4m3[m, 2, 32], scales: f32[m, 2, 1], rest: bf16[m, 16],
                  at: i32[2, 1, 70]) {
        kv = cat([bf16(flatten(f32(low) * scales, 1)), rest], 1)[:, None]
        y, lse, top = sparse_attention(q, kv, kv[..., :64], at, scale=0.01)
        return y, lse })",
      {noise(BF16, {2, 8, 80}), noise(F8E4M3, {50, 2, 32}), noise(F32, {50, 2, 1}),
       noise(BF16, {50, 16}),
       tabulate(I32, {2, 1, 70}, [](int64_t place) { return place * 7 % 60 - 3; })},
      closely());
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
}

TEST(PagedAttention, GivesALongSequenceMoreBlocksThanAShortOne) {
  // So many sequences would fill the chip if they were equally long.
  const Fusion fusion = parseFusion(
      "fusion f(q: bf16[64, 32, 1, 128], k: bf16[9000, 16, 8, 128], v: bf16[9000, 16, 8, 128], "
      "table: i32[64, 4096], n: i32[64]) { return paged_attention(q, k, v, table, n)[0] }");
  const auto comment = [&](const char* arch) {
    return planOf(fusion, {}, knownDevice(arch)).steps[0].kernel.comment;
  };
  EXPECT_THAT(comment("sm_80"), HasSubstr("6 blocks share the tiles, by turns of 16"));
  EXPECT_THAT(comment("sm_90"), HasSubstr("equal shares of all tiles, with up to 3 blocks"));
}

TEST(PagedAttention, MergesItsSplitsWithFewMaskedLoads) {
  const Fusion fusion = parseFusion(
      "fusion f(q: bf16[128, 16, 1, 576], kv: bf16[9000, 64, 1, 576], table: i32[128, 512], "
      "n: i32[128]) { return paged_attention(q, kv, kv[..., :512], table, n)[0] }");
  EXPECT_THAT(planOf(fusion, {}, knownDevice("sm_90")).steps.at(1).kernel.comment,
              HasSubstr("reduced [9]: vector 1, threads 2, unroll 5"));
}

TEST(PagedAttention, VisitsEachKeyOnceIfItsBlocksTakeLongerTurns) {
  TrialOptions options = closely();
  // Only a call too large to emulate gets such turns by itself.
  options.reschedule = [](AnySchedule& schedule, const RuntimeInfo&) {
    if (auto* tiled = std::get_if<TileSchedule>(&schedule)) tiled->tiles_per_run = 2;
  };
  const Trial trial = agreed(
      "fusion f(q: f16[2, 1, 1, 8], kv: f16[1, 100, 1, 8], table: i32[2, 7], n: i32[2]) {\n"
      "y, lse = paged_attention(q, kv, kv, table, n)\n return exp(lse), y }",
      {zeros(F16, {2, 1, 1, 8}), noise(F16, {1, 100, 1, 8}), zeros(I32, {2, 7}),
       tensorOf(I32, {700, 130})},
      options);
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Pointwise(DoubleNear(0.01), {700, 130}));
}

TEST(PagedAttention, RefusesOperandsThatDoNotFit) {
  const auto building = [](const std::string& call) {
    return [=] {
      parseFusion(
          "fusion f(q: f16[2, 4, 1, 8], k: f16[9, 16, 2, 8], t: i32[2, 5], n: i32[2]) { return " +
          call + "[0] }");
    };
  };
  for (const auto& [call, message] :
       {std::pair("paged_attention(q, k[0], k[0], t, n)", "needs caches [pages, page, heads"),
        {"paged_attention(q, k, k[:, :8], t, n)", "differ in their axis 1"},
        {"paged_attention(q, k, f8e4m3(k), t, n)",
         "paged_attention needs one dtype, but 'q' is f16"},
        {"paged_attention(q[..., :4], k, k, t, n)", "and 'k' differ in their head size"},
        {"paged_attention(q, k, k, f32(t), n)", "needs integers for a block table"},
        {"paged_attention(q, k, k, t, n[:1])", "differ in their batch"},
        {"paged_attention(q, k, k, t, n, window=-1)", "the window is -1, but must hold a token"},
        {"paged_attention(q, k, k, t, n, window=1.5)", "the window must be an integer"},
        {"paged_attention(q, k, k, t, n, softcap=0)", "must be positive and finite"},
        {"paged_attention(q, k, k, t, n, sink=f32(n))", "differ in their heads"},
        {"sparse_attention(q[:, :, 0], k[0], k[0], t[:, None])", "differ in their heads"},
        {"sparse_attention(q[:, :3, 0], k[0], k[0], stack([t, t], 1))", "must divide those"}})
    EXPECT_THAT(building(call), throwsWith<UserError>(message));
}

}  // namespace
}  // namespace fusewright
