#include "schedule/validity.h"

#include <limits>

#include "llvm/Support/MathExtras.h"
#include "schedule/sort.h"

namespace fusewright {
namespace {

using Why = std::optional<std::string>;

Why whyGroupsInvalid(const Schedule& schedule, const RuntimeInfo& runtime) {
  AxisList covered;
  for (const AxisGroup& group : schedule.groups) {
    if (!llvm::all_of(std::array{group.vector, group.threads, group.cluster},
                      llvm::isPowerOf2_32) ||
        group.unroll < 1 || group.splits < 1)
      return "vectors, thread counts and clusters must be powers of two";
    if (group.run < 1 || group.unroll % group.run != 0) return "a run must divide the unroll";
    if (group.vector > 1 && &group != &schedule.groups.front())
      return "only the first group has a vector";
    if (group.cluster > 1 && group.cluster != schedule.cluster())
      return "only one group has a cluster";
    if ((group.looped || group.splits > 1 || group.fixed_steps > 0) && &group != schedule.looped())
      return "only one group is looped";
    covered.append(group.axes);
  }
  if (!std::ranges::is_permutation(covered, runtime.order))
    return "the groups must hold each axis once";
  return std::nullopt;
}

bool hasAdjacentThreads(const Schedule& schedule, Dependencies along) {
  const ReductionThreads row = reductionThreads(schedule, along);
  int stride = 1;
  for (const AxisGroup& group : schedule.groups) {
    const bool is_within_row = stride >= row.stride && stride < row.stride * row.count;
    if (group.threads > 1 && group.isInside(along) != is_within_row) return false;
    stride *= group.threads;
  }
  return true;
}

Why whyReductionInvalid(const ReductionInfo& reduction, const Schedule& schedule,
                        const RuntimeInfo& runtime) {
  if (!reduction.trailing && !schedule.finishes(reduction.along, runtime))
    return "a row whose result the kernel waits for must stay in one cluster";
  if (!hasAdjacentThreads(schedule, reduction.along))
    return "the threads of a row must be evenly spaced";
  if (schedule.skewed_for >= 0 && !schedule.groups[0].isInside(reduction.along))
    return "a skew would move the results of a reduction between threads";
  if (reduction.is_sort) return whySortInvalid(reduction, schedule, runtime);
  if (!reduction.is_scan) return std::nullopt;
  AxisList axes = runtime.axesIn(reduction.along);
  llvm::sort(axes, std::greater<>());
  const AxisGroup* row = schedule.looped();
  if (row == nullptr || row->axes != axes || row->cluster > 1 || schedule.backwards ||
      !schedule.in_stretches)
    return "a block must loop forwards along a scan";
  return std::nullopt;
}

bool storesWholeBytes(const AccessInfo& store, const Schedule& schedule,
                      const RuntimeInfo& runtime) {
  const AxisGroup& first = schedule.groups[0];
  return !first.axes.empty() && schedule.skewed_for < 0 && first.vector >= store.unit &&
         store.irregular == 0 && runtime.extents[first.axes[0]] % first.vector == 0 &&
         runtime.vectorWidth(store, first.axes[0]) >= first.vector;
}

Why whyAccessInvalid(const AccessInfo& access, const Schedule& schedule,
                     const RuntimeInfo& runtime) {
  if (llvm::is_contained(schedule.staged, access.operation) &&
      !canStage(access, runtime, schedule.groups[schedule.staged_group].axisSet()))
    return "an access cannot be staged";
  if (access.unit > 1 && !storesWholeBytes(access, schedule, runtime))
    return "each vector of a packed store must fill whole bytes";
  if (access.operation != schedule.skewed_for) return std::nullopt;
  const bool loops_over_rows = schedule.steps(runtime) > 1 && !schedule.groups[0].looped;
  if (access.indirect || schedule.groups[0].axes.empty() || !schedule.staged.empty() ||
      loops_over_rows)
    return "a skew must be the same for a thread's whole run";
  return std::nullopt;
}

Why whyOrderNotFixed(const Schedule& schedule) {
  if (!schedule.in_fixed_order) return std::nullopt;
  const AxisGroup* row = schedule.looped();
  if (row == nullptr || schedule.skewed_for >= 0 || (schedule.in_stretches && row->splits > 1))
    return "a fixed order needs a grid-stride loop along the row, without a skew";
  if (schedule.backwards && schedule.cluster() > 1)
    return "a cluster that runs backwards would merge its states in the opposite order";
  return std::nullopt;
}

/// Whether one block goes along these axes, which are listed innermost first, in row-major order.
bool runsInOrder(const Schedule& schedule, const AxisList& axes) {
  const AxisGroup* group = schedule.looped();
  return group != nullptr && group->axes == axes && group->splits == 1 && schedule.in_stretches;
}

Why whyNotForCpu(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (!schedule.isForCpu() || schedule.cluster() > 1) return "a CPU's block is one thread";
  if (schedule.skewed_for >= 0 || schedule.packs || schedule.prefetches)
    return "only a GPU skews, packs or prefetches rows";
  if (schedule.groups[0].vector > 64) return "a mask has at most 64 lanes";
  if (const AxisList axes = runtime.collidingAxes(); !axes.empty() && !runsInOrder(schedule, axes))
    return "one block must make a scatter's writes to an element, in their order";
  if (runtime.hasSequentialScan() && !runsInOrder(schedule, runtime.rowAxes()))
    return "one block must take a running product along its whole row";
  return std::nullopt;
}

Why whyTooLarge(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (schedule.threads() < warp_size || schedule.threads() > device.max_threads_per_block)
    return fmt::format("a block cannot have {} threads", schedule.threads());
  if (schedule.threads() * schedule.resident > device.threads_per_sm)
    return fmt::format("an SM cannot hold {} blocks", schedule.resident);
  if (schedule.cluster() > device.max_cluster)
    return fmt::format("a cluster cannot have {} blocks", schedule.cluster());
  if (const int64_t blocks = schedule.blocks(runtime); blocks > std::numeric_limits<int32_t>::max())
    return fmt::format("a grid cannot have {} blocks", blocks);
  const int64_t declared = sharedBytes(schedule, runtime);
  if (declared > device.shared_bytes_per_block)
    return fmt::format("it needs {} bytes of shared memory, and a block has {}", declared,
                       device.shared_bytes_per_block);
  if (declared + waitingSharedBytes(schedule, runtime) > device.maxSharedBytes())
    return "its rows do not fit shared memory";
  return std::nullopt;
}

}  // namespace

bool canStage(const AccessInfo& access, const RuntimeInfo& runtime, Dependencies along) {
  // A tile is copied by other threads than those that compute with it. They do not know a loaded
  // index, or which thread owns an element of a store that lacks some axes.
  const bool spans_all = runtime.axesIn(~access.axes).empty();
  return (access.axes & along) != 0 && !access.indirect && access.unit == 1 &&
         (spans_all || !access.is_store);
}

Why whyInvalid(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (Why why = whyGroupsInvalid(schedule, runtime)) return why;
  for (const ReductionInfo& reduction : runtime.reductions) {
    if (Why why = whyReductionInvalid(reduction, schedule, runtime)) return why;
  }
  for (const AccessInfo& access : runtime.accesses) {
    if (Why why = whyAccessInvalid(access, schedule, runtime)) return why;
  }
  if (Why why = whyOrderNotFixed(schedule)) return why;
  if (schedule.index_bits < runtime.index_bits) return "the indices need 64 bits";
  return device.isCpu() ? whyNotForCpu(schedule, runtime) : whyTooLarge(schedule, runtime, device);
}

}  // namespace fusewright
