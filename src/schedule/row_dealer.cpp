#include "schedule/row_dealer.h"

namespace fusewright {
namespace {

// A quarter of an SM's registers: beside their other values, at least two such blocks fit.
constexpr int max_unpacked_bytes = 64 * 1024;

constexpr int max_inner_unroll = 8;

}  // namespace

RowDealer::RowDealer(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device)
    : schedule_(schedule),
      runtime_(runtime),
      device_(device),
      row_(schedule.groups.back()),
      vectors_(vectorsOf(schedule, row_, runtime)),
      other_threads_(schedule.threads()),
      elements_(schedule.groups[0].vector) {
  // Even where nothing waits, a load takes a register for each element, or four for a vector.
  bytes_ = std::max(std::min(4 * elements_, max_access_bytes), elements_ * runtime.waiting_bytes);
  for (const AxisGroup& group : schedule.groups) {
    elements_ *= group.unroll;
    bytes_ *= group.unroll;
  }
}

int RowDealer::threadsWithin(int block_threads) const {
  return std::max(1, std::min(block_threads, device_.max_threads_per_block) / other_threads_);
}

bool RowDealer::tryRegisters(int share, int block_threads, int max_cluster, int64_t least_threads) {
  const int64_t unroll = std::max(share / bytes_, 1);
  const int64_t threads = std::max(ceilDiv(vectors_, unroll), std::min(least_threads, vectors_));
  row_.threads = powerOfTwoFor(threads, threadsWithin(block_threads));
  row_.cluster = powerOfTwoFor(ceilDiv(threads, int64_t{row_.threads}),
                               std::min(max_cluster, device_.max_cluster));
  const int64_t needed = ceilDiv(vectors_, int64_t{row_.threads} * row_.cluster);
  row_.unroll = static_cast<int>(std::min(needed, unroll));
  row_.looped = false;
  const int wide_bytes =
      row_.unroll * elements_ * (runtime_.unpacked_bytes + weightBytes(runtime_));
  schedule_.packs = wide_bytes * std::max(schedule_.threads(), small_block) > max_unpacked_bytes;
  return needed <= unroll && sharedBytes(schedule_, runtime_) <= device_.shared_bytes_per_block;
}

bool RowDealer::tryShared(int block_threads, int resident) {
  row_.looped = schedule_.packs = true;
  row_.threads = threadsWithin(block_threads);
  const int64_t most = std::max(1, light_share / bytes_);
  for (row_.cluster = 1; row_.cluster <= device_.max_cluster; row_.cluster *= 2) {
    const int64_t each = ceilDiv(vectors_, int64_t{row_.threads} * row_.cluster);
    row_.unroll = static_cast<int>(ceilDiv(each, std::max<int64_t>(ceilDiv(each, most), 2)));
    const int64_t declared = sharedBytes(schedule_, runtime_);
    if (declared <= device_.shared_bytes_per_block &&
        (waitingSharedBytes(schedule_, runtime_) + declared) * resident < device_.maxSharedBytes())
      return true;
  }
  return false;
}

void RowDealer::readAgain() {
  tryRegisters(light_share, 4 * small_block, portable_cluster);
  row_.looped = true;
  schedule_.packs = false;
}

llvm::SmallVector<AxisList, 2> rowGroups(const RuntimeInfo& runtime) {
  llvm::SmallVector<AxisList, 2> groups(1);
  for (const int axis : runtime.rowAxes()) {
    AxisList* alike = llvm::find_if(groups, [&](const AxisList& group) {
      return group.empty() || llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
               return ((reduction.along >> axis ^ reduction.along >> group[0]) & 1) == 0;
             });
    });
    (alike != groups.end() ? *alike : groups.emplace_back()).push_back(axis);
  }
  return groups;
}

Schedule startInnerRow(const RuntimeInfo& runtime, bool may_skew) {
  auto groups = rowGroups(runtime);
  Schedule schedule = startSchedule(runtime, groups[0], may_skew && groups.size() == 1);
  // Without vectors, flattening would take a division for every element.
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

void addRows(Schedule& schedule, const RuntimeInfo& runtime, int threads) {
  const int rows = std::max(1, threads / schedule.threads());
  schedule.groups.push_back({.axes = runtime.axesIn(~runtime.reduced), .threads = rows});
}

}  // namespace fusewright
