// Batch invariance: the order of a reduction or a scan follows from the length of its row alone. It
// does not depend on the number of rows, on their layout or alignment, or on what else is in the
// kernel. Those only decide how the chains of fixed_order.h are placed on the chip.
#include "schedule/cpu_tiles.h"
#include "schedule/fixed_order.h"
#include "schedule/registers.h"
#include "schedule/registry.h"
#include "schedule/row_placer.h"

namespace fusewright {
namespace {

// A loop along a row has this many runs in flight for each thread.
constexpr int64_t max_streamed_runs = 4;

/// A larger block would be alone on its SM.
int largeBlock(const DeviceInfo& device) {
  return std::min(4 * small_block, device.max_threads_per_block);
}

/// The row's axes, innermost first, in row-major order.
AxisList orderedRowAxes(const RuntimeInfo& runtime) {
  AxisList axes = runtime.rowAxes();
  llvm::sort(axes, std::greater<>());
  return axes;
}

Refusal otherDirection() {
  return {RefusalKind::DifferentReductionAxes, "a batch-invariant kernel sums in one direction"};
}

Refusal tooLongToHold(const RuntimeInfo& runtime) {
  return {RefusalKind::TooFewBlocks,
          fmt::format("in a fixed order, rows of {} elements need more blocks than a cluster has",
                      runtime.points(runtime.rowAxes()))};
}

bool allRunAlongRow(const RuntimeInfo& runtime) {
  return llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return reduction.along == runtime.reduced;
  });
}

/// The unroll that takes a chain in the fewest steps of at most `limit` runs, with the least waste.
int evenUnroll(const FixedOrder& order, int64_t limit) {
  return static_cast<int>(ceilDiv(order.depth, ceilDiv(order.depth, limit)));
}

/// Gives the row as many blocks as its chains need. They are a cluster if the kernel needs the
/// result, or if it is so small that another launch would matter.
void spreadOverBlocks(AxisGroup& row, int blocks, const RuntimeInfo& runtime,
                      const DeviceInfo& device) {
  const bool wants_cluster = runtime.reusesReduction() || runtime.bytes < device.l2_bytes / 2;
  const bool is_cluster =
      wants_cluster && blocks <= std::min(portable_cluster_size, device.max_cluster);
  row.cluster = is_cluster ? blocks : 1;
  row.splits = is_cluster ? 1 : blocks;
}

/// Starts a schedule in which neighbouring threads have neighbouring chains. Its last group is the
/// looped one. A maximum over short parts of the row, as for block quantization, has a group of its
/// own before that. There is no schedule if such a part is not a few whole runs.
std::optional<Schedule> startAlongRows(const FixedOrder& order, const RuntimeInfo& runtime) {
  AxisList axes = orderedRowAxes(runtime);
  Schedule schedule{.in_fixed_order = true, .loads_early = true};
  if (const auto groups = rowGroups(runtime); groups.size() > 1) {
    const AxisList inner(axes.begin(), axes.begin() + std::ssize(groups[0]));
    const int64_t runs = runtime.points(inner) / order.run;
    const int threads = powerOfTwoFor(runs, std::min(order.chains, warp_size));
    if (groups.size() > 2 || inner != groups[0] || runtime.hasScan() ||
        runtime.points(inner) != int64_t{threads} * order.run)
      return std::nullopt;
    schedule.groups.push_back({.axes = inner, .threads = threads});
    axes.erase(axes.begin(), axes.begin() + std::ssize(inner));
  }
  schedule.groups.push_back({.axes = axes, .looped = true});
  schedule.groups[0].vector = order.run;
  return schedule;
}

/// Gives a block `threads` of the row's chains.
void setRowThreads(Schedule& schedule, int threads) {
  AxisGroup& row = schedule.groups.back();
  row.threads = 1;
  row.threads = threads / schedule.threads();
}

