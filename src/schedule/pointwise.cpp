// Schedules kernels with no reduction. The axes are flattened into one, except where vectors would
// then straddle rows of odd length, or where several rows can share operands that vary only with
// the column.
#include "schedule/cpu_tiles.h"
#include "schedule/narrow_pieces.h"
#include "schedule/register_tiles.h"
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {
namespace {

// L1 delivers about ten times what DRAM does, so operands that every row shares cost time once
// they are several times as large as the row.
constexpr int heavy_column_bytes = 8;
constexpr int rows_sharing_columns = 4;

// A loaded vector takes four registers, or eight as a cover, of the 255 that a thread can have.
constexpr int max_vectors_held = 32;

/// The *columns*: the innermost axes that broadcast operands vary with, so that a thread can load
/// those once for several rows. Empty unless they have enough bytes to matter.
AxisList findSharedColumns(const RuntimeInfo& runtime) {
  Dependencies axes = 0;
  int bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (runtime.isLarge(access) || runtime.order.empty() ||
        (access.axes & bit(runtime.order[0])) == 0)
      continue;
    axes |= access.axes;
    bytes += access.element_bytes;
  }
  const int* end = llvm::find_if(runtime.order, [&](int axis) { return (axes & bit(axis)) == 0; });
  const AxisList columns(runtime.order.begin(), end);
  for (const AccessInfo& access : runtime.accesses) {
    // An operand that is constant along a short, odd innermost axis is still loaded for each lane.
    const bool by_lane = !columns.empty() && (access.axes & bit(columns[0])) == 0 &&
                         runtime.extents[columns[0]] % 8 != 0;
    if (by_lane && columns.size() > 1 && (access.axes & bit(columns[1])) != 0)
      bytes += access.element_bytes;
  }
  return bytes >= heavy_column_bytes && end != runtime.order.end() ? columns : AxisList();
}

/// A schedule with vectors and threads along `columns`, and the other axes as rows. Nothing if the
/// columns are too few.
std::optional<Schedule> rowByRow(const RuntimeInfo& runtime, const AxisList& columns) {
  Schedule schedule = startSchedule(runtime, columns, true);
  AxisGroup& row = schedule.groups[0];
  const int64_t vectors = vectorsOf(schedule, row, runtime);
  if (vectors < 8) return std::nullopt;
  // At least 7 of 8 threads must have a vector.
  row.threads = small_block;
  const auto idle_threads = [&] { return ceilDiv(vectors, row.threads) * row.threads - vectors; };
  while (row.threads > 8 && idle_threads() * 8 > vectors) row.threads /= 2;
  const int rows = small_block / row.threads;
  schedule.groups.push_back(
      {.axes = {runtime.order.begin() + columns.size(), runtime.order.end()}, .threads = rows});
  return schedule;
}

/// Gives each thread several rows that have the same broadcast operands. The axes along which those
/// repeat go last. A reduction that made them went along these axes last too, and so has left their
/// end in L2.
void shareColumns(Schedule& schedule, const RuntimeInfo& runtime) {
  AxisGroup rows = schedule.groups.pop_back_val();
  AxisGroup others;
  for (const int axis : std::exchange(rows.axes, {})) {
    const bool varies = llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
      return !runtime.isLarge(access) && (access.axes & bit(axis)) != 0;
    });
    AxisGroup& group = varies && !rows.axes.empty() ? others : rows;
    group.axes.push_back(axis);
  }
  rows.unroll = rows_sharing_columns;
  if (runtime.points(rows.axes) < int64_t{8} * rows.tile())
    rows.axes.append(std::exchange(others.axes, {}));
  schedule.groups.append({others, rows});
}

/// Whether there is an axis, and no packed store that needs whole vectors along it.
bool mayGoByElement(const RuntimeInfo& runtime) {
  const auto is_packed = [](const AccessInfo& access) { return access.unit > 1; };
  return !runtime.order.empty() && llvm::none_of(runtime.accesses, is_packed);
}

/// Whether so many loads are misaligned, as in a cat of many odd pieces, that their covers would
/// run out of registers. Single elements take far fewer.
bool hasTooManyCovers(const RuntimeInfo& runtime) {
  const auto is_misaligned = [&](const AccessInfo& access) {
    return access.inner_axis == runtime.order[0] && access.fields == 1 &&
           runtime.vectorWidth(access, {runtime.order[0]}) * access.element_bytes < 8;
  };
  return mayGoByElement(runtime) &&
         4 * llvm::count_if(runtime.accesses, is_misaligned) > max_vectors_held;
}

bool hasAtomics(const RuntimeInfo& runtime) {
  return llvm::any_of(runtime.accesses, std::mem_fn(&AccessInfo::accumulates));
}

/// Whether many loads go lane by lane, as those of a binary search do. Neighbouring elements then
/// read the same cache lines, and should lie in one instruction of a warp.
bool isBoundByGathers(const RuntimeInfo& runtime) {
  constexpr int many_gathers = 8;
  const auto goes_by_lane = [&](const AccessInfo& access) {
    return access.indirect && (access.irregular & bit(runtime.order[0])) != 0;
  };
  return mayGoByElement(runtime) && llvm::count_if(runtime.accesses, goes_by_lane) >= many_gathers;
}

Schedule chooseGroups(const RuntimeInfo& runtime) {
  // An atomic takes one element, so neighbouring threads should have neighbouring ones.
  if (hasTooManyCovers(runtime) || hasAtomics(runtime) || isBoundByGathers(runtime))
    return {.groups = {{.axes = runtime.order, .threads = small_block}}};
  if (const AxisList columns = findSharedColumns(runtime); !columns.empty()) {
    if (std::optional<Schedule> schedule = rowByRow(runtime, columns)) {
      shareColumns(*schedule, runtime);
      return *schedule;
    }
  }
  if (runtime.order.size() > 1) {
    const std::optional<Schedule> schedule = rowByRow(runtime, {runtime.order[0]});
    if (schedule && runtime.extents[runtime.order[0]] % schedule->groups[0].vector != 0)
      return *schedule;
  }
  Schedule flat = startSchedule(runtime, runtime.order, runtime.order.size() == 1);
  flat.groups[0].threads = small_block;
  return flat;
}

}  // namespace

OrRefusal<Schedule> schedulePointwise(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (runtime.hasReduction())
    return Refusal{RefusalKind::HasReduction, "the segment has a reduction"};
  if (device.isCpu()) return cpuPointwise(runtime, device);

  if (std::optional<Schedule> pieces = copyNarrowPieces(runtime, device)) return *pieces;

  // Rows that share only a few plain loads need no loop.
  const bool shares_columns = !findSharedColumns(runtime).empty() &&
                              llvm::none_of(runtime.accesses, [](const AccessInfo& access) {
                                return access.indirect || access.fields > 1;
                              });
  if (std::optional<Schedule> looping =
          shares_columns || hasAtomics(runtime) ? std::nullopt : hoistColumns(runtime, device))
    return *looping;

  Schedule schedule = chooseGroups(runtime);
  // A thread spends about half its life computing and storing, with no load in flight.
  int& unroll = schedule.groups.back().unroll;
  unroll = std::max(unroll, vectorsInFlight(runtime, device, schedule.groups[0].vector,
                                            device.threads_per_sm / 2));
  while (unroll > 1 && std::ssize(runtime.accesses) * unroll > max_vectors_held) unroll /= 2;
  // Small work is better spread over all SMs.
  while (unroll > 1 && schedule.blocks(runtime) < int64_t{4} * device.sm_count) unroll /= 2;
  return schedule;
}

}  // namespace fusewright
