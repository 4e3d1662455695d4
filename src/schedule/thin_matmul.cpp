#include "schedule/thin_matmul.h"

#include <fmt/format.h>

#include <bit>

#include "schedule/cost.h"
#include "schedule/main_loops.h"
#include "schedule/rules.h"

namespace fusewright {
namespace {

/// A thread holds so many elements of each of its rows at once. More would spill.
constexpr int max_thin_step_elements = 64;
constexpr int typical_step_elements = 32;
/// One mma.sync takes so many elements of a row from each thread.
constexpr int mma_thread_elements = 4;
/// A warp's sums are so many tiles of 16 x 8 at most, which take 4 registers each.
constexpr int max_sum_tiles = 16;
constexpr int max_thin_columns = 32;
/// With so many warps on an SM, a thread has 128 registers.
constexpr int typical_thin_warps = 16;
constexpr int max_thin_warps = 32;
/// An SM needs about so many bytes of loads in flight to keep memory busy.
constexpr int sm_step_bytes = 56 << 10;
/// With fewer parts, a block without parts reuses the activations for as many rows.
constexpr int min_row_parts = 3;
constexpr int max_row_parts = 8;

int stepElements(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const auto fields = static_cast<int>(runtime.points(runtime.thin.value().field_axes));
  return schedule.unroll * schedule.vector * fields;
}

int64_t stepsAlongDepth(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  return ceilDiv(runtime.points(runtime.thin.value().vector_axes),
                 int64_t{quad_threads} * schedule.unroll * schedule.vector);
}

int partRows(const TileSchedule& schedule) {
  return schedule.rows / schedule.row_parts;
}

/// Of one warp.
int sumTiles(const TileSchedule& schedule, const ThinInfo& thin) {
  return static_cast<int>(thin.products.size()) * (partRows(schedule) / mma_rows) *
         (schedule.columns / mma_columns);
}

int64_t thinBlocks(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const ThinInfo& thin = runtime.thin.value();
  return runtime.points(thin.batch_axes) *
         ceilDiv(runtime.points(thin.row_axes), int64_t{schedule.rows}) *
         ceilDiv(runtime.points(thin.column_axes), int64_t{schedule.columns});
}

/// The share of memory's speed that the blocks can use. About half of the SMs can use it all.
double busyShare(const TileSchedule& schedule, const RuntimeInfo& runtime,
                 const DeviceInfo& device) {
  return std::min(1.0, 2.0 * static_cast<double>(thinBlocks(schedule, runtime)) / device.sm_count);
}

/// The instructions for one element of the operand that does not vary along the axes `others`. What
/// several elements share, such as a group's scale, is computed about once for each vector.
double operandCost(const RuntimeInfo& runtime, Dependencies summed, Dependencies others) {
  const auto points = [&](Dependencies axes) {
    return static_cast<double>(runtime.points(runtime.axesIn(axes & summed)));
  };
  double cost = 0;
  for (const Work& work : runtime.work) {
    if ((work.axes & summed) == 0 || (work.axes & others) != 0) continue;
    cost += work.cost * std::max(points(work.axes) / points(summed), 1.0 / typical_step_elements);
  }
  return cost;
}

void chooseStep(TileSchedule& schedule, const RuntimeInfo& runtime) {
  schedule.vector = runtime.thin.value().widest_vector;
  schedule.unroll = 1;
  while (schedule.vector > 1 && stepElements(schedule, runtime) > typical_step_elements)
    schedule.vector /= 2;
  // Each step of the unroll is a load for each row, and a few of those fill a cache line.
  constexpr int max_unroll = 8;
  while (stepElements(schedule, runtime) % mma_thread_elements != 0 ||
         (2 * stepElements(schedule, runtime) <= typical_step_elements &&
          schedule.unroll < max_unroll))
    schedule.unroll *= 2;
}

/// Each block loads all the activations, so more of those call for more rows to share them.
void chooseTile(TileSchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const ThinInfo& thin = runtime.thin.value();
  const auto columns =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(runtime.points(thin.column_axes)));
  schedule.columns = static_cast<int>(std::clamp<int64_t>(columns, mma_columns, max_thin_columns));
  const int row_tiles = schedule.columns < max_thin_columns ? 2 : 4;
  schedule.rows = row_tiles / static_cast<int>(thin.products.size()) * mma_rows;
  // A few idle SMs cost less than twice the loads of the activations.
  while (schedule.rows > mma_rows && thinBlocks(schedule, runtime) < device.sm_count * 9 / 10)
    schedule.rows /= 2;
}

/// The warps of all blocks should fill the chip, and each should have a step.
void chooseWarps(TileSchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const ThinInfo& thin = runtime.thin.value();
  // With few sums, a thread needs half the registers.
  const int warps_per_sm =
      sumTiles(schedule, thin) <= 4 ? typical_thin_warps : typical_thin_warps / 2;
  const int64_t steps = stepsAlongDepth(schedule, runtime);
  const int64_t wanted = int64_t{warps_per_sm} * device.sm_count / thinBlocks(schedule, runtime);
  const int64_t warps = std::min(std::clamp<int64_t>(wanted, 4, warps_per_sm), steps);
  schedule.warps = static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(warps, 1)));
  schedule.blocks_per_sm = warps_per_sm / schedule.warps;
}

