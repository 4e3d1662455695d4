#include "schedule/schedule.h"

#include <fmt/ranges.h>

#include "llvm/Support/MathExtras.h"
#include "schedule/sort.h"

namespace fusewright {
namespace {

/// The shared tile of a staged access, with the padding that avoids bank conflicts.
int64_t stagingBytes(const Schedule& schedule, const AccessInfo& access) {
  int64_t elements = 1;
  for (const AxisGroup& group : schedule.groups) {
    if ((group.axisSet() & access.axes) != 0) elements *= group.tile();
  }
  const AxisGroup& first = schedule.groups.front();
  const int gaps = schedule.staged_group != 0 ? first.threads * first.unroll : 0;
  const int paddings = gaps + 1;
  return elements * access.element_bytes + int64_t{paddings} * max_access_bytes;
}

/// The shared memory through which a reduction's states pass between warps, and between blocks.
int64_t exchangeBytes(const Schedule& schedule, const ReductionInfo& reduction,
                      const RuntimeInfo& runtime) {
  const ReductionThreads row = reductionThreads(schedule, reduction.along);
  if (reduction.is_sort) return row.spansWarps() ? sort_exchange_bytes : 0;
  int64_t bytes = row.spansWarps() ? row.slots() * reduction.state_bytes : 0;
  if (row.cluster > 1)
    bytes += int64_t{row.threads} / row.count * row.cluster * std::max(reduction.state_bytes, 4);
  if (bytes == 0) return 0;
  for (const AxisGroup& group : schedule.groups) {
    const bool is_reduced = group.isInside(reduction.along);
    // A thread has a state for each of its rows, and in a scan for each of its vectors too.
    if (!is_reduced) bytes *= int64_t{group.vector} * group.unroll;
    if (is_reduced && reduction.is_scan) bytes *= group.unroll;
  }
  bytes += int64_t{3} * max_access_bytes;
  // Inside the loop the slots are double-buffered, and each sweep has its own.
  const bool in_loop = schedule.steps(runtime) > 1 &&
                       (reduction.is_scan || !schedule.looped()->isInside(reduction.along));
  return in_loop ? bytes * 2 * runtime.sweeps : bytes;
}

bool loopsAlongRow(const Schedule& schedule, const RuntimeInfo& runtime) {
  return runtime.sweeps > 1 && schedule.steps(runtime) > 1 &&
         (schedule.looped()->axisSet() & runtime.reduced) != 0;
}

std::string describeGroup(const AxisGroup& group, const Schedule& schedule,
                          const RuntimeInfo& runtime) {
  std::vector<int64_t> extents;
  for (const int axis : llvm::reverse(group.axes)) extents.push_back(runtime.extents[axis]);
  std::string text =
      fmt::format("{} [{}]: vector {}, ", group.isInside(runtime.reduced) ? "reduced" : "parallel",
                  fmt::join(extents, ", "), group.vector);
  text += schedule.isForCpu() ? fmt::format("tile {}", group.tile())
                              : fmt::format("threads {}, unroll {}", group.threads, group.unroll);
  if (group.run > 1) text += fmt::format(", runs of {}", group.run);
  if (group.cluster > 1) text += fmt::format(", cluster {}", group.cluster);
  if (group.splits > 1) text += fmt::format(", split over {} blocks", group.splits);
  if (group.looped && schedule.steps(runtime) > 1)
    text += fmt::format(", {} steps", schedule.steps(runtime));
  return text;
}

}  // namespace

Dependencies AxisGroup::axisSet() const {
  return axisSetOf(axes);
}

int Schedule::threads() const {
  int count = 1;
  for (const AxisGroup& group : groups) count *= group.threads;
  return count;
}

int Schedule::cluster() const {
  int count = 1;
  for (const AxisGroup& group : groups) count *= group.cluster;
  return count;
}

const AxisGroup* Schedule::looped() const {
  const AxisGroup* group = llvm::find_if(groups, std::mem_fn(&AxisGroup::looped));
  return group != groups.end() ? group : nullptr;
}

AxisGroup* Schedule::looped() {
  return const_cast<AxisGroup*>(std::as_const(*this).looped());
}

int64_t Schedule::spans(const AxisGroup& group, const RuntimeInfo& runtime) const {
  const int early = skewed_for >= 0 ? group.vector - 1 : 0;
  return ceilDiv(runtime.points(group.axes) + early, group.span());
}

int64_t Schedule::clusters(const AxisGroup& group, const RuntimeInfo& runtime) const {
  if (group.fixed_steps > 0) return ceilDiv(spans(group, runtime), int64_t{group.fixed_steps});
  return group.looped ? group.splits : spans(group, runtime);
}

int64_t Schedule::blocks(const RuntimeInfo& runtime) const {
  int64_t count = cluster();
  for (const AxisGroup& group : groups) count *= clusters(group, runtime);
  return count;
}

int64_t Schedule::steps(const RuntimeInfo& runtime) const {
  const AxisGroup* group = looped();
  if (group != nullptr && group->fixed_steps > 0) return group->fixed_steps;
  return group != nullptr ? ceilDiv(spans(*group, runtime), group->splits) : 1;
}

bool Schedule::finishes(Dependencies along, const RuntimeInfo& runtime) const {
  return llvm::all_of(groups, [&](const AxisGroup& group) {
    return (group.axisSet() & along) == 0 ||
           (group.isInside(along) && clusters(group, runtime) == 1);
  });
}

bool Schedule::finishes(const RuntimeInfo& runtime) const {
  return llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return finishes(reduction.along, runtime);
  });
}

