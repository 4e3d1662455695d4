#include "schedule/narrow_pieces.h"

#include "schedule/tiling.h"

namespace fusewright {
namespace {

// Fewer pieces keep their vectors, and with more the tests take longer than the copy.
constexpr int least_narrow_pieces = 5;
constexpr int most_narrow_pieces = 16;
// A wider piece is mostly whole sectors.
constexpr int64_t max_narrow_piece_bytes = 256;
// A piece takes a load, a select and perhaps a cast.
constexpr int max_cost_per_piece = 6;
// Each thread keeps this many bytes in flight.
constexpr int column_bytes = 32;

}  // namespace

std::optional<Schedule> copyNarrowPieces(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (device.isCpu() || runtime.order.size() < 2 || !runtime.reductions.empty())
    return std::nullopt;
  const int inner = runtime.order[0];
  const int64_t columns = runtime.extents[inner];
  int pieces = 0;
  int element_bytes = 1;
  bool keeps_vectors = true;
  for (const AccessInfo& access : runtime.accesses) {
    if (access.unit > 1 || access.indirect) return std::nullopt;
    if (access.is_store) element_bytes = std::max(element_bytes, access.element_bytes);
    if ((access.branch_axes & bit(inner)) == 0) continue;
    ++pieces;
    keeps_vectors &= runtime.vectorWidth(access, {inner}) * access.element_bytes >= 8;
  }
  if (pieces < least_narrow_pieces || pieces > most_narrow_pieces || keeps_vectors ||
      columns < warp_size || columns * element_bytes > pieces * max_narrow_piece_bytes ||
      runtime.costOfWork(bit(inner)) > pieces * max_cost_per_piece)
    return std::nullopt;

  const AxisGroup row{.axes = {inner}, .threads = powerOfTwoFor(columns, small_block)};
  const AxisGroup rows{.axes = runtime.axesIn(~bit(inner)),
                       .threads = small_block / row.threads,
                       .unroll = column_bytes / std::max(element_bytes, 2)};
  Schedule schedule{.groups = {row, rows}};
  // Small work is better spread over all SMs.
  int& unroll = schedule.groups[1].unroll;
  while (unroll > 1 && schedule.blocks(runtime) < int64_t{4} * device.sm_count) unroll /= 2;
  return schedule;
}

}  // namespace fusewright
