// Schedules reductions and scans on a CPU. A row that is needed again after a reduction stays in
// the caches if it fits. Otherwise it is read again, tile by tile.
#include <bit>

#include "schedule/cpu_tiles.h"
#include "schedule/register_tiles.h"
#include "schedule/rows.h"
#include "schedule/tiling.h"

namespace fusewright {
namespace {

// With fewer blocks, a large machine has idle cores. A long row is then worth more launches.
constexpr int64_t few_blocks = 16;
// This many blocks give about equal shares to any number of threads.
constexpr int64_t wanted_blocks = 256;
// A block that leaves a partial result should have far more work than that.
constexpr int64_t least_shared_points = 8 * cpu_tile_points;
constexpr int64_t least_shared_rows = 96;
// Merging a batch into its state takes a division or two exponentials, which its rows share.
constexpr int64_t batch_rows = 16;
// Hardware prefetchers need runs of several cache lines.
constexpr int64_t least_run_points = 128;
// Transposing an operand then takes a small part of a block's time.
constexpr int64_t rows_sharing_a_transpose = 128;
// A shorter side of a table fills no register, or shares too little.
constexpr int64_t least_table_side = 8;

Dependencies reducedByAny(const RuntimeInfo& runtime) {
  Dependencies axes = 0;
  for (const ReductionInfo& reduction : runtime.reductions) axes |= reduction.along;
  return axes;
}

bool isWhole(const AxisGroup& group, const RuntimeInfo& runtime) {
  return group.tile() >= runtime.points(group.axes);
}

/// Adds whole groups inside `axes` to the tile, innermost first, while it stays within `limit`
/// points.
void growTile(Schedule& schedule, const RuntimeInfo& runtime, Dependencies axes, int64_t limit) {
  for (AxisGroup& group : llvm::drop_begin(schedule.groups)) {
    if (group.isInside(axes) && tilePoints(schedule) * runtime.points(group.axes) <= limit)
      tileGroup(group, runtime, limit);
  }
}

/// The loop runs along the group inside `axes` that has the most tiles.
void chooseLoop(Schedule& schedule, const RuntimeInfo& runtime, Dependencies axes) {
  const auto steps = [&](const AxisGroup& group) {
    return group.isInside(axes) ? schedule.spans(group, runtime) : 0;
  };
  AxisGroup& longest = *llvm::max_element(
      schedule.groups, [&](const AxisGroup& a, const AxisGroup& b) { return steps(a) < steps(b); });
  longest.looped = steps(longest) > 1;
}

bool surveysAlong(const AxisGroup& rows, const RuntimeInfo& runtime) {
  return llvm::any_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return reduction.surveys && rows.isInside(reduction.along);
  });
}

/// Gives each step a batch of rows, if the reduction across them is a variance or a softmax, whose
/// states are costly to merge. So does a sliding window, which is in L1 already, and so would spend
/// most of its time on loading and storing its states.
void addBatch(Schedule& schedule, const RuntimeInfo& runtime) {
  AxisGroup* rows = schedule.looped();
  if (rows == nullptr || rows == &schedule.groups[0]) return;
  if (!surveysAlong(*rows, runtime) && !hasOverlappingWindows(runtime, rows->axes[0])) return;
  AxisGroup& first = schedule.groups[0];
  if ((first.axisSet() & ~runtime.reduced) != 0) {
    tileGroup(first, runtime, 2 * cpu_tile_points / batch_rows);
    tileGroup(*rows, runtime, batch_rows);
  } else {
    tileGroup(*rows, runtime, cpu_tile_points / tilePoints(schedule));
  }
}

