#include <fmt/format.h>

#include <cmath>

#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright {
namespace {

using enum DType;
using testing::HasSubstr;

class HopperAttention : public testing::Test {
 protected:
  void SetUp() override {
    if (testsOnCpu() || testDevice().info().arch != 90) GTEST_SKIP() << "needs sm_90";
    options.products = Products::Wgmma;
  }

  TrialOptions options = closely();
};

TEST_F(HopperAttention, LoadsByTmaJustWhatKeepsItsRules) {
  const auto maps_for = [&](int64_t row_stride, int64_t offset) {
    const Tensor k =
        viewOf(noise(F16, {40000}), {2, 130, 72}, {row_stride * 130, row_stride, 1}, offset);
    const Trial trial = agreed(
        "fusion f(q: f16[2, 70, 72], k: f16[2, 130, 72], v: f16[2, 130, 40]) {\n"
        "return attention(q, k, v, scale=0.02) }",
        {noise(F16, {2, 70, 72}), k, noise(F16, {2, 130, 40})}, options);
    EXPECT_THAT(trial.plan().steps[0].kernel.comment, HasSubstr("wgmma, with"));
    return trial.plan().steps[0].kernel.tensor_maps.size();
  };
  EXPECT_EQ(maps_for(80, 8), 2);
  EXPECT_EQ(maps_for(76, 0), 1);
  EXPECT_EQ(maps_for(80, 4), 1);
  EXPECT_EQ(maps_for(0, 0), 1);
}

TEST_F(HopperAttention, LoadsWholePagesByTmaButNoNanFromTheTailOfOne) {
  const auto rows_per_box = [&](int64_t page) {
    // The first sequence ends 3 tokens into the last page, and the second is empty.
    const int64_t length = 4 * page + 3;
    const Tensor cache = tabulate(BF16, {5, page, 2, 72}, [&](int64_t place) {
      return place / 144 < length ? std::sin(static_cast<double>(place)) : NAN;
    });
    const Trial trial = agreed(
        fmt::format(
            "fusion f(q: bf16[2, 4, 1, 72], kv: bf16[5, {}, 2, 72], t: i32[2, 6], n: i32[2]) {{\n"
            "return paged_attention(q, kv, kv[..., 8:], t, n)[0] }}",
            page),
        {noise(BF16, {2, 4, 1, 72}), cache,
         viewOf(tensorOf(I32, {3, 1, 0, 2, 4, 99}), {2, 6}, {0, 1}),
         tensorOf(I32, {static_cast<double>(length), 0})},
        options);
    EXPECT_THAT(elementsOf(trial.outputs()[0]), testing::Each(testing::Not(testing::IsNan())));
    const auto& maps = trial.plan().steps[0].kernel.tensor_maps;
    return maps.size() == 2 ? maps[0].rows : 0;
  };
  EXPECT_EQ(rows_per_box(48), 16);
  EXPECT_EQ(rows_per_box(256), 128);
  EXPECT_EQ(rows_per_box(36), 0);
}

TEST_F(HopperAttention, ScalesTheScoresInPlaceOfTheKeys) {
  const Trial trial = agreed(
      "fusion f(q: f16[2, 9, 64], k: f16[2, 70, 64]) {\n"
      "return matmul(softmax(matmul(q * 0.1, 0.2 * transpose(k, 1, 2)), -1), k) }",
      {noise(F16, {2, 9, 64}), noise(F16, {2, 70, 64})}, options);
  EXPECT_TRUE(trial.plan().steps[0].kernel.tile_program->operands[1].tma);
  EXPECT_EQ(trial.plan().steps[0].kernel.tile_program->operands[0].piece.per_vector, 1);
}

TEST_F(HopperAttention, GivesABlockSeveralTasksOfWhichSomeSeeNothing) {
  const Trial trial = agreed(
      "fusion f(q: bf16[5, 300, 40], k: bf16[5, 270, 40]) {\n"
      "return attention(q, k, k, iota(270) <= unsqueeze(iota(300), 1) - 130, scale=0.02) }",
      {noise(BF16, {5, 300, 40}), noise(BF16, {5, 270, 40})}, options);
  EXPECT_LE(trial.plan().steps[0].kernel.blocks.value, testDevice().info().sm_count);
}

TEST_F(HopperAttention, SharesTheWeightsOfALatentCacheBetweenTwoConsumers) {
  const Trial trial = agreed(
      "fusion f(q: bf16[70, 576], kv: bf16[200, 576]) {\n"
      "y, lse = attention_with_lse(q, kv, kv[:, :512], scale=0.01)\n return y, lse }",
      {noise(BF16, {70, 576}), noise(BF16, {200, 576})}, options);
  const TileSchedule& schedule = trial.plan().steps[0].kernel.tile_program->schedule;
  EXPECT_EQ(schedule.main_loop, MainLoop::WgmmaAttention);
  EXPECT_EQ(schedule.column_parts, 2);
}

TEST_F(HopperAttention, ConvertsWithASecondProducerIfOneConsumerIsEnough) {
  const auto producers_for = [&](const char* k, const char* v) {
    const Trial trial = agreed(
        fmt::format("fusion f(q: f16[3, 2, 1, 72], plain: f16[9, 64, 1, 72], "
                    "low: f8e4m3[9, 64, 1, 72], t: i32[3, 9], n: i32[3]) {{\n"
                    "return paged_attention(q, {}, {}, t, n, scale=0.01)[0] }}",
                    k, v),
        {noise(F16, {3, 2, 1, 72}), noise(F16, {9, 64, 1, 72}), noise(F8E4M3, {9, 64, 1, 72}),
         tabulate(I32, {3, 9}, [](int64_t place) { return place * 4 % 9; }),
         tensorOf(I32, {570, 1, 130})},
        options);
    return trial.plan().steps[0].kernel.tile_program->schedule.producers;
  };
  EXPECT_EQ(producers_for("plain", "plain"), 1);
  EXPECT_EQ(producers_for("f16(low)", "plain"), 2);
  EXPECT_EQ(producers_for("plain", "f16(low)"), 2);
}

// Its producer picks rows two tiles ahead, which may lie past the end or behind hidden ones.
TEST_F(HopperAttention, ConvertsAWideLatentCacheOfAnyNumberOfTiles) {
  const auto index = [](int64_t place) { return place % 330 / 64 == 1 ? -1 : place * 7 % 50; };
  const Trial trial = agreed(
      "fusion f(q: bf16[5, 3, 384], low: f8e4m3[50, 1, 384], at: i32[5, 1, 330], n: i32[5]) {\n"
      "kv = bf16(low)\n y, lse, top = sparse_attention(q, kv, kv, at, n, scale=0.002)\n"
      "return y, lse }",
      {noise(BF16, {5, 3, 384}), noise(F8E4M3, {50, 1, 384}), tabulate(I32, {5, 1, 330}, index),
       tensorOf(I32, {0, 64, 129, 200, 330})},
      options);
  EXPECT_EQ(trial.plan().steps[0].kernel.tile_program->schedule.column_parts, 2);
}

// Queries of zeros like all keys equally, so exp(lse) counts the keys that each was shown.
TEST_F(HopperAttention, VisitsEachKeyOnceHoweverItsTasksAreDealt) {
  // An emulated GPU has too few SMs to give a sequence several.
  options.sm_count = 7;
  const auto scheduler_of = [&](int64_t pages, const std::vector<double>& lengths) {
    const int64_t batch = std::ssize(lengths);
    const Trial trial = agreed(
        "fusion f(q: f16[b, 2, 1, 40], kv: f16[1, 100, 1, 40], table: i32[b, p], n: i32[b]) {\n"
        "y, lse = paged_attention(q, kv, kv, table, n)\n return exp(lse[:, 0]), y }",
        {tabulate(F16, {batch, 2, 1, 40}, [](int64_t) { return 0; }), noise(F16, {1, 100, 1, 40}),
         tabulate(I32, {batch, pages}, [](int64_t) { return 0; }), tensorOf(I32, lengths)},
        options);
    EXPECT_THAT(elementsOf(trial.outputs()[0]),
                testing::Pointwise(testing::DoubleNear(0.1), lengths));
    return trial.plan().steps[0].kernel.tile_program->schedule.tile_scheduler;
  };
  EXPECT_EQ(scheduler_of(30, {2999}), TileScheduler::RoundRobin);
  EXPECT_EQ(scheduler_of(30, {0, 0}), TileScheduler::EqualShares);
  EXPECT_EQ(scheduler_of(30, {129, 3000}), TileScheduler::EqualShares);
  EXPECT_EQ(scheduler_of(30, {1300, 0, 1}), TileScheduler::EqualShares);
  EXPECT_EQ(scheduler_of(4, {130, 400, 0, 130, 7, 256, 399, 130, 1}), TileScheduler::LongestFirst);
}

TEST_F(HopperAttention, VisitsEachKeyOfAWindowOnceInEqualShares) {
  options.sm_count = 7;
  const Trial trial = agreed(
      "fusion f(q: f16[3, 2, 1, 40], kv: f16[1, 100, 1, 40], table: i32[3, 30], n: i32[3]) {\n"
      "y, lse = paged_attention(q, kv, kv, table, n, window=700)\n return exp(lse[:, 0]), y }",
      {tabulate(F16, {3, 2, 1, 40}, [](int64_t) { return 0; }), noise(F16, {1, 100, 1, 40}),
       tabulate(I32, {3, 30}, [](int64_t) { return 0; }), tensorOf(I32, {3000, 129, 1724})},
      options);
  EXPECT_THAT(elementsOf(trial.outputs()[0]),
              testing::Pointwise(testing::DoubleNear(0.1), {700, 129, 700}));
  EXPECT_EQ(trial.plan().steps[0].kernel.tile_program->schedule.tile_scheduler,
            TileScheduler::EqualShares);
}

TEST(Attention, LoadsAScaledLatentCacheOnce) {
  const Plan plan = planOf(
      "fusion f(q: bf16[9, 576], c: bf16[99, 576]) {\n k = c * 0.5\n"
      "return matmul(softmax(matmul(q, transpose(k, 0, 1)), -1), k[..., :512]) }");
  EXPECT_TRUE(plan.steps[0].kernel.tile_program->sharesRightOperand());
}

TEST(Attention, SaysWhatWgmmaWouldNeed) {
  const auto comment = [](int size, const char* arch) {
    const Fusion fusion = parseFusion(
        fmt::format("fusion f(q: bf16[900, {}]) {{ return attention(q, q * 2, -q) }}", size));
    return planOf(fusion, {}, knownDevice(arch)).steps[0].kernel.comment;
  };
  EXPECT_THAT(comment(128, "sm_80"), HasSubstr("mma.sync, since wgmma needs sm_90"));
  EXPECT_THAT(comment(32, "sm_90"), HasSubstr("wgmma needs heads of more than 32"));
  EXPECT_THAT(comment(320, "sm_90"), HasSubstr("wgmma needs values of at most 256"));
}

TEST(Attention, JudgesAWholeTileByItsEndsIfItsMaskComparesPositions) {
  const auto judges = [](const std::string& mask) {
    const Plan plan = planOf(
        "fusion f(q: bf16[900, 64], shown: bool[900], n: i64[1]) {\n"
        "i = unsqueeze(iota(900), 1)\n j = iota(900)\n return attention(q, q, q, " +
        mask + ") }");
    const TileMask& tests = plan.steps[0].kernel.tile_program->mask.value();
    return std::pair(tests.hides_all.has_value(), tests.shows_all.has_value());
  };
  EXPECT_EQ(judges("(j <= i) & (i - j < 100)"), std::pair(true, true));
  EXPECT_EQ(judges("j < n"), std::pair(true, true));
  EXPECT_EQ(judges("i32(i) - i32(j) < 7"), std::pair(true, true));
  EXPECT_EQ(judges("i32(j) < n"), std::pair(true, true));
  EXPECT_EQ(judges("i8(j) < 7"), std::pair(false, false));
  EXPECT_EQ(judges("(j <= i) & shown"), std::pair(true, false));
  EXPECT_EQ(judges("j * j < i"), std::pair(false, false));
  EXPECT_EQ(judges("(j == i) | (j == 0)"), std::pair(true, true));
}

}  // namespace
}  // namespace fusewright
