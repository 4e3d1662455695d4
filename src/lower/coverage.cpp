#include "lower/coverage.h"

namespace fusewright {

Coverage::Coverage(const IterationSpace& space, const Schedule& schedule, const AxisGroup& group) {
  for (const int axis : group.axes) length = length * space.axes[axis].extent;
  // A CPU's tiles fit the sizes exactly, so they must be parameters too.
  const bool fits_sizes = schedule.isForCpu() && length.dynamic;
  unroll = {group.unroll, fits_sizes};
  tile = unroll * group.threads * group.vector;
  const int early = schedule.skewed_for >= 0 ? group.vector - 1 : 0;
  Quantity spans = ceilDiv(length + early, tile * group.cluster);
  const bool is_staged =
      !schedule.staged.empty() && &group == &schedule.groups[schedule.staged_group];
  if (fits_sizes && length.varies() && length.highest() == length.value && group.unroll > 1 &&
      !is_staged) {
    spans = {spans.value, true};
    unroll = ceilDiv(length, spans * group.vector);
    tile = unroll * group.vector;
  }
  if (group.fixed_steps > 0) {
    steps = group.fixed_steps;
    clusters = ceilDiv(spans, steps);
    return;
  }
  clusters = group.looped ? Quantity(group.splits, length.dynamic) : spans;
  if (!group.looped) return;
  steps = ceilDiv(spans, clusters);
  if (fits_sizes && spans.varies() && group.splits > 1) {
    // A step that has nothing to do costs a CPU as much as any other, so short loops get fewer
    // blocks.
    const Quantity most(steps.value, true);
    clusters = ceilDiv(spans, most);
    steps = lesserOf(ceilDiv(spans, clusters), most);
  }
}

void checkCoverage(const IterationSpace& space, const RuntimeInfo& runtime,
                   const Schedule& schedule) {
  for (const AxisGroup& group : schedule.groups) {
    const Coverage coverage(space, schedule, group);
    const bool is_finished = llvm::any_of(runtime.reductions, [&](const ReductionInfo& reduction) {
      return group.isInside(reduction.along) && schedule.finishes(reduction.along, runtime);
    });
    // Whether there is a loop at all decides where a row is kept, so all calls must agree on that.
    if ((is_finished && coverage.clusters != 1) ||
        (coverage.steps.varies() && coverage.steps.value == 1))
      throw TooGeneral();
  }
}

}  // namespace fusewright
