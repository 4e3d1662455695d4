#include "plan/arena.h"

#include <gmock/gmock.h>

#include "fuzz/dice.h"

namespace fusewright {
namespace {

using testing::ElementsAre;

TEST(Arena, GivesNoByteToTwoLiveTensors) {
  fuzz::Dice dice(1);
  std::vector<Lifetime> lifetimes;
  for (size_t first = 0; first < 200; ++first)
    lifetimes.push_back({dice.between(1, 5000), first, first + dice.below(dice.oneIn(9) ? 50 : 3)});
  const Arena arena(lifetimes);
  for (const auto& [number, lifetime, offset] : llvm::enumerate(lifetimes, arena.offsets)) {
    EXPECT_EQ(offset % arena_alignment, 0);
    EXPECT_LE(offset + lifetime.bytes, arena.bytes);
    for (size_t later = number + 1; later <= lifetime.last && later < lifetimes.size(); ++later)
      EXPECT_TRUE(offset + lifetime.bytes <= arena.offsets[later] ||
                  arena.offsets[later] + lifetimes[later].bytes <= offset);
  }
}

TEST(Arena, ReusesWhatHasEnded) {
  const Arena arena({{1024, 0, 1}, {512, 1, 2}, {1024, 2, 3}, {256, 3, 4}});
  EXPECT_THAT(arena.offsets, ElementsAre(0, 1024, 0, 1024));
  EXPECT_EQ(arena.bytes, 1536);
  EXPECT_EQ(arena.live_bytes, 1536);
}

}  // namespace
}  // namespace fusewright