/// Makes a split reduction or scan, if there would otherwise be few blocks.
void shareLoop(Schedule& schedule, const RuntimeInfo& runtime) {
  AxisGroup* rows = schedule.looped();
  const int64_t blocks = schedule.blocks(runtime);
  if (rows == nullptr || blocks >= 4 * few_blocks) return;
  int64_t least_steps = ceilDiv(least_shared_points, tilePoints(schedule));
  if (rows != &schedule.groups[0])
    least_steps = std::max(least_steps, least_shared_rows / rows->tile());
  rows->splits =
      std::clamp<int64_t>(schedule.steps(runtime) / least_steps, 1, wanted_blocks / blocks);
}

bool leavesCoresIdle(const Schedule& schedule, const RuntimeInfo& runtime) {
  const int64_t blocks = schedule.blocks(runtime);
  return blocks < few_blocks && runtime.points(runtime.order) / blocks > 2 * least_shared_points;
}

/// Whether a block that took one row would use little of each cache line, as in a channels-last
/// group norm, with too much memory for a cache to bring the rest to the other blocks.
bool hasInterleavedCpuRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const AxisList& order = runtime.order;
  return order.size() > 2 && runtime.isReduced(order[0]) && !runtime.isReduced(order[1]) &&
         runtime.extents[order[0]] < least_run_points / 4 && runtime.rowAxes().size() > 1 &&
         runtime.bytes > device.l2_bytes;
}

/// Several short rows in a tile share their weights, and hide the wait for each other's results.
void addRowsToTile(Schedule& schedule, const RuntimeInfo& runtime) {
  const auto others = llvm::drop_begin(schedule.groups);
  AxisGroup* rows = llvm::find_if(
      others, [&](const AxisGroup& group) { return !group.isInside(runtime.reduced); });
  if (rows == others.end()) return;
  const int64_t room = cpu_tile_points / tilePoints(schedule);
  tileGroup(*rows, runtime, static_cast<int64_t>(std::bit_floor<uint64_t>(room)));
}

/// A tile's surveyed elements wait in L1 for their second pass, so wide or many ones make it
/// smaller.
int64_t streamedTilePoints(const RuntimeInfo& runtime) {
  constexpr int f32_survey_state_bytes = 12;
  int state_bytes = 0;
  for (const ReductionInfo& reduction : runtime.reductions)
    state_bytes += reduction.surveys ? reduction.state_bytes : 0;
  const int share = std::max(state_bytes / f32_survey_state_bytes, 1);
  return cpu_tile_points / powerOfTwoFor(share, 8);
}

/// Each block goes through its part of the operands once, in the order of memory.
Schedule streamCpuRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startCpuSchedule(runtime, device);
  const Dependencies reduced = reducedByAny(runtime);
  tileGroup(schedule.groups[0], runtime, streamedTilePoints(runtime));
  growTile(schedule, runtime, reduced, streamedTilePoints(runtime));
  // Beside a reduction along the rows, one across them would leave as many results as elements.
  const Dependencies across = reduced & ~runtime.reduced;
  chooseLoop(schedule, runtime, reducesColumns(runtime) ? across : reduced);
  addBatch(schedule, runtime);
  shareLoop(schedule, runtime);
  return schedule;
}

/// Whether the kernel reduces rows of a table that loaded indices pick, as a bag of embeddings
/// does.
bool gathersRows(const RuntimeInfo& runtime) {
  if (runtime.order.empty()) return false;
  const int inner = runtime.order[0];
  return reducedByAny(runtime) == runtime.reduced && !runtime.isReduced(inner) &&
         llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
           return access.indirect && runtime.isLarge(access) && access.inner_axis == inner &&
                  (access.irregular & runtime.reduced) != 0;
         });
}

/// Each step of the loop takes one gathered row, so that it can prefetch a later one.
Schedule cpuGatheredRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const AxisGroup rows{.axes = runtime.rowAxes(), .looped = true};
  AxisGroup columns{.axes = {runtime.order[0]}};
  columns.vector = cpuVector(runtime, device, columns.axes);
  tileGroup(columns, runtime, cpu_tile_points);
  const AxisGroup rest{.axes = runtime.axesIn(~runtime.reduced & ~columns.axisSet())};
  Schedule schedule{.groups = {columns, rows, rest}, .in_stretches = true};
  shareLoop(schedule, runtime);
  return schedule;
}

