// The scheduler entry for a matmul with its epilogue. It tries each shape of tile, and takes the
// one that the cost model likes best.
#include "schedule/alternatives.h"
#include "schedule/cost.h"
#include "schedule/main_loops.h"
#include "schedule/matmul_epilogue.h"
#include "schedule/matmul_loops.h"
#include "schedule/registers.h"
#include "schedule/registry.h"

namespace fusewright {
namespace {

/// More stages than this hide no more latency.
constexpr int max_matmul_stages = 8;
/// The blocks that run at once then cover about a square of the product, so that L2 serves most of
/// their operands.
constexpr int band_rows = 2048;
/// A thread with fewer in each step of an epilogue mostly waits for its loads.
constexpr int min_step_elements = 16;

int elementsPerStep(const Schedule& epilogue) {
  int elements = 1;
  for (const AxisGroup& group : epilogue.groups) elements *= group.vector * group.unroll;
  return elements;
}

void useWgmma(TileSchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const MatmulInfo& matmul = runtime.matmul.value();
  schedule.main_loop = MainLoop::WgmmaMatmul;
  // Alone, a block would need its operands faster than L2 can deliver them.
  const bool has_pairs = matmul.rows > schedule.rows * matmul.rowGroups() &&
                         device.max_cluster > 1 && device.sm_count > 1;
  schedule.multicast = has_pairs && schedule.columns > chunk_lines ? 2 : 1;
  schedule.max_blocks = device.sm_count / schedule.multicast * schedule.multicast;
  schedule.producers = 1;
  const auto use_threads = [&](int threads) {
    const int registers = shareRegisters(schedule, matmul, threads).epilogue;
    schedule.epilogue = scheduleEpilogue(runtime, schedule, threads, registers);
    return fitsRegisters(*schedule.epilogue, runtime, registers);
  };
  // Two warpgroups hide each other's latencies, if their few registers hold enough of the tile.
  // With 192 columns, they would leave too few at launch for one wgmma to cover it.
  if (use_threads(2 * warpgroup_threads) && schedule.columns != 192 &&
      elementsPerStep(*schedule.epilogue) >= min_step_elements &&
      fitsSharedMemory(schedule, runtime, device))
    return;
  use_threads(warpgroup_threads);
  schedule.epilogue->prefetches = loadsWholeTiles(runtime);
}

void useMmaSync(TileSchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  schedule.main_loop = MainLoop::MmaMatmul;
  schedule.epilogue = scheduleEpilogue(runtime, schedule, mma_matmul_threads,
                                       registerBudget(mma_matmul_threads, device));
}

/// It may be invalid.
TileSchedule matmulWithTiles(int rows, int columns, const RuntimeInfo& runtime,
                             const DeviceInfo& device) {
  TileSchedule schedule{.rows = rows, .columns = columns, .stages = 3, .blocks_per_sm = 1};
  if (device.arch == 90)
    useWgmma(schedule, runtime, device);
  else
    useMmaSync(schedule, runtime, device);
  schedule.band = band_rows / (rows * schedule.multicast);
  schedule.stages = max_matmul_stages;
  while (schedule.stages > 2 && !fitsSharedMemory(schedule, runtime, device)) --schedule.stages;
  return schedule;
}

/// The largest tiles come first. Some may be invalid.
std::vector<TileSchedule> allTileShapes(const RuntimeInfo& runtime, const DeviceInfo& device) {
  std::vector<TileSchedule> schedules;
  for (const int rows : {128, 64}) {
    for (const int columns : {256, 192, 128, 64}) {
      if (columns % (runtime.matmul.value().panels * chunk_lines) == 0)
        schedules.push_back(matmulWithTiles(rows, columns, runtime, device));
    }
  }
  return schedules;
}

OrRefusal<TileSchedule> fastestTiles(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const std::vector<TileSchedule> valid = matmulSchedules(runtime, device);
  if (valid.empty()) {
    return Refusal{RefusalKind::DeviceLimit,
                   whyInvalid(allTileShapes(runtime, device)[0], runtime, device).value()};
  }
  return std::ranges::min(valid, {}, [&](const TileSchedule& schedule) {
    return estimateNanoseconds(schedule, runtime, device);
  });
}

}  // namespace

std::vector<TileSchedule> matmulSchedules(const RuntimeInfo& runtime, const DeviceInfo& device) {
  std::vector<TileSchedule> schedules = allTileShapes(runtime, device);
  std::erase_if(schedules, [&](const TileSchedule& schedule) {
    return whyInvalid(schedule, runtime, device).has_value();
  });
  return schedules;
}

OrRefusal<TileSchedule> scheduleMatmul(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (device.isCpu()) return Refusal{RefusalKind::OtherProduct, "only a GPU has one"};
  if (!runtime.matmul) {
    return Refusal{RefusalKind::OtherProduct,
                   runtime.product ? runtime.product->why_no_main_loop : "it is no plain matmul"};
  }
  OrRefusal<TileSchedule> answer = fastestTiles(runtime, device);
  const auto* schedule = std::get_if<TileSchedule>(&answer);
  if (schedule == nullptr || !runtime.product || runtime.product->is_always_generated)
    return answer;
  const double generated = estimateNanoseconds(*schedule, runtime, device);
  const double library = estimateNanoseconds(LibraryCall(), runtime, device);
  if (generated < library) return answer;
  return Refusal{RefusalKind::Slower,
                 fmt::format("with nothing to fuse it would take about {:.0f} us, against the "
                             "library's {:.0f}",
                             generated / 1e3, library / 1e3)};
}

}  // namespace fusewright
