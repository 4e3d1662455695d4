#include "schedule/register_tiles.h"

#include "schedule/registers.h"

namespace fusewright {
namespace {

// Less shared work than this costs no more than a loop's own instructions.
constexpr int min_shared_cost = 8;
// The shared work is then a small part of each point's.
constexpr int points_sharing_work = 16;
// Each element of an operand of an all-pairs kernel is used at least this often.
constexpr int min_pair_uses = 16;
// It leaves an SM 20 warps, which suffice where each has many independent instructions.
constexpr int pair_registers = 96;

/// The lanes of a gather load one by one. With few of them, a warp's loads stay close together.
void narrowForGathers(AxisGroup& columns, const RuntimeInfo& runtime) {
  for (const AccessInfo& access : runtime.accesses) {
    if (access.indirect && (access.irregular & bit(columns.axes[0])) != 0)
      columns.vector = std::min(columns.vector, std::max(1, 4 / access.element_bytes));
  }
}

/// A group for each of up to two parallel axes along which a row's work repeats, and last one for
/// the other parallel axes.
llvm::SmallVector<AxisGroup, 3> groupRowsOfPairs(const RuntimeInfo& runtime) {
  llvm::SmallVector<AxisGroup, 3> groups;
  AxisGroup rest;
  for (const int axis : runtime.axesIn(~runtime.reduced)) {
    const bool shares = groups.size() < 2 && runtime.costOfWork(runtime.reduced, bit(axis)) > 0;
    (shares ? groups.emplace_back() : rest).axes.push_back(axis);
  }
  groups.push_back(rest);
  return groups;
}

}  // namespace

bool isBoundByInstructions(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const double computing = runtime.instructions / (device.instructions_per_sm_ns * device.sm_count);
  // The count leaves out the addresses and the masks.
  return computing > 0.75 * static_cast<double>(runtime.bytes) / device.dram_bytes_per_ns;
}

std::optional<int> findSharingAxis(const RuntimeInfo& runtime, Dependencies varying,
                                   Dependencies candidates) {
  std::optional<int> best;
  int best_cost = std::max(min_shared_cost, runtime.costOfWork(varying) / 5) - 1;
  for (const int axis : runtime.axesIn(candidates)) {
    // Along a very short axis, less of the work is saved.
    const int64_t points = std::min<int64_t>(runtime.extents[axis], points_sharing_work);
    const int shared = runtime.costOfWork(varying, bit(axis));
    const auto saved = static_cast<int>(shared - shared / points);
    if (saved <= best_cost) continue;
    best = axis;
    best_cost = saved;
  }
  return best;
}

std::optional<Schedule> hoistColumns(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.order.size() < 2 || !isBoundByInstructions(runtime, device)) return std::nullopt;
  const Dependencies inner = bit(runtime.order[0]);
  const std::optional<int> axis = findSharingAxis(runtime, ~Dependencies{0}, ~inner);
  if (!axis) return std::nullopt;

  Schedule schedule = startSchedule(runtime, runtime.axesIn(~bit(*axis)), /*may_skew=*/false);
  AxisGroup& columns = schedule.groups[0];
  if (llvm::none_of(runtime.accesses, [](const AccessInfo& access) { return access.unit > 1; }))
    narrowForGathers(columns, runtime);
  columns.threads = powerOfTwoFor(vectorsOf(schedule, columns, runtime), small_block);
  AxisGroup rows{.axes = {*axis}, .threads = small_block / columns.threads};

  // Small work is better spread over all SMs.
  const int64_t length = ceilDiv(runtime.extents[*axis], int64_t{rows.threads});
  const int64_t blocks = schedule.blocks(runtime) * length;
  const int64_t most = std::min<int64_t>(points_sharing_work, blocks / 8 / device.sm_count);
  if (most < 2) return std::nullopt;
  const int64_t share = ceilDiv(length, ceilDiv(length, most));
  // Each step has about this many loads in flight, or makes that many elements.
  constexpr int loads_per_step = 16;
  const auto loads = llvm::count_if(runtime.accesses, [&](const AccessInfo& access) {
    return (access.axes & inner) != 0 && (access.axes & bit(*axis)) != 0;
  });
  const int64_t wanted = loads_per_step / std::max<int64_t>(loads * columns.vector / 2, 1);
  const int64_t steps = ceilDiv(share, int64_t{powerOfTwoFor(wanted, loads_per_step)});
  rows.unroll = static_cast<int>(ceilDiv(share, steps));
  rows.looped = steps > 1;
  rows.fixed_steps = rows.looped ? static_cast<int>(steps) : 0;
  schedule.groups.push_back(rows);
  schedule.in_stretches = true;
  return schedule;
}