ReductionThreads reductionThreads(const Schedule& schedule, Dependencies along) {
  ReductionThreads row{.threads = schedule.threads(), .in_pairs = schedule.in_fixed_order};
  int stride = 1;
  for (const AxisGroup& group : schedule.groups) {
    if (group.isInside(along)) {
      if (row.count == 1) row.stride = stride;
      row.count *= group.threads;
      row.cluster *= group.cluster;
    }
    stride *= group.threads;
  }
  if (row.count == 1) row.stride = 1;
  return row;
}

int64_t bytesReadAgain(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (schedule.packs || !loopsAlongRow(schedule, runtime)) return 0;
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (!access.is_store && (access.axes & runtime.reduced) != 0) bytes += access.bytes;
  }
  return bytes * (runtime.sweeps - 1);
}

int64_t partialBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  int64_t total = 0;
  for (const ReductionInfo& reduction : runtime.reductions) {
    if (schedule.finishes(reduction.along, runtime)) continue;
    int64_t bytes = reduction.state_bytes;
    for (const AxisGroup& group : schedule.groups) {
      const Dependencies kept = group.axisSet() & (reduction.axes | reduction.along);
      bytes *= group.isInside(reduction.along) ? schedule.clusters(group, runtime)
                                               : runtime.points(runtime.axesIn(kept));
    }
    total += bytes;
  }
  return total;
}

int64_t sharedBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    // Each sweep may load an operand again, into a tile of its own.
    if (llvm::is_contained(schedule.staged, access.operation))
      bytes += stagingBytes(schedule, access) * (access.is_store ? 1 : runtime.sweeps);
  }
  for (const ReductionInfo& reduction : runtime.reductions)
    bytes += exchangeBytes(schedule, reduction, runtime);
  return bytes;
}

int64_t waitingSharedBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (!schedule.packs || !loopsAlongRow(schedule, runtime)) return 0;
  int64_t bytes = runtime.waiting_bytes * schedule.steps(runtime);
  for (const AxisGroup& group : schedule.groups) bytes *= group.tile();
  return bytes;
}

std::string describe(const Schedule& schedule, const RuntimeInfo& runtime) {
  std::vector<std::string> parts;
  for (const AxisGroup& group : schedule.groups) {
    if (!group.axes.empty() || group.span() > 1)
      parts.push_back(describeGroup(group, schedule, runtime));
  }
  if (schedule.in_fixed_order) parts.emplace_back("fixed order");
  if (schedule.skewed_for >= 0) parts.emplace_back("skewed");
  if (waitingSharedBytes(schedule, runtime) > 0)
    parts.emplace_back("rows wait in shared memory");
  else if (schedule.packs)
    parts.emplace_back("rows wait packed");
  if (bytesReadAgain(schedule, runtime) > 0) parts.emplace_back("rows are read again");
  if (!schedule.staged.empty()) parts.push_back(fmt::format("{} staged", schedule.staged.size()));
  if (schedule.prefetches) parts.emplace_back("prefetched");
  if (schedule.loads_early) parts.emplace_back("early loads");
  if (schedule.backwards) parts.emplace_back("backwards");
  if (schedule.resident > 0) parts.push_back(fmt::format("{} resident", schedule.resident));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace fusewright