/// For a kernel that needs its row again: keeps the row in registers, or else in shared memory, or
/// else reads it again. Returns false if no cluster has a thread for each chain.
bool holdChains(Schedule& schedule, const FixedOrder& order, const RuntimeInfo& runtime,
                const DeviceInfo& device) {
  // With few rows latency counts, so each takes as many SMs as it can.
  const int64_t rows = runtime.points(runtime.axesIn(~runtime.reduced));
  const int largest_cluster = std::max(portable_cluster_size, device.max_cluster);
  const bool has_few_rows = rows * largest_cluster <= device.sm_count;
  const int wanted_blocks = has_few_rows ? largest_cluster : portable_cluster_size;
  // Small blocks are best, since an SM then has others to run while one waits for its cluster.
  const int small_threads = std::max(small_block, order.chains / wanted_blocks);
  const int threads =
      order.chains <= 2 * small_block ? order.chains : std::min(small_threads, largeBlock(device));
  const int blocks = order.chains / threads;
  const bool needs_one_block = blocks > device.max_cluster;
  if (needs_one_block && order.chains > device.max_threads_per_block) return false;

  AxisGroup& row = schedule.groups.back();
  setRowThreads(schedule, needs_one_block ? order.chains : threads);
  row.cluster = needs_one_block ? 1 : blocks;
  row.unroll = static_cast<int>(order.depth);
  const RowPlacer placer(schedule, runtime, device);
  schedule.packs = placer.shouldPack();
  schedule.loads_early = !schedule.packs;
  // With only one block on an SM, loads and stores would not overlap.
  if (placer.residentBlocks(schedule.packs) >= 2 || order.depth == 1) return true;

  row.unroll = evenUnroll(order, ceilDiv(order.depth, int64_t{2}));
  schedule.packs = schedule.loads_early = true;
  const int64_t block_bytes =
      sharedBytes(schedule, runtime) + waitingSharedBytes(schedule, runtime);
  schedule.packs = 2 * block_bytes < device.maxSharedBytes();
  return true;
}

/// A skew would move elements between chains. So a misaligned store goes through shared memory,
/// from where neighbouring threads store neighbouring elements.
void stageMisalignedStores(Schedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  const AxisGroup& row = schedule.groups[0];
  for (const AccessInfo& store : runtime.accesses) {
    if (!store.is_store || !canStage(store, runtime, row.axisSet())) continue;
    const bool is_dense = store.strides[row.axes[0]] == 1;
    const int width = runtime.vectorWidth(store, row.axes);
    if (!is_dense || width * 4 > std::min(row.vector, max_access_bytes / store.element_bytes))
      continue;
    schedule.staged.push_back(store.operation);
    if (whyInvalid(schedule, runtime, device)) schedule.staged.pop_back();
  }
}

OrRefusal<Schedule> chainsAlongRows(const FixedOrder& order, const RuntimeInfo& runtime,
                                    const DeviceInfo& device) {
  std::optional<Schedule> started = startAlongRows(order, runtime);
  if (!started) return otherDirection();
  Schedule& schedule = *started;
  schedule.index_bits = runtime.index_bits;
  schedule.groups.back().unroll = evenUnroll(order, max_streamed_runs);
  if (runtime.hasScan()) {
    // The order of a scan depends on the threads of its row, which all lie in one block.
    const int threads = std::min(order.chains, largeBlock(device));
    if (runtime.hasReduction() && threads < order.chains) return tooLongToHold(runtime);
    setRowThreads(schedule, threads);
    schedule.in_stretches = true;
  } else if (runtime.reusesReduction()) {
    if (!holdChains(schedule, order, runtime, device)) return tooLongToHold(runtime);
  } else {
    const int threads = std::min(order.chains, 2 * small_block);
    setRowThreads(schedule, threads);
    spreadOverBlocks(schedule.groups.back(), order.chains / threads, runtime, device);
  }

  addRows(schedule, runtime, small_block);
  // One run for each thread leaves too few loads in flight, so a thread takes two rows.
  AxisGroup& rows = schedule.groups.back();
  const int64_t chip_threads = int64_t{device.sm_count} * device.threads_per_sm;
  if (order.depth == 1 && runtime.points(rows.axes) >= chip_threads) rows.unroll = 2;
  stageMisalignedStores(schedule, runtime, device);
  return schedule;
}

/// A block in which neighbouring threads take neighbouring vectors of rows. It has `least_chains`
/// or more of each row's chains, and a thread loads one run at each step.
Schedule blockAcrossRows(int vector, int least_chains, const FixedOrder& order,
                         const RuntimeInfo& runtime, const DeviceInfo& device) {
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced), .vector = vector};
  AxisGroup row{
      .axes = orderedRowAxes(runtime), .unroll = order.run, .looped = true, .run = order.run};
  const int useful_threads =
      powerOfTwoFor(ceilDiv(runtime.points(rows.axes), int64_t{vector}), 2 * small_block);
  // DRAM reaches full speed with 128 contiguous bytes, which are 64 elements of a 16-bit type.
  const int line_threads = std::min(std::clamp(64 / vector, 8, warp_size), useful_threads);
  row.threads = std::clamp(2 * small_block / line_threads, least_chains, order.chains);
  const int wanted_threads = std::max(line_threads, 2 * small_block / row.threads);
  rows.threads = std::min({wanted_threads, useful_threads, largeBlock(device) / row.threads});
  // A block has at least one warp.
  rows.threads = std::max({rows.threads, warp_size / row.threads, 1});
  return {.groups = {rows, row}, .in_fixed_order = true};
}

/// Whether an SM has room for this many threads of the schedule.
bool fitsSm(const Schedule& schedule, int threads, const RuntimeInfo& runtime,
            const DeviceInfo& device) {
  return estimateRegisters(schedule, runtime) <= registerBudget(threads, device) &&
         sharedBytes(schedule, runtime) <= device.shared_bytes_per_block;
}