bool reducesAllPairs(const RuntimeInfo& runtime) {
  const auto is_reused = [&](const AccessInfo& access) {
    const bool stores_pairs = access.is_store && (access.axes & runtime.reduced) != 0;
    return !stores_pairs && runtime.points(runtime.axesIn(~access.axes)) >= min_pair_uses;
  };
  const auto runs_along_row = [&](const ReductionInfo& reduction) {
    return reduction.along == runtime.reduced;
  };
  return llvm::all_of(runtime.accesses, is_reused) &&
         llvm::all_of(runtime.reductions, runs_along_row) &&
         runtime.points(runtime.axesIn(~runtime.reduced)) >= min_pair_uses;
}

Schedule tileAllPairs(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startSchedule(runtime, runtime.rowAxes(), /*may_skew=*/false);
  schedule.groups[0].looped = true;
  llvm::append_range(schedule.groups, groupRowsOfPairs(runtime));
  AxisGroup& row = schedule.groups[0];
  const auto sharing = llvm::drop_end(llvm::drop_begin(schedule.groups));
  const auto tiles = [&] {
    int64_t count = 1;
    for (const AxisGroup& group : llvm::drop_begin(schedule.groups))
      count *= ceilDiv(runtime.points(group.axes), int64_t{group.unroll});
    return count;
  };

  // Each of a row's threads should take several steps, since they must merge their states.
  const int most_threads = powerOfTwoFor(vectorsOf(schedule, row, runtime) / 16, small_block);
  const int64_t wanted_threads = int64_t{device.sm_count} * saturating_sm_threads;
  int rows_in_thread = 1;
  for (int round = 0; round < 3; ++round) {
    for (AxisGroup& group : sharing) {
      group.unroll *= 2;
      const bool fits = group.unroll <= runtime.points(group.axes) &&
                        tiles() * most_threads >= wanted_threads / 3 &&
                        estimateRegisters(schedule, runtime) <= pair_registers;
      fits ? rows_in_thread *= 2 : group.unroll /= 2;
    }
  }

  // Threads that have different rows should read the same address, or whole sectors.
  const Dependencies beside = schedule.groups[1].axisSet();
  const bool loads_differ = llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return (access.axes & runtime.reduced) != 0 && (access.axes & beside) != 0;
  });
  const int64_t threads = std::max<int64_t>(wanted_threads / tiles(), loads_differ ? 4 : 1);
  row.threads = powerOfTwoFor(threads, most_threads);
  int free_threads = small_block / row.threads;
  for (AxisGroup& group : llvm::drop_begin(schedule.groups)) {
    const int64_t useful = ceilDiv(runtime.points(group.axes), int64_t{group.unroll});
    const bool is_last = &group == &schedule.groups.back();
    group.threads = is_last ? free_threads : powerOfTwoFor(useful, free_threads);
    free_threads /= group.threads;
  }

  // A step should outweigh the loop's own instructions. A survey also wants a batch of elements.
  constexpr int step_cost = 256;
  const bool surveys = llvm::any_of(runtime.reductions, std::mem_fn(&ReductionInfo::surveys));
  const int pair_cost = runtime.costOfWork(runtime.reduced);
  const int elements = surveys ? 8 : step_cost / (pair_cost * rows_in_thread);
  const int64_t vectors = ceilDiv(vectorsOf(schedule, row, runtime), int64_t{row.threads});
  row.unroll = powerOfTwoFor(std::min<int64_t>(elements / row.vector, vectors), 8);
  return schedule;
}

}  // namespace fusewright