/// Each lane has a row of its own, whose operands and states stay in registers. Nothing if no axis
/// has enough rows.
std::optional<Schedule> reduceCpuPairs(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const auto is_beside = [&](int axis) {
    return runtime.extents[axis] >= 16 &&
           llvm::none_of(runtime.accesses, [&](const AccessInfo& access) {
             return (access.axes & runtime.reduced) != 0 && (access.axes & bit(axis)) != 0;
           });
  };
  const AxisList parallel = runtime.axesIn(~runtime.reduced);
  const int* axis = llvm::find_if(parallel, is_beside);
  if (axis == parallel.end()) return std::nullopt;
  AxisGroup lanes{.axes = {*axis}};
  lanes.vector = cpuVector(runtime, device, lanes.axes);
  AxisGroup row{.axes = runtime.rowAxes(), .looped = true};
  tileGroup(row, runtime, least_run_points);
  const AxisGroup rest{.axes = runtime.axesIn(~runtime.reduced & ~bit(*axis))};
  Schedule schedule{.groups = {lanes, row, rest}, .in_stretches = true};
  shareLoop(schedule, runtime);
  return schedule;
}

/// For a table of distances, in which both operands vary along the row. Each lane has a row of one
/// operand. A block transposes those rows into an array once, and then loops over the other
/// operand's rows. Nothing if the kernel is no such table, or if that array would not fit L2.
std::optional<Schedule> reduceCpuTable(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const AxisList parallel = runtime.axesIn(~runtime.reduced);
  if (parallel.size() < 2 || parallel[0] != runtime.order[0] ||
      reducedByAny(runtime) != runtime.reduced)
    return std::nullopt;
  AxisGroup lanes{.axes = {parallel[0]}};
  lanes.vector = cpuVector(runtime, device, lanes.axes);
  AxisGroup row{.axes = runtime.rowAxes()};
  AxisGroup others{.axes = {parallel[1]}, .looped = true};
  const Dependencies both = lanes.axisSet() | others.axisSet();

  const bool is_table = llvm::none_of(runtime.accesses, [&](const AccessInfo& access) {
    return (access.axes & runtime.reduced) != 0 && (access.axes & both) == both;
  });
  const bool transposes = llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return (access.axes & runtime.reduced) != 0 && std::abs(access.strides[parallel[0]]) > 1;
  });
  const int64_t columns = runtime.points(lanes.axes);
  const int64_t rows = runtime.points(others.axes);
  const int64_t room = device.l2_bytes / 2 / static_cast<int64_t>(sizeof(double)) / lanes.vector;
  if (!is_table || !transposes || std::min(columns, rows) < least_table_side ||
      runtime.points(row.axes) > room)
    return std::nullopt;

  tileGroup(row, runtime, room);
  const int64_t share = rows * ceilDiv(columns, int64_t{lanes.vector}) / wanted_blocks;
  others.splits = ceilDiv(rows, std::max(share, rows_sharing_a_transpose));
  const AxisGroup rest{.axes = runtime.axesIn(~runtime.reduced & ~both)};
  return Schedule{.groups = {lanes, row, others, rest}, .in_stretches = true};
}

/// For reductions whose results are only stored.
Schedule reduceCpuRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (reducesAllPairs(runtime)) {
    if (std::optional<Schedule> pairs = reduceCpuPairs(runtime, device)) return *pairs;
  }
  if (std::optional<Schedule> table = reduceCpuTable(runtime, device)) return *table;
  return gathersRows(runtime) ? cpuGatheredRows(runtime, device) : streamCpuRows(runtime, device);
}

