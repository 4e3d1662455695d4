#include "cuda/spare_blocks.h"

#include <gtest/gtest.h>

namespace fusewright {
namespace {

TEST(SpareBlocks, ABlockIsTakenOnceByItsOwnStreamAndSize) {
  SpareBlocks spares;
  EXPECT_FALSE(spares.keep({.address = 256, .bytes = 100, .stream = 1}));
  EXPECT_FALSE(spares.take(100, 2));
  EXPECT_FALSE(spares.take(99, 1));
  EXPECT_EQ(spares.take(100, 1).value().address, 256);
  EXPECT_FALSE(spares.take(100, 1));
}

TEST(SpareBlocks, ALargeBlockIsNotKept) {
  SpareBlocks spares;
  EXPECT_EQ(spares.keep({256, SpareBlocks::max_bytes + 1, 1}).value().address, 256);
}

TEST(SpareBlocks, WhenFullItGivesUpOnlyTheCallersStreamsOldest) {
  SpareBlocks spares;
  for (uint64_t address = 0; address < SpareBlocks::capacity; ++address)
    EXPECT_FALSE(spares.keep({address, 100, address % 2}));
  EXPECT_EQ(spares.keep({1000, 100, 1}).value().address, 1);
  EXPECT_EQ(spares.keep({2000, 100, 7}).value().address, 2000);
  EXPECT_EQ(spares.take(100, 1).value().address, 1000);
}

TEST(SpareBlocks, ADeferredBlockWaitsForItsOwnStream) {
  SpareBlocks spares;
  spares.defer({256, 100, 1});
  spares.defer({512, 100, 2});
  EXPECT_FALSE(spares.take(100, 1));
  EXPECT_EQ(spares.takeDeferred(2).value().address, 512);
  EXPECT_FALSE(spares.takeDeferred(2));
  EXPECT_EQ(spares.takeDeferred(1).value().address, 256);
}

}  // namespace
}  // namespace fusewright
