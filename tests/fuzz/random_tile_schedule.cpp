#include "fuzz/random_case.h"
#include "schedule/matmul_epilogue.h"
#include "schedule/matmul_loops.h"

namespace fusewright::fuzz {
namespace {

TileSchedule randomCpuTiles(MainLoop main_loop, const DeviceInfo& device, Dice& dice) {
  // Products in bf16 are invalid for other operands, and the caller then draws again.
  const CpuProducts products =
      dice.pick({CpuProducts::F32, CpuProducts::Bf16Dot, CpuProducts::Amx});
  const bool is_f32 = products == CpuProducts::F32;
  const int vector = (is_f32 ? device.vector_bytes / 4 : 16) * dice.pick({1, 2});
  const int accumulators = dice.pick({1, 2, 4, 8});
  return {.main_loop = main_loop,
          .vector = vector,
          .rows = vector * dice.between(1, 5),
          .stream_tile = is_f32 ? accumulators * dice.between(1, 20)
                                : bf16_terms_per_step * dice.between(1, 5),
          .folds_factor = false,
          .cpu_products = products,
          .accumulators = accumulators,
          .summation_run = dice.between(1, 150)};
}

TileSchedule randomMmaTiles(Dice& dice) {
  return {.main_loop = MainLoop::MmaAttention,
          .vector = 8,
          .rows = dice.pick({16, 32, 64, 128}),
          .stream_tile = dice.pick({32, 64, 128}),
          .column_parts = dice.pick({1, 1, 2}),
          .blocks_per_sm = 1};
}

TileSchedule randomWgmmaTiles(Dice& dice) {
  return {.main_loop = MainLoop::WgmmaAttention,
          .vector = 8,
          .rows = dice.pick({64, 128}),
          .stream_tile = dice.pick({64, 128}),
          .column_parts = dice.pick({1, 2}),
          .producers = dice.pick({1, 2}),
          .stages = dice.between(2, 4),
          .resident_stages = dice.between(1, 2),
          .blocks_per_sm = 1};
}

/// For a main loop that has a tile scheduler.
void randomizeTileScheduler(TileSchedule& schedule, Dice& dice) {
  schedule.tile_scheduler = dice.pick(
      {TileScheduler::RoundRobin, TileScheduler::LongestFirst, TileScheduler::EqualShares});
  if (schedule.tile_scheduler == TileScheduler::RoundRobin) schedule.max_blocks = dice.below(9);
  if (schedule.tile_scheduler != TileScheduler::EqualShares) return;
  schedule.max_blocks = dice.between(1, 9);
  schedule.splits = dice.between(2, 6);
  schedule.tiles_per_run = 1;
}

}  // namespace

TileSchedule randomTileSchedule(const DeviceInfo& device, Dice& dice) {
  if (device.isCpu()) return randomCpuTiles(MainLoop::CpuAttention, device, dice);
  // Far fewer of wgmma's are valid.
  TileSchedule schedule = dice.oneIn(12) ? randomMmaTiles(dice) : randomWgmmaTiles(dice);
  if (dice.oneIn(2)) {
    schedule.splits = dice.between(2, 6);
    schedule.tiles_per_run = dice.pick({1, 1, 2, 3});
  }
  if (schedule.main_loop == MainLoop::WgmmaAttention) randomizeTileScheduler(schedule, dice);
  return schedule;
}

TileSchedule randomGradientSchedule(const DeviceInfo& device, Dice& dice) {
  if (device.isCpu()) return randomCpuTiles(MainLoop::CpuGradient, device, dice);
  TileSchedule schedule{.vector = 8, .folds_factor = false, .blocks_per_sm = 1};
  if (device.arch != 90 || dice.oneIn(4)) {
    schedule.main_loop = MainLoop::MmaGradient;
    schedule.rows = dice.pick({16, 32, 64, 128});
    schedule.stream_tile = dice.pick({16, 32, 64});
    return schedule;
  }
  schedule.main_loop = MainLoop::WgmmaGradient;
  schedule.rows = dice.pick({64, 128});
  schedule.stream_tile = dice.pick({64, 128});
  schedule.producers = 1;
  schedule.stages = dice.between(2, 4);
  schedule.resident_stages = dice.between(1, 2);
  schedule.max_blocks = dice.below(5);
  return schedule;
}

TileSchedule randomMatmulSchedule(const RuntimeInfo& runtime, const DeviceInfo& device,
                                  Dice& dice) {
  const bool has_wgmma = device.arch == 90;
  TileSchedule schedule{.main_loop = has_wgmma ? MainLoop::WgmmaMatmul : MainLoop::MmaMatmul,
                        .rows = dice.pick({64, 128}),
                        .columns = dice.pick({64, 128, 192, 256}),
                        .stages = dice.between(2, 5),
                        .blocks_per_sm = 1,
                        .band = dice.between(1, 3)};
  if (has_wgmma) {
    schedule.producers = 1;
    schedule.multicast = dice.pick({1, 2});
    schedule.max_blocks = schedule.multicast * dice.between(1, 3);
  }
  const int threads = has_wgmma ? dice.pick({128, 256}) : mma_matmul_threads;
  schedule.epilogue = scheduleEpilogue(runtime, schedule, threads, dice.between(40, 120));
  schedule.epilogue->prefetches = dice.oneIn(3);
  if (dice.oneIn(5)) schedule.epilogue->index_bits = 64;
  return schedule;
}

}  // namespace fusewright::fuzz
