// The time of a generated matmul, and of the library's.
#include "schedule/cost.h"
#include "schedule/main_loops.h"
#include "schedule/matmul_epilogue.h"
#include "schedule/matmul_loops.h"

namespace fusewright {
namespace {

/// Until the first stage is full: setting up barriers, and one trip to memory.
constexpr double matmul_startup_ns = 2500;
/// An epilogue issues at about these shares of an SM's rate, with one warpgroup and with two.
constexpr double epilogue_issue_shares[] = {0.5, 0.7};
/// Each step of an epilogue that loads whole tiles waits about this long for them. A second
/// warpgroup computes during half of that.
constexpr double epilogue_load_ns = 400;
/// The chip is limited by its power, so work that runs beside the products still costs time. These
/// are the shares of the time that it would take alone.
constexpr double overlapped_arithmetic_share = 0.12;
constexpr double overlapped_memory_share = 0.25;
/// A library whose rows are not multiples of 16 bytes takes this many times as long.
constexpr double misaligned_slowdown = 4;

double withMemoryOverlapped(double computing, double moving) {
  return std::max(computing, moving) + overlapped_memory_share * std::min(computing, moving);
}

/// The time of a multiplication, beside one in a library's best kernel.
double tileSlowdown(const TileSchedule& schedule, const DeviceInfo& device) {
  // The operand bytes from L2 for each multiplication, beside those of a 128 x 256 tile in a pair.
  const double traffic =
      (1.0 / schedule.columns + 1.0 / (schedule.rows * schedule.multicast)) * 128;
  // They cost a little power, until L2 can no longer deliver them.
  if (schedule.main_loop == MainLoop::WgmmaMatmul)
    return std::max(0.8 + 0.2 * traffic, 0.78 * traffic);
  // These two are cautious guesses. Where a chip has newer instructions, its library uses them.
  const bool has_newer_instructions = device.arch >= 90 && device.arch < 120;
  return (has_newer_instructions ? 2 : 1.3) * (0.7 + 0.2 * traffic);
}

/// The time for one block to run the epilogue of one tile.
double epilogueNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  const MatmulInfo& matmul = runtime.matmul.value();
  const Schedule& epilogue = schedule.epilogue.value();
  const int warpgroups = epilogue.threads() / warpgroup_threads;
  // Each vector of an access also needs its address.
  const double addressing =
      2.0 * static_cast<double>(runtime.accesses.size()) / epilogue.groups[0].vector;
  const double per_point =
      runtime.instructions / static_cast<double>(runtime.points(runtime.order)) + addressing;
  const double computing = per_point * schedule.rows * epilogueColumns(schedule, matmul) /
                           (device.instructions_per_sm_ns * epilogue_issue_shares[warpgroups - 1]);
  const double waiting =
      epilogue_load_ns * static_cast<double>(epilogue.steps(runtime)) / warpgroups;
  return computing + (loadsWholeTiles(runtime) ? waiting : 0);
}

/// How many tiles the busiest SM gets.
double wavesOf(const TileSchedule& schedule, const MatmulInfo& matmul, const DeviceInfo& device) {
  const int64_t cluster_rows = int64_t{schedule.rows} * schedule.multicast;
  const int64_t column_tiles = ceilDiv(matmul.columns, int64_t{epilogueColumns(schedule, matmul)});
  // On average, the last task of each further group of rows is half empty.
  const int64_t row_clusters =
      std::max(matmul.batches * ceilDiv(matmul.rows, cluster_rows) + (matmul.rowGroups() - 1) / 2,
               matmul.rowGroups());
  const int64_t clusters = row_clusters * column_tiles;
  const int64_t at_once = device.sm_count / schedule.multicast;
  if (matmul.least_share == 1) return static_cast<double>(ceilDiv(clusters, at_once));
  // A plan for a range of sizes must pay off in its smallest call too, where the last wave's idle
  // SMs matter most. A library has more shapes of tile, and on average leaves fewer of them idle.
  constexpr double extra_waves = 0.3;
  const double share = std::max(matmul.least_share, 1 / static_cast<double>(row_clusters));
  const double fewest = static_cast<double>(clusters) * share / static_cast<double>(at_once);
  return std::max(1.0, fewest + extra_waves) / share;
}

}  // namespace

double estimateMatmulNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                 const DeviceInfo& device) {
  const MatmulInfo& matmul = runtime.matmul.value();
  const Schedule& epilogue = schedule.epilogue.value();
  const int64_t step = chunk_line_bytes / bytesOf(matmul.operand_type);
  const auto depth = static_cast<double>(ceilDiv(matmul.depth, step) * step);
  const double products = depth * schedule.rows * schedule.columns *
                          tileSlowdown(schedule, device) /
                          multiplicationRate(matmul.operand_type, device);
  const double finishing = epilogueNanoseconds(schedule, runtime, device);
  const double waves = wavesOf(schedule, matmul, device);
  const double longer = std::max(products, finishing);
  const double shorter = std::min(products, finishing);
  // With wgmma, the epilogue of each tile but the last runs under the products of the next.
  const double computing =
      schedule.main_loop == MainLoop::WgmmaMatmul
          ? waves * longer + shorter * (1 + (waves - 1) * overlapped_arithmetic_share)
          : waves * (products + finishing);
  const double moving = movingNanoseconds(epilogue, runtime, device);
  const int launches = epilogue.finishes(runtime) ? 1 : 2;
  return launches * launch_ns + matmul_startup_ns + withMemoryOverlapped(computing, moving);
}

double estimateNanoseconds(const LibraryCall& /*call*/, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  const ProductInfo& product = runtime.product.value();
  const double rate = multiplicationRate(product.dtype, device) * device.sm_count;
  const double moving = static_cast<double>(product.bytes) / device.dram_bytes_per_ns;
  const double computing =
      product.multiplications / rate * (product.is_misaligned ? misaligned_slowdown : 1);
  return launch_ns + withMemoryOverlapped(computing, moving);
}

}  // namespace fusewright