/// The bytes that are read for each weight.
double bytesPerWeight(const RuntimeInfo& runtime) {
  const ThinInfo& thin = runtime.thin.value();
  const int64_t of_one_product = runtime.points(runtime.axesIn(~axisSetOf(thin.column_axes)));
  return static_cast<double>(runtime.bytes) /
         static_cast<double>(of_one_product * std::ssize(thin.products));
}

/// Whether a thread can do with half the registers. Its sums must be those of 8 columns, and each
/// row's weights one plain load of bytes.
bool needsFewRegisters(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const Dependencies along = axisSetOf(runtime.thin.value().vector_axes);
  const auto is_plain = [&](const AccessInfo& access) {
    return ((access.branch_axes | (access.indirect ? access.irregular : 0)) & along) == 0;
  };
  return schedule.columns == mma_columns && schedule.vector >= max_access_bytes &&
         llvm::all_of(runtime.accesses, is_plain);
}

/// Narrow weights need more warps to keep memory busy.
int warpsOfSharingBlock(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const double warp_bytes =
      bytesPerWeight(runtime) * 2 * mma_rows * quad_threads * stepElements(schedule, runtime);
  const bool needs_more = warp_bytes * typical_thin_warps < sm_step_bytes;
  return needs_more && needsFewRegisters(schedule, runtime) ? max_thin_warps : typical_thin_warps;
}

/// Beside quantized weights, the activations of small blocks would be a large part of their loads.
/// So an SM gets one block with all its rows, whose parts share them.
void shareActivations(TileSchedule& schedule, const RuntimeInfo& runtime,
                      const DeviceInfo& device) {
  constexpr double max_quantized_bytes = 1.5;
  if (bytesPerWeight(runtime) > max_quantized_bytes) return;
  const ThinInfo& thin = runtime.thin.value();
  const int part_rows = 2 * mma_rows / static_cast<int>(thin.products.size());
  TileSchedule shared = schedule;
  shared.rows = part_rows;
  const int64_t sm_parts = std::min(ceilDiv(thinBlocks(shared, runtime), int64_t{device.sm_count}),
                                    ceilDiv(runtime.points(thin.row_axes), int64_t{part_rows}));
  if (sm_parts < min_row_parts) return;
  const int64_t waves = ceilDiv(sm_parts, int64_t{max_row_parts});
  shared.row_parts = static_cast<int>(ceilDiv(sm_parts, waves));
  shared.rows = shared.row_parts * part_rows;
  shared.blocks_per_sm = 1;
  const auto most_warps = static_cast<int>(std::min<int64_t>(
      warpsOfSharingBlock(shared, runtime) / shared.row_parts, stepsAlongDepth(shared, runtime)));
  for (int part_warps = most_warps; part_warps > 0; --part_warps) {
    shared.warps = shared.row_parts * part_warps;
    if (thinSharedBytes(shared, runtime) > device.maxSharedBytes()) continue;
    schedule = shared;
    return;
  }
}

}  // namespace

OrRefusal<TileSchedule> scheduleThinMatmul(const RuntimeInfo& runtime, const DeviceInfo& device) {
  TileSchedule schedule{.main_loop = MainLoop::ThinMatmul};
  chooseStep(schedule, runtime);
  chooseTile(schedule, runtime, device);
  chooseWarps(schedule, runtime, device);
  shareActivations(schedule, runtime, device);
  if (!runtime.thin.value().column_axes.empty()) return schedule;
  // With one row, a plain reduction can keep up with memory, and can split a long sum.
  const double computing = runtime.instructions / (device.instructions_per_sm_ns * device.sm_count);
  const double moving = static_cast<double>(runtime.bytes) / device.dram_bytes_per_ns;
  if (computing <= moving || busyShare(schedule, runtime, device) < 1)
    return Refusal{RefusalKind::Slower, "a plain reduction is as fast for one row"};
  return schedule;
}

