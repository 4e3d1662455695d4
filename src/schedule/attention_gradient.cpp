// The scheduler entry for the kernels of attention's backward pass.
//
// On a GPU, a row's bits depend on the main loop alone. Its sums go along the stream axis in order,
// 16 positions at a time, and a tile that is hidden from it adds zeros.
#include "schedule/cpu_loops.h"
#include "schedule/gradient_loops.h"
#include "schedule/main_loops.h"
#include "schedule/registry.h"
#include "schedule/tile_tasks.h"

namespace fusewright {
namespace {

bool runsOn(const TileSchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  return !whyInvalid(schedule, runtime, device);
}

/// Nothing if shared memory is too small.
std::optional<TileSchedule> gradientWithWgmma(const RuntimeInfo& runtime,
                                              const DeviceInfo& device) {
  const TileInfo& tiles = runtime.tiles.value();
  TileSchedule schedule{.main_loop = MainLoop::WgmmaGradient,
                        .vector = max_access_bytes / 2,
                        .folds_factor = false,
                        .producers = 1,
                        .blocks_per_sm = 1};
  // Two consumers hide each other's pieces, but that is of no use while it leaves SMs idle.
  const int64_t tasks = tiles.batches * ceilDiv(tiles.rows, int64_t{wgmma_rows});
  const bool wants_two = tiles.rows > wgmma_rows && tasks > device.sm_count;
  // Two left operands of a long tile would spill.
  const bool wants_long_tiles = tiles.lasts().size() == 1 && tiles.stream_length > 64;
  for (schedule.rows = wgmma_rows * (wants_two ? 2 : 1); schedule.rows > 0;
       schedule.rows -= wgmma_rows) {
    for (const int stream_tile : {wants_long_tiles ? 128 : 64, 64}) {
      schedule.stream_tile = stream_tile;
      schedule.max_blocks = suitsPersistentBlocks(tiles, device, schedule) ? device.sm_count : 0;
      if (fitStages(tiles, device, schedule) && runsOn(schedule, runtime, device)) return schedule;
    }
  }
  return std::nullopt;
}

/// It may be invalid.
TileSchedule gradientWithMma(const RuntimeInfo& runtime, const DeviceInfo& device) {
  // Beyond these, a thread that also has the fragments of both operands would spill.
  constexpr int max_accumulators = 160;
  const TileInfo& tiles = runtime.tiles.value();
  TileSchedule schedule{.main_loop = MainLoop::MmaGradient,
                        .vector = max_access_bytes / 2,
                        .folds_factor = false,
                        .blocks_per_sm = 1};
  for (const auto& [rows, stream_tile] :
       {std::pair(64, 64), {64, 32}, {64, 16}, {32, 16}, {16, 16}}) {
    schedule.rows = rows;
    schedule.stream_tile = stream_tile;
    if (gradientAccumulators(schedule, tiles) <= max_accumulators &&
        runsOn(schedule, runtime, device))
      break;
  }
  return schedule;
}

}  // namespace

OrRefusal<TileSchedule> scheduleAttentionGradient(const RuntimeInfo& runtime,
                                                  const DeviceInfo& device) {
  if (!runtime.tiles || !isGradient(*runtime.tiles))
    return Refusal{RefusalKind::OtherProduct, "it does not sum over a function of scores"};
  if (device.isCpu()) return scheduleCpuLoop(MainLoop::CpuGradient, *runtime.tiles, device);
  const std::optional<std::string_view> missing = missingForWgmma(*runtime.tiles, device);
  if (!missing) {
    if (const auto schedule = gradientWithWgmma(runtime, device)) return *schedule;
  }
  TileSchedule schedule = gradientWithMma(runtime, device);
  schedule.faster_loop_needs = missing.value_or("more shared memory");
  return schedule;
}

}  // namespace fusewright
