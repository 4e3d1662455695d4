#include "execute/replay_policy.h"

#include <gmock/gmock.h>

namespace fusewright {
namespace {

using enum ReplayInput::Kind;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t megabyte = 1 << 20;
constexpr int64_t plenty = 1024 * megabyte;

std::shared_ptr<ReplaySlot> call(ReplayPolicy& policy, const std::vector<uintptr_t>& addresses,
                                 int layout = 0) {
  return policy.decide(std::to_string(layout), addresses).slot;
}

TEST(ReplayPolicy, RecordsTheSecondCallAndCopiesOnlyWhatMoves) {
  ReplayPolicy policy({{Movable, 8}, {Movable, 8}, {Copied, 8}}, plenty);
  EXPECT_EQ(call(policy, {16, 32, 48}), nullptr);
  const auto slot = call(policy, {16, 64, 80});
  ASSERT_NE(slot, nullptr);
  EXPECT_THAT(slot->copied_inputs, ElementsAre(1, 2));
  EXPECT_EQ(call(policy, {16, 96, 112}), slot);
  EXPECT_EQ(call(policy, {16, 96, 112}, 1), nullptr);
}

TEST(ReplayPolicy, DropsARecordingWhoseInputStartsToMove) {
  ReplayPolicy policy({{Movable, 8}}, plenty);
  call(policy, {16});
  const auto in_place = call(policy, {16});
  EXPECT_THAT(in_place->copied_inputs, IsEmpty());
  const ReplayPolicy::Decision moved = policy.decide("0", std::vector<uintptr_t>{32});
  EXPECT_THAT(moved.evicted, ElementsAre(in_place));
  EXPECT_THAT(moved.slot->copied_inputs, ElementsAre(0));
}

TEST(ReplayPolicy, CopiesALargeInputOnlyIfItKeepsMoving) {
  ReplayPolicy policy({{Movable, 8 * megabyte}, {Movable, 512 * megabyte}}, plenty);
  call(policy, {16, 8});
  EXPECT_EQ(call(policy, {32, 8}), nullptr);
  EXPECT_THAT(call(policy, {32, 8})->copied_inputs, IsEmpty());
  EXPECT_EQ(call(policy, {48, 8}), nullptr);
  EXPECT_THAT(call(policy, {64, 8})->copied_inputs, ElementsAre(0));
  for (uintptr_t address = 100; address < 110; ++address)
    EXPECT_EQ(call(policy, {64, address}), nullptr);
}

TEST(ReplayPolicy, GivesEachLayerThatSharesAGraphItsOwnRecording) {
  ReplayPolicy policy({{InPlace, 8}}, plenty);
  std::vector<std::shared_ptr<ReplaySlot>> slots;
  for (uintptr_t layer = 1; layer <= 80; ++layer) EXPECT_EQ(call(policy, {layer}), nullptr);
  for (uintptr_t layer = 1; layer <= 80; ++layer) slots.push_back(call(policy, {layer}));
  for (uintptr_t layer = 1; layer <= 80; ++layer) {
    EXPECT_EQ(call(policy, {layer}), slots[layer - 1]);
    EXPECT_THAT(slots[layer - 1]->copied_inputs, IsEmpty());
  }
}

TEST(ReplayPolicy, KeepsFewRecordingsAndMakesFewWhileShapesChange) {
  ReplayPolicy policy({{Movable, 8}}, plenty);
  std::vector<std::weak_ptr<ReplaySlot>> made;
  for (int layout = 0; layout < 1000; ++layout) {
    call(policy, {16}, layout);
    if (const auto slot = call(policy, {16}, layout)) made.push_back(slot);
  }
  EXPECT_EQ(std::ranges::count(made, false, &std::weak_ptr<ReplaySlot>::expired), 16);
  EXPECT_EQ(made.size(), 128);

  // A shape that settles is recorded in the end.
  for (int repeat = 0; repeat < ReplayPolicy::idle_calls; ++repeat) call(policy, {16}, -1);
  EXPECT_NE(call(policy, {16}, -1), nullptr);
}

TEST(ReplayPolicy, AddsNoRecordingBeyondItsMemory) {
  ReplayPolicy policy({}, 100);
  call(policy, {}, 0);
  call(policy, {}, 0)->bytes = 100;
  call(policy, {}, 1);
  EXPECT_EQ(call(policy, {}, 1), nullptr);
  EXPECT_NE(call(policy, {}, 0), nullptr);
}

}  // namespace
}  // namespace fusewright
