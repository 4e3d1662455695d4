// Tile kernels and libraries as entries of the registry.
#include "harness/fixtures.h"
#include "lower/tile_program.h"
#include "schedule/main_loops.h"

namespace fusewright {
namespace {

using testing::HasSubstr;

Step firstStepOf(const std::string& text) {
  return planOf(parseFusion(text), {}, DeviceInfo()).steps.at(0);
}

Step decodingStep() {
  return firstStepOf(
      "fusion f(q: bf16[2, 8, 1, 128], k: bf16[2, 2, 9000, 128], v: bf16[2, 2, 9000, 128]) {\n"
      "return attention(q, k, v) }");
}

TEST(Tiles, AxesAndOperandsGetTheirRoles) {
  const TileInfo tiles = decodingStep().runtime.tiles.value();
  EXPECT_EQ(tiles.batches, 4);
  EXPECT_EQ(tiles.rows, 4);
  EXPECT_EQ(tiles.stream_length, 9000);
  EXPECT_EQ(tiles.operands.size(), 3);
  EXPECT_EQ(tiles.streamedColumns(), 256);
  EXPECT_EQ(tiles.multiplications(), 16 * 9000 * 256);
}

TEST(Tiles, NeighboursAreValidAndDiffer) {
  const Step step = decodingStep();
  const std::vector<AnySchedule> others = neighboursOf(step.schedule, step.runtime, {});
  EXPECT_GE(others.size(), 6);
  for (const AnySchedule& other : others) {
    EXPECT_EQ(whyInvalid(other, step.runtime, {}), std::nullopt);
    EXPECT_NE(other, step.schedule);
  }
}

TEST(Tiles, InvalidSchedulesAreNamed) {
  const Step step = decodingStep();
  const auto why = [&](const std::function<void(TileSchedule&)>& change) {
    TileSchedule schedule = std::get<TileSchedule>(step.schedule);
    change(schedule);
    return whyInvalid(schedule, step.runtime, {}).value_or("valid");
  };
  EXPECT_EQ(why([](TileSchedule&) {}), "valid");
  EXPECT_THAT(why([](TileSchedule& s) { s.stages = 1; }), HasSubstr("stages"));
  EXPECT_THAT(why([](TileSchedule& s) { s.stages = 4; }), HasSubstr("shared memory"));
  EXPECT_THAT(why([](TileSchedule& s) { s.producers = 3; }), HasSubstr("three warpgroups"));
  EXPECT_THAT(why([](TileSchedule& s) { s.tile_scheduler = TileScheduler::EqualShares; }),
              HasSubstr("a length for each batch"));
  EXPECT_THAT(whyInvalid(AnySchedule(Schedule()), step.runtime, {}).value_or("valid"),
              HasSubstr("a product needs"));
}

TEST(Tiles, TheCostFavoursSplittingFewLongRows) {
  const Step step = decodingStep();
  TileSchedule whole = std::get<TileSchedule>(step.schedule);
  ASSERT_GT(whole.splits, 1);
  whole.splits = 1;
  EXPECT_LT(estimateNanoseconds(step.schedule, step.runtime, {}),
            estimateNanoseconds(AnySchedule(whole), step.runtime, {}));
}

TEST(Tiles, AProductGoesToTheLibraryWhichAttentionRefuses) {
  const Plan plan = planOf(
      parseFusion("fusion f(a: bf16[4096, 4096], b: bf16[4096, 4096]) { return matmul(a, b) }"), {},
      DeviceInfo());
  ASSERT_EQ(plan.library_steps.size(), 1);
  const auto& [runtime, choice] = plan.library_steps.begin()->second;
  EXPECT_EQ(describe(choice.schedule, runtime), "cuBLASLt matmul");
  EXPECT_TRUE(std::holds_alternative<Refusal>(scheduleAttention(runtime, {})));
  EXPECT_TRUE(std::holds_alternative<Refusal>(scheduleLibrary(decodingStep().runtime, {})));
  // That is between 400 and 1,000 TFLOP/s.
  EXPECT_THAT(estimateNanoseconds(choice.schedule, runtime, {}),
              testing::AllOf(testing::Gt(137e3), testing::Lt(343e3)));
}

TEST(Tiles, MisalignedOperandsAreLoadedInPackets) {
  const Step step = firstStepOf(
      "fusion f(q: bf16[900, 64], k: bf16[900, 65]) { return attention(q, k[:, 1:], q) }");
  const Piece& keys = step.kernel.tile_program->operands[1].piece;
  EXPECT_EQ(keys.vectorStatements(step.kernel)[0].kind, Statement::Kind::LoadCover);
}

}  // namespace
}  // namespace fusewright
