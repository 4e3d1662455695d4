#include "schedule/cost.h"

#include "schedule/cpu_cost.h"
#include "schedule/thin_matmul.h"

namespace fusewright {
namespace {

// Memory is moved in sectors of this size, whatever part of one is wanted.
constexpr int sector_bytes = 32;

/// The extra bytes of accesses that run across the order in which the threads do.
double scatteredBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (runtime.order.empty()) return 0;
  // An epilogue's threads run along the columns, whatever suits its accesses.
  const bool has_columns = runtime.matmul && !runtime.matmul->column_axes.empty();
  const int inner = has_columns ? runtime.matmul->column_axes[0] : runtime.order[0];
  double extra = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (access.inner_axis == inner || llvm::is_contained(schedule.staged, access.operation))
      continue;
    const int64_t gap =
        std::min<int64_t>(std::abs(access.strides[inner]), sector_bytes / access.element_bytes);
    if (gap > 1)
      extra += static_cast<double>(access.bytes * (std::min(gap, runtime.extents[inner]) - 1));
  }
  return extra;
}

/// The work that a row's elements could share, if each lane must do it for itself. That is so where
/// a vector may run from the end of one row into the next.
double unsharedInstructions(const Schedule& schedule, const RuntimeInfo& runtime) {
  const AxisGroup& first = schedule.groups[0];
  if (first.axes.size() < 2 || runtime.extents[first.axes[0]] % first.vector == 0) return 0;
  const int per_row = runtime.costOfWork(first.axisSet(), bit(first.axes[0]));
  return static_cast<double>(runtime.points(runtime.order)) * per_row;
}

}  // namespace

double multiplicationRate(DType dtype, const DeviceInfo& device) {
  // In a large product, tensor cores sustain about this multiple of an SM's rate of instructions.
  const int tensor_core_speedup = device.arch >= 90 ? 12 : 6;
  if (device.isCpu() || bitsOf(dtype) > 16) return device.instructions_per_sm_ns;
  // Only wgmma gets 8-bit operands as they are.
  const bool is_doubled = bitsOf(dtype) == 8 && device.arch == 90;
  return device.instructions_per_sm_ns * tensor_core_speedup * (is_doubled ? 2 : 1);
}

double movingNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                         const DeviceInfo& device) {
  const int64_t bytes =
      runtime.bytes + bytesReadAgain(schedule, runtime) + 2 * partialBytes(schedule, runtime);
  return (static_cast<double>(bytes) + scatteredBytes(schedule, runtime)) /
         device.dram_bytes_per_ns;
}

double estimateNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  const int launches = partialBytes(schedule, runtime) > 0 ? 2 : 1;
  // The steps of a ragged loop depend on data, so only a typical count can be had.
  const double instructions = device.isCpu() && !runtime.isRagged()
                                  ? countCpuInstructions(schedule, runtime, device)
                                  : runtime.instructions + unsharedInstructions(schedule, runtime);
  const double computing = instructions / (device.instructions_per_sm_ns * device.sm_count);
  const double moving = movingNanoseconds(schedule, runtime, device);
  // A CPU's core hides little of its arithmetic behind its accesses to memory.
  return launch_ns * launches + (device.isCpu() ? moving + computing : std::max(moving, computing));
}

double estimateNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  if (schedule.epilogue) return estimateMatmulNanoseconds(schedule, runtime, device);
  if (schedule.main_loop == MainLoop::ThinMatmul)
    return estimateThinNanoseconds(schedule, runtime, device);
  const TileInfo& tiles = runtime.tiles.value();
  const int64_t row_blocks = ceilDiv(tiles.rows, int64_t{schedule.rows});
  // A block multiplies all its rows, also those past the end.
  const double padding =
      static_cast<double>(row_blocks * schedule.rows) / static_cast<double>(tiles.rows);
  const int64_t busy_sms =
      std::min<int64_t>(tiles.batches * row_blocks * schedule.splits, device.sm_count);
  const double computing = tiles.multiplications() * padding / static_cast<double>(busy_sms) /
                           multiplicationRate(tiles.operand_type, device);
  const bool is_split = schedule.splits > 1;
  const int64_t partials =
      is_split ? schedule.splits * tiles.batches * tiles.rows * tiles.columns() * 4 : 0;
  const double moving =
      static_cast<double>(runtime.bytes + 2 * partials) / device.dram_bytes_per_ns;
  return launch_ns * (is_split ? 2 : 1) + std::max(moving, computing);
}

}  // namespace fusewright