/// For rows that are needed again after a reduction. Nothing if they fit no tile, even with a loop.
std::optional<Schedule> holdCpuRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startCpuSchedule(runtime, device);
  AxisGroup& first = schedule.groups[0];
  const int64_t room = device.l2_bytes / 2 / std::max(runtime.unpacked_bytes, 4);
  const int64_t row = runtime.points(runtime.rowAxes());
  const Dependencies across = reducedByAny(runtime) & ~runtime.reduced;
  if (first.isInside(runtime.reduced)) {
    // A long row is better read again, since in its own dtype it takes less of L2 than as f32.
    const bool is_kept_whole = row <= (across != 0 ? room : room / 4);
    tileGroup(first, runtime, is_kept_whole ? room : cpu_tile_points);
    growTile(schedule, runtime, runtime.reduced, is_kept_whole ? room : cpu_tile_points);
  } else {
    tileGroup(first, runtime, std::clamp(room / row, least_run_points, cpu_tile_points));
    growTile(schedule, runtime, runtime.reduced, room);
  }
  const bool is_held = llvm::all_of(schedule.groups, [&](const AxisGroup& group) {
    return !group.isInside(runtime.reduced) || isWhole(group, runtime);
  });
  if (is_held) {
    if (across == 0) addRowsToTile(schedule, runtime);
    chooseLoop(schedule, runtime, across);
    shareLoop(schedule, runtime);
    return schedule;
  }
  if (reducesColumns(runtime)) return std::nullopt;
  chooseLoop(schedule, runtime, runtime.reduced);
  // What the loop does not cover of the row must lie in the tile.
  for (AxisGroup& group : schedule.groups) {
    if (!group.isInside(runtime.reduced) || group.looped || isWhole(group, runtime)) continue;
    if (tilePoints(schedule) / group.tile() * runtime.points(group.axes) > room)
      return std::nullopt;
    tileGroup(group, runtime, room);
  }
  addBatch(schedule, runtime);
  return schedule;
}

}  // namespace

Schedule cpuWholeRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  AxisGroup row{.axes = runtime.rowAxes(), .looped = true};
  AxisGroup others{.axes = runtime.axesIn(~runtime.reduced)};
  const bool across = runtime.points(others.axes) > 1 && !hasInnerRows(runtime);
  Schedule schedule{.groups = {across ? others : row, across ? row : others}, .in_stretches = true};
  schedule.groups[0].vector = cpuVector(runtime, device, schedule.groups[0].axes);
  tileGroup(schedule.groups[0], runtime, across ? 2 * least_run_points : cpu_tile_points);
  return schedule;
}

OrRefusal<Schedule> cpuRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.reusesReduction() && !runtime.hasScan() && hasInterleavedCpuRows(runtime, device))
    return Refusal{RefusalKind::TooFewBlocks, "its rows are interleaved in memory, in short runs"};
  const bool may_share = llvm::all_of(runtime.reductions, std::mem_fn(&ReductionInfo::trailing));
  std::optional<Schedule> schedule;
  if (runtime.hasScan()) {
    schedule = startCpuSchedule(runtime, device);
    tileGroup(schedule->groups[0], runtime, cpu_tile_points / 4);
    AxisGroup* row = llvm::find_if(
        schedule->groups, [&](const AxisGroup& group) { return group.isInside(runtime.reduced); });
    (row != schedule->groups.end() ? *row : schedule->groups.emplace_back()).looped = true;
    if (may_share && !runtime.hasSequentialScan() && leavesCoresIdle(*schedule, runtime))
      shareLoop(*schedule, runtime);
  } else if (may_share) {
    schedule = reduceCpuRows(runtime, device);
  } else {
    schedule = holdCpuRows(runtime, device);
  }
  if (!schedule) return Refusal{RefusalKind::DeviceLimit, "its rows do not fit the caches"};
  // A kernel that also reduces across its rows already has as many blocks as its partial results
  // allow.
  const bool could_gain = !may_share && !reducesColumns(runtime);
  if (could_gain && leavesCoresIdle(*schedule, runtime)) return tooFewBlocks(*schedule, runtime);
  return *schedule;
}

}  // namespace fusewright
