// The neighbours of a TileSchedule.
#include "schedule/alternatives.h"
#include "schedule/main_loops.h"

namespace fusewright {

std::vector<TileSchedule> neighboursOf(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                       const DeviceInfo& device) {
  std::vector<TileSchedule> neighbours;
  if (schedule.epilogue) {
    neighbours = matmulSchedules(runtime, device);
    std::erase(neighbours, schedule);
    return neighbours;
  }
  const auto offer = [&](llvm::function_ref<void(TileSchedule&)> change) {
    TileSchedule other = schedule;
    change(other);
    // Larger tiles may fit only with fewer stages.
    while (other.stages > 2 && whyInvalid(other, runtime, device)) --other.stages;
    if (other != schedule && !whyInvalid(other, runtime, device) &&
        !llvm::is_contained(neighbours, other))
      neighbours.push_back(other);
  };
  for (const auto field : {&TileSchedule::rows, &TileSchedule::columns, &TileSchedule::stream_tile,
                           &TileSchedule::warps, &TileSchedule::unroll, &TileSchedule::column_parts,
                           &TileSchedule::accumulators}) {
    offer([&](TileSchedule& other) { other.*field *= 2; });
    offer([&](TileSchedule& other) { other.*field /= 2; });
  }
  for (const auto field : {&TileSchedule::producers, &TileSchedule::stages,
                           &TileSchedule::resident_stages, &TileSchedule::blocks_per_sm}) {
    // A field that is 0 means nothing to this main loop.
    if (schedule.*field == 0) continue;
    offer([&](TileSchedule& other) { ++(other.*field); });
    offer([&](TileSchedule& other) { --(other.*field); });
  }
  if (schedule.main_loop == MainLoop::ThinMatmul) return neighbours;
  offer([](TileSchedule& other) { other.splits *= 2; });
  offer([](TileSchedule& other) { other.splits /= 2; });
  if (schedule.splits > 1) {
    offer([](TileSchedule& other) { other.tiles_per_run *= 2; });
    offer([](TileSchedule& other) { other.tiles_per_run /= 2; });
  }
  for (const TileScheduler tile_scheduler :
       {TileScheduler::RoundRobin, TileScheduler::LongestFirst, TileScheduler::EqualShares}) {
    for (const int max_blocks : {0, device.sm_count}) {
      offer([&](TileSchedule& other) {
        other.tile_scheduler = tile_scheduler;
        other.max_blocks = max_blocks;
      });
    }
  }
  return neighbours;
}

}  // namespace fusewright
