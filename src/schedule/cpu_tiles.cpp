#include "schedule/cpu_tiles.h"

#include <bit>
#include <numeric>

#include "schedule/register_tiles.h"

namespace fusewright {
namespace {

// Shorter vectors leave most of a register unused.
constexpr int least_vector = 8;
// From this many vectors on, a masked last one costs little.
constexpr int vectors_hiding_a_tail = 8;
// A smaller block spends much of its time on finding its place.
constexpr int64_t least_block_points = 256;
// A tile reads and writes runs of several cache lines on both sides, and stays in L2.
constexpr int64_t transposed_run_bytes = 256;
constexpr int64_t max_transposed_side = 128;

/// The most lanes of a vector. It spans several registers, which hide each other's latency: as many
/// as leave room for wide elements and states. Chips with 64-byte registers have 32 of them, and
/// the others may have only 16.
int widestVector(const RuntimeInfo& runtime, const DeviceInfo& device) {
  int bytes = 0;
  for (const ReductionInfo& reduction : runtime.reductions) bytes += reduction.state_bytes;
  const bool is_light =
      bytes <= 8 && llvm::none_of(runtime.accesses, [&](const AccessInfo& access) {
        return access.element_bytes > 4 && runtime.isLarge(access);
      });
  int registers = is_light && device.vector_bytes < 64 ? 4 : 2;
  // Many operands are live at once, and their independent work hides latency by itself.
  constexpr int many_loads = 8;
  const auto is_load = [](const AccessInfo& access) { return !access.is_store; };
  if (llvm::count_if(runtime.accesses, is_load) > many_loads) registers /= 2;
  return registers * device.vector_bytes / static_cast<int>(sizeof(float));
}

/// Whether a vector can run from the end of `axes` into the axis `next`.
bool mayFlatten(const RuntimeInfo& runtime, const AxisList& axes, int next) {
  // A vector that mixes reduced and other axes leaves a partial result for each lane. Those are few
  // enough if each sums this many rows.
  constexpr int64_t rows_worth_partials = 16;
  Dependencies both = bit(next);
  for (const int axis : axes) both |= bit(axis);
  return llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    if (reduction.is_scan) return (reduction.along & both) == 0;
    if ((reduction.along & both) == 0 || (reduction.along & both) == both) return true;
    return reduction.trailing &&
           runtime.points(runtime.axesIn(reduction.along & ~both)) >= rows_worth_partials;
  });
}

bool continuesInMemory(const RuntimeInfo& runtime, int last, int next) {
  return llvm::all_of(runtime.accesses, [&](const AccessInfo& access) {
    return !runtime.isLarge(access) ||
           access.strides[next] == access.strides[last] * runtime.extents[last];
  });
}

/// Whether a small operand, such as a scale for each channel, varies with `axis` but not with
/// `next`.
bool repeatsAlong(const RuntimeInfo& runtime, int axis, int next) {
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return (access.axes & bit(axis)) != 0 && (access.axes & bit(next)) == 0;
  });
}

/// Whether the chip has no masked instructions for the elements of some large access.
bool lacksMaskedAccess(const RuntimeInfo& runtime, const DeviceInfo& device) {
  return device.vector_bytes < 64 && llvm::any_of(
                                         runtime.accesses,
                                         [&](const AccessInfo& access) {
                                           return access.element_bytes < 4 &&
                                                  runtime.isLarge(access);
                                         });
}

