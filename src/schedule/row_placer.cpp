#include "schedule/row_placer.h"

#include "schedule/registers.h"

namespace fusewright {
namespace {

constexpr int max_inner_unroll = 8;

/// How many threads of a block are left for the schedule's last group.
int threadsForLastGroup(const Schedule& schedule, int block_threads, const DeviceInfo& device) {
  const int other_threads = schedule.threads() / schedule.groups.back().threads;
  return std::max(1, std::min(block_threads, device.max_threads_per_block) / other_threads);
}

}  // namespace

bool spreadRow(Schedule& schedule, const RowLimits& limits, const RuntimeInfo& runtime,
               const DeviceInfo& device) {
  AxisGroup& row = schedule.groups.back();
  const int64_t vectors = vectorsOf(schedule, row, runtime);
  const int64_t least_threads = std::min(limits.least_threads, vectors);
  const int64_t threads = std::max(ceilDiv(vectors, int64_t{limits.unroll}), least_threads);
  row.threads = powerOfTwoFor(threads, threadsForLastGroup(schedule, limits.block_threads, device));
  const int64_t blocks = ceilDiv(threads, int64_t{row.threads});
  row.cluster = powerOfTwoFor(blocks, std::min(limits.cluster, device.max_cluster));
  const int64_t unroll = ceilDiv(vectors, int64_t{row.threads} * row.cluster);
  row.unroll = static_cast<int>(std::min<int64_t>(unroll, limits.unroll));
  return unroll <= limits.unroll;
}

RowPlacer::RowPlacer(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device)
    : schedule_(schedule), runtime_(runtime), device_(device), row_(schedule.groups.back()) {
  const int vector = schedule.groups[0].vector;
  // Even if nothing is kept, each load has a register for each element, or four for a vector.
  const int loaded_bytes = std::min(4 * vector, max_access_bytes);
  step_bytes_ = std::max(loaded_bytes, vector * runtime.waiting_bytes);
  for (const AxisGroup& group : llvm::drop_end(schedule.groups)) step_bytes_ *= group.unroll;
}

int RowPlacer::unrollForBytes(int bytes) const {
  return std::max(1, bytes / step_bytes_);
}

int RowPlacer::residentBlocks(bool packs) const {
  Schedule candidate = schedule_;
  candidate.packs = packs;
  candidate.loads_early = !packs;
  // Short rows will share a block.
  const int block_threads = std::max(schedule_.threads(), small_block);
  return threadsPerSm(estimateRegisters(candidate, runtime_), device_) / block_threads;
}

/// Packing costs the instructions that widen the row again, so it is for when registers are short.
bool RowPlacer::shouldPack() const {
  // A single element takes a whole register, however narrow it is.
  if (schedule_.groups[0].vector == 1) return false;
  // A block has no load in flight while it reduces, so its SM needs others to run meanwhile. Fewer
  // are accepted if several sweeps would each widen the row again.
  const int64_t busy_blocks = runtime_.sweeps > 2 ? 2 : 3;
  // A small grid has fewer than that for each SM in any case.
  int64_t grid_blocks = runtime_.points(runtime_.order);
  for (const AxisGroup& group : schedule_.groups) grid_blocks = ceilDiv(grid_blocks, group.tile());
  const int64_t wanted_blocks = std::min(busy_blocks, ceilDiv(grid_blocks, device_.sm_count));
  const int widened_blocks = residentBlocks(/*packs=*/false);
  return widened_blocks < wanted_blocks && residentBlocks(/*packs=*/true) > widened_blocks;
}

bool RowPlacer::tryRegisters(const RowLimits& limits, int resident_blocks) {
  const bool is_covered = spreadRow(schedule_, limits, runtime_, device_);
  row_.looped = false;
  schedule_.packs = shouldPack();
  return is_covered && residentBlocks(schedule_.packs) >= resident_blocks &&
         sharedBytes(schedule_, runtime_) <= device_.shared_bytes_per_block;
}

bool RowPlacer::tryShared(int block_threads, int resident_blocks) {
  row_.looped = true;
  schedule_.packs = true;
  row_.threads = threadsForLastGroup(schedule_, block_threads, device_);
  const int64_t vectors = vectorsOf(schedule_, row_, runtime_);
  const int64_t max_unroll = unrollForBytes(saturating_thread_bytes);
  for (row_.cluster = 1; row_.cluster <= device_.max_cluster; row_.cluster *= 2) {
    const int64_t thread_vectors = ceilDiv(vectors, int64_t{row_.threads} * row_.cluster);
    // With one step there would be no loop, and the row would stay in registers.
    const int64_t steps = std::max<int64_t>(ceilDiv(thread_vectors, max_unroll), 2);
    row_.unroll = static_cast<int>(ceilDiv(thread_vectors, steps));
    const int64_t static_bytes = sharedBytes(schedule_, runtime_);
    const int64_t block_bytes = static_bytes + waitingSharedBytes(schedule_, runtime_);
    if (static_bytes <= device_.shared_bytes_per_block &&
        block_bytes * resident_blocks < device_.maxSharedBytes())
      return true;
  }
  return false;
}

void RowPlacer::readAgain() {
  const RowLimits limits{.unroll = unrollForBytes(saturating_thread_bytes),
                         .block_threads = 4 * small_block,
                         .cluster = portable_cluster_size};
  spreadRow(schedule_, limits, runtime_, device_);
  row_.looped = true;
  schedule_.packs = false;
}

llvm::SmallVector<AxisList, 2> rowGroups(const RuntimeInfo& runtime) {
  llvm::SmallVector<AxisList, 2> groups(1);
  for (const int axis : runtime.rowAxes()) {
    const auto is_alike = [&](const AxisList& group) {
      return group.empty() || llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
               const bool has_axis = (reduction.along & bit(axis)) != 0;
               const bool has_group = (reduction.along & bit(group[0])) != 0;
               return has_axis == has_group;
             });
    };
    if (AxisList* alike = llvm::find_if(groups, is_alike); alike != groups.end())
      alike->push_back(axis);
    else
      groups.push_back({axis});
  }
  return groups;
}

Schedule startInnerRow(const RuntimeInfo& runtime, bool may_skew) {
  auto groups = rowGroups(runtime);
  Schedule schedule = startSchedule(runtime, groups[0], may_skew && groups.size() == 1);
  // Without vectors, flattened axes would take a division for every element. So an innermost axis
  // that suits a warp gets its own group.
  if (AxisList& first = schedule.groups[0].axes;
      schedule.groups[0].vector == 1 && first.size() > 1 &&
      runtime.extents[first[0]] > warp_size / 2 &&
      runtime.extents[first[0]] <= int64_t{warp_size} * max_inner_unroll) {
    groups.insert(groups.begin() + 1, AxisList(first.begin() + 1, first.end()));
    first.resize(1);
  }
  for (const AxisList& axes : llvm::drop_begin(groups)) {
    AxisGroup& inner = schedule.groups.back();
    const int64_t vectors = vectorsOf(schedule, inner, runtime);
    inner.threads = powerOfTwoFor(vectors, std::max(1, warp_size / schedule.threads()));
    inner.unroll = static_cast<int>(
        std::min<int64_t>(ceilDiv(vectors, int64_t{inner.threads}), max_inner_unroll));
    schedule.groups.push_back({.axes = axes});
  }
  return schedule;
}

void addRows(Schedule& schedule, const RuntimeInfo& runtime, int block_threads) {
  const int rows = std::max(1, block_threads / schedule.threads());
  schedule.groups.push_back({.axes = runtime.axesIn(~runtime.reduced), .threads = rows});
}

}  // namespace fusewright