/// The layout is that of runtime/tiles/matmul_thin.cuh.
int thinSharedBytes(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const auto products = static_cast<int>(runtime.thin.value().products.size());
  const int sums = products * mma_columns * (partRows(schedule) + 4) * bytesOf(DType::F32);
  const int step_of_activations =
      schedule.columns * quad_threads * stepElements(schedule, runtime) * bytesOf(DType::BF16);
  return schedule.warps * std::max(sums, schedule.row_parts > 1 ? step_of_activations : 0);
}

std::optional<std::string> whyInvalidThinMatmul(const TileSchedule& schedule,
                                                const RuntimeInfo& runtime,
                                                const DeviceInfo& device) {
  if (!runtime.thin) return "the segment is no thin matmul";
  const ThinInfo& thin = *runtime.thin;
  const int elements = stepElements(schedule, runtime);
  const int threads = schedule.warps * warp_size;
  return firstBroken({
      {!device.isCpu(), "the main loop is for a GPU"},
      {isOneOf(partRows(schedule), {16, 32, 64}) && schedule.rows % schedule.row_parts == 0,
       "each part has 16, 32 or 64 rows"},
      {schedule.warps % schedule.row_parts == 0, "each part has as many warps"},
      {isOneOf(schedule.columns, {8, 16, 32}), "a block has 8, 16 or 32 columns"},
      {sumTiles(schedule, thin) <= max_sum_tiles, "the sums must fit a thread's registers"},
      {schedule.vector > 0 && thin.widest_vector % schedule.vector == 0,
       "the vectors must divide the summed axes"},
      {elements > 0 && elements % mma_thread_elements == 0 && elements <= max_thin_step_elements,
       "a thread's step has a multiple of 4 elements, and at most 64"},
      {schedule.warps > 0 && schedule.warps <= max_thin_warps, "a block has up to 32 warps"},
      {schedule.blocks_per_sm > 0 && threads * schedule.blocks_per_sm <= device.threads_per_sm,
       "the resident blocks must fit an SM"},
      {thinSharedBytes(schedule, runtime) <= device.maxSharedBytes(),
       "the sums or the activations take more shared memory than a block can have"},
      {schedule.splits == 1 && schedule.max_blocks == 0, "each block has its rows to itself"},
  });
}

double estimateThinNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                               const DeviceInfo& device) {
  const ThinInfo& thin = runtime.thin.value();
  const Dependencies summed = axisSetOf(thin.vector_axes) | axisSetOf(thin.field_axes);
  const Dependencies rows = axisSetOf(thin.row_axes);
  const Dependencies columns = axisSetOf(thin.column_axes);
  // These are for one block and one place along K. mma.sync has about half of wgmma's rate.
  const double converting = operandCost(runtime, summed, columns) * schedule.rows +
                            operandCost(runtime, summed, rows) * schedule.columns;
  const double multiplying =
      2.0 * sumTiles(schedule, thin) * schedule.row_parts * mma_rows * mma_columns;
  const double per_place = converting / device.instructions_per_sm_ns +
                           multiplying / multiplicationRate(thin.operand_type, device);
  const int64_t waves = ceilDiv(thinBlocks(schedule, runtime), int64_t{device.sm_count});
  const auto places = static_cast<double>(waves * runtime.points(runtime.axesIn(summed)));
  const double moving = static_cast<double>(runtime.bytes) / device.dram_bytes_per_ns /
                        busyShare(schedule, runtime, device);
  return launch_ns + std::max(moving, places * per_place);
}

std::string describeThinSchedule(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const ThinInfo& thin = runtime.thin.value();
  std::string text = fmt::format(
      "{} {} of few rows, by tiles of {} x {}; mma.sync, with {} warps along K and {} weights for "
      "each thread and step",
      dtypeName(thin.operand_type), thin.products.size() == 1 ? "matmul" : "pair of matmuls",
      schedule.columns, schedule.rows, schedule.warps / schedule.row_parts,
      stepElements(schedule, runtime));
  if (schedule.row_parts > 1)
    text += fmt::format("; {} parts share the activations", schedule.row_parts);
  return text;
}

}  // namespace fusewright