/// The axes that the vector runs along: the innermost, with the next ones if it is short. If those
/// are still too short, a longer axis is better even though its accesses have strides.
AxisList chooseVectorAxes(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.order.empty()) return {};
  AxisList axes{runtime.order[0]};
  if (llvm::any_of(runtime.accesses, [](const AccessInfo& access) { return access.unit > 1; }))
    return axes;
  const int64_t widest = widestVector(runtime, device);
  for (const int next : llvm::drop_begin(runtime.order)) {
    const int64_t length = runtime.points(axes);
    // A vector of several such rows would gather the operand, where shorter vectors just load it.
    const bool straddles_rows = length % least_vector == 0 && widest % length != 0;
    if (straddles_rows && runtime.reductions.empty() && repeatsAlong(runtime, axes[0], next)) break;
    const bool has_costly_tail =
        length < widest || (length % least_vector != 0 && length < vectors_hiding_a_tail * widest);
    // In a vector of several rows, each lane would repeat what a row computes once.
    const bool shares_work = findSharingAxis(runtime, bit(next), bit(axes[0])).has_value();
    const bool helps = length < least_vector || (has_costly_tail && !shares_work &&
                                                 continuesInMemory(runtime, axes.back(), next));
    if (!helps || !mayFlatten(runtime, axes, next)) break;
    axes.push_back(next);
  }
  if (runtime.points(axes) >= least_vector) return axes;
  const int* longer = llvm::find_if(
      runtime.order, [&](int axis) { return runtime.extents[axis] >= 2 * runtime.points(axes); });
  return longer != runtime.order.end() ? AxisList{*longer} : axes;
}

/// Each block loops along the axes where writes may collide, so the last write to an element wins.
/// Blocks divide the other axes: the columns of a table, or the heads of a KV cache.
Schedule scatterInOrder(const RuntimeInfo& runtime, const DeviceInfo& device) {
  constexpr int64_t wanted_blocks = 16;
  // Shorter runs would have threads write into the same cache lines.
  constexpr int64_t least_run_points = 128;

  const AxisGroup ordered{.axes = runtime.collidingAxes(), .looped = true};
  const AxisList others = runtime.axesIn(~ordered.axisSet());
  // The lanes of a vector are stored in order too, so it may run along either kind of axis.
  const bool has_rows = !others.empty() && others[0] == runtime.order[0];
  const bool has_columns = has_rows && runtime.extents[others[0]] >= least_vector;
  const AxisGroup rest{.axes = AxisList(llvm::drop_begin(others, has_rows ? 1 : 0))};
  Schedule schedule{.groups = {ordered, rest}, .in_stretches = true};
  if (has_columns) {
    schedule.groups.insert(schedule.groups.begin(), {.axes = {others[0]}});
  } else if (has_rows) {
    // One block takes all of a short row, which lies in one cache line.
    const auto length = static_cast<int>(runtime.extents[others[0]]);
    schedule.groups.push_back({.axes = {others[0]}, .unroll = length});
  }

  AxisGroup& first = schedule.groups[0];
  first.vector = cpuVector(runtime, device, first.axes);
  const int64_t share = has_columns ? runtime.points(others) / wanted_blocks : cpu_tile_points;
  tileGroup(first, runtime, std::clamp(share, least_run_points, cpu_tile_points));
  return schedule;
}

}  // namespace

int cpuVector(const RuntimeInfo& runtime, const DeviceInfo& device, const AxisList& axes) {
  const int64_t length = runtime.points(axes);
  const auto padded = [&](int64_t vector) { return ceilDiv(length, vector) * vector; };
  auto vector = std::min<int64_t>(widestVector(runtime, device), std::bit_ceil<uint64_t>(length));
  while (vector > least_vector && padded(vector / 2) * 8 < padded(vector) * 7) vector /= 2;
  // Where the last vector of each row would be slow, a narrower one may divide the row. Reductions
  // keep theirs, since it decides the order of their sums.
  const bool has_slow_tail =
      length < vectors_hiding_a_tail * vector && lacksMaskedAccess(runtime, device);
  if (has_slow_tail && runtime.reductions.empty()) {
    const int64_t narrowest =
        length < vector ? least_vector : std::max<int64_t>(vector / 2, least_vector);
    if (const int64_t divisor = std::gcd(vector, length); divisor >= narrowest) vector = divisor;
  }
  for (const AccessInfo& store : runtime.accesses) {
    if (store.unit > 1 && !axes.empty())
      vector = std::gcd(std::gcd(vector, length), runtime.vectorWidth(store, axes[0]));
  }
  return static_cast<int>(vector);
}