int widestVectorAcrossRows(const RuntimeInfo& runtime) {
  const AxisList axes = runtime.axesIn(~runtime.reduced);
  return startSchedule(runtime, axes, /*may_skew=*/false).groups[0].vector;
}

/// For a kernel that reads each row once. Each lane of a vector has its own states, so the vector
/// is the widest that leaves an SM registers for enough threads.
Schedule streamAcrossRows(const FixedOrder& order, const RuntimeInfo& runtime,
                          const DeviceInfo& device) {
  const int least_chains = std::max(1, order.chains / max_merged_blocks);
  for (int vector = widestVectorAcrossRows(runtime);; vector /= 2) {
    Schedule schedule = blockAcrossRows(vector, least_chains, order, runtime, device);
    AxisGroup& row = schedule.groups[1];
    spreadOverBlocks(row, order.chains / row.threads, runtime, device);
    const int threads = std::max(3 * saturating_sm_threads / 4, schedule.threads());
    if (vector > 1 && !fitsSm(schedule, threads, runtime, device)) continue;
    // Narrow vectors need more loads in flight. A step past the end of the chains would need masks.
    for (int runs = max_vectors_in_flight / vector; runs > 1; --runs) {
      row.unroll = runs * order.run;
      if (order.depth % runs == 0 && fitsSm(schedule, threads, runtime, device)) return schedule;
    }
    row.unroll = order.run;
    return schedule;
  }
}

/// For a kernel that needs its row again. Each thread keeps its whole chain in registers.
OrRefusal<Schedule> holdAcrossRows(const FixedOrder& order, const RuntimeInfo& runtime,
                                   const DeviceInfo& device) {
  const int max_blocks = std::min(portable_cluster_size, device.max_cluster);
  const int least_chains = std::max(1, order.chains / max_blocks);
  // More chains would leave a block too few threads across the rows to use whole sectors.
  if (least_chains > 2 * warp_size) return tooLongToHold(runtime);
  for (int vector = widestVectorAcrossRows(runtime); vector >= 1; vector /= 2) {
    Schedule schedule = blockAcrossRows(vector, least_chains, order, runtime, device);
    AxisGroup& row = schedule.groups[1];
    row.cluster = order.chains / row.threads;
    row.unroll *= static_cast<int>(order.depth);
    schedule.packs = vector > 1;
    if (fitsSm(schedule, saturating_sm_threads / 2, runtime, device)) return schedule;
  }
  return tooLongToHold(runtime);
}

/// One thread takes a whole row, a tile at a time.
OrRefusal<Schedule> invariantOnCpu(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!allRunAlongRow(runtime)) return otherDirection();
  AxisGroup row{.axes = orderedRowAxes(runtime), .looped = true};
  row.vector = powerOfTwoFor(runtime.points(row.axes), device.vector_bytes / 2);
  tileGroup(row, runtime, cpu_tile_points);
  const AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  return Schedule{.groups = {row, rows}, .in_stretches = true, .loads_early = true};
}

}  // namespace

OrRefusal<Schedule> scheduleInvariant(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (device.isCpu()) return invariantOnCpu(runtime, device);
  const auto sums_elsewhere = [&](const ReductionInfo& reduction) {
    return reduction.along != runtime.reduced && (reduction.depends_on_order || runtime.hasScan());
  };
  if (llvm::any_of(runtime.reductions, sums_elsewhere)) return otherDirection();

  const FixedOrder order = fixedOrderFor(runtime.points(runtime.rowAxes()));
  const bool is_inner = hasInnerRows(runtime) && !hasInterleavedRows(runtime, device);
  if (is_inner || runtime.hasScan() || runtime.reduced == 0)
    return chainsAlongRows(order, runtime, device);
  if (rowGroups(runtime).size() > 1) return otherDirection();
  if (runtime.reusesReduction()) return holdAcrossRows(order, runtime, device);
  return streamAcrossRows(order, runtime, device);
}

/// Each thread loads one block's state, so the launch goes on with the tree that the blocks began.
OrRefusal<Schedule> scheduleInvariantMerge(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (device.isCpu()) return invariantOnCpu(runtime, device);
  const int64_t blocks = runtime.points(runtime.rowAxes());
  const int most_chains = std::min(max_merged_blocks, device.max_threads_per_block);
  const FixedOrder order{.chains = powerOfTwoFor(blocks, most_chains)};
  for (int vector = widestVectorAcrossRows(runtime);; vector /= 2) {
    Schedule schedule = blockAcrossRows(vector, order.chains, order, runtime, device);
    if (vector == 1 || fitsSm(schedule, saturating_sm_threads, runtime, device)) return schedule;
  }
}

}  // namespace fusewright