Schedule startCpuSchedule(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const auto group_of = [&](const AxisList& axes) {
    const bool is_scanned = runtime.hasScan() && !axes.empty() && runtime.isReduced(axes[0]);
    return AxisGroup{.axes = is_scanned ? runtime.rowAxes() : axes};
  };
  Schedule schedule{.groups = {group_of(chooseVectorAxes(runtime, device))}, .in_stretches = true};
  schedule.groups[0].vector = cpuVector(runtime, device, schedule.groups[0].axes);
  Dependencies taken = schedule.groups[0].axisSet();
  for (const int axis : runtime.order) {
    if ((taken & bit(axis)) == 0) taken |= schedule.groups.emplace_back(group_of({axis})).axisSet();
  }
  return schedule;
}

bool hasOverlappingWindows(const RuntimeInfo& runtime, int axis) {
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    const int64_t read_bytes = runtime.points(runtime.axesIn(access.axes)) * access.element_bytes;
    return access.strides[axis] != 0 && access.irregular == 0 && read_bytes >= 2 * access.bytes;
  });
}

void tileGroup(AxisGroup& group, const RuntimeInfo& runtime, int64_t limit) {
  const int64_t vectors = ceilDiv(runtime.points(group.axes), int64_t{group.vector});
  const int64_t tiles = ceilDiv(vectors, std::max<int64_t>(1, limit / group.vector));
  group.unroll = static_cast<int>(ceilDiv(vectors, tiles));
}

int64_t tilePoints(const Schedule& schedule) {
  int64_t points = 1;
  for (const AxisGroup& group : schedule.groups) points *= group.tile();
  return points;
}

Schedule cpuPointwise(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.collidingAxes().empty()) return scatterInOrder(runtime, device);
  Schedule schedule = startCpuSchedule(runtime, device);
  AxisGroup& columns = schedule.groups[0];
  tileGroup(columns, runtime, cpu_tile_points);
  if (schedule.groups.size() == 1) return schedule;
  if (findSharingAxis(runtime, columns.axisSet(), schedule.groups[1].axisSet())) {
    // Several values for each column must stay in L1.
    tileGroup(columns, runtime, cpu_tile_points / 8);
  } else if (schedule.spans(columns, runtime) > 1) {
    return schedule;
  }
  // A block loops over several rows, which share whatever varies only with the column.
  const int64_t block_points =
      std::clamp(runtime.points(runtime.order) / 64, cpu_tile_points / 2, 16 * cpu_tile_points);
  // A loop along a very short axis would leave blocks small, so such an axis joins the tile.
  size_t looped = 1;
  while (looped + 1 < schedule.groups.size() &&
         tilePoints(schedule) * runtime.points(schedule.groups[looped].axes) <= least_block_points)
    tileGroup(schedule.groups[looped++], runtime, least_block_points);
  AxisGroup& rows = schedule.groups[looped];
  rows.looped = true;
  rows.splits = ceilDiv(runtime.points(rows.axes), ceilDiv(block_points, tilePoints(schedule)));
  return schedule;
}

Schedule cpuTranspose(const RuntimeInfo& runtime, const DeviceInfo& device, int across) {
  AxisGroup direct{.axes = {runtime.order[0]}};
  AxisGroup staged{.axes = {across}};
  const AxisGroup rest{.axes = runtime.axesIn(~(direct.axisSet() | staged.axisSet()))};
  int narrowest = max_access_bytes;
  int widest = 1;
  for (const AccessInfo& access : runtime.accesses) {
    if (!runtime.isLarge(access)) continue;
    narrowest = std::min(narrowest, access.element_bytes);
    widest = std::max(widest, access.element_bytes);
  }
  direct.vector = cpuVector(runtime, device, direct.axes);
  tileGroup(direct, runtime, std::min(transposed_run_bytes / widest, max_transposed_side));
  tileGroup(staged, runtime, std::min(transposed_run_bytes / widest, max_transposed_side));
  // Registers are transposed in squares whose rows fill 16 bytes.
  const int square = max_access_bytes / narrowest;
  staged.unroll = static_cast<int>(ceilDiv(int64_t{staged.unroll}, int64_t{square})) * square;
  return {.groups = {direct, staged, rest}, .staged_group = 1, .in_stretches = true};
}

}  // namespace fusewright
