#include "lower/split_rows.h"

#include <map>

#include "lower/coverage.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

class Splitter {
 public:
  Splitter(IterationSpace space, const RuntimeInfo& runtime, const Schedule& schedule,
           BufferId& next_buffer)
      : space_(withSplits(std::move(space), schedule)),
        runtime_(runtime),
        schedule_(schedule),
        next_buffer_(next_buffer),
        partial_(space_, space_) {}

  std::vector<Stage> forReductions() {
    // The stage of each operation: the first, unless it needs a reduction that a later one
    // finishes.
    std::vector<StageBuilder*> stages;
    for (const auto& [id, operation] : llvm::enumerate(space_.operations)) {
      StageBuilder* stage = &partial_;
      for (const int input : inputsOf(operation)) {
        if (stages[input] != &partial_) stage = stages[input];
      }
      if (operation.isState() && !schedule_.finishes(operation.along, runtime_)) {
        stage = &combining(operation.along);
        stage->replace(static_cast<int>(id), mergeParts(operation, *stage));
      }
      if (operation.kind == Kind::Store) stage->copy(static_cast<int>(id));
      stages.push_back(stage);
    }
    std::vector<Stage> result{partial_.finish(schedule_)};
    for (auto& [along, stage] : combining_) result.push_back(stage.finish());
    return result;
  }

  std::vector<Stage> forScans() {
    StageBuilder last(space_, space_);
    for (int id = 0; id < static_cast<int>(space_.operations.size()); ++id) {
      const Operation& operation = space_.operations[id];
      if (operation.kind == Kind::Store) last.copy(id);
      if (operation.kind != Kind::Scan) continue;
      const Buffer totals = scanTotals(operation);
      Operation scan = operation;
      scan.operands = {last.copy(operation.operands[0]), totalBefore(last, totals, operation)};
      last.replace(id, last.add(std::move(scan)));
    }
    return {partial_.finish(schedule_), combining_.begin()->second.finish(),
            last.finish(schedule_)};
  }

 private:
  /// Gives the space a variable for each group, which is the block's grid index along that group.
  static IterationSpace withSplits(IterationSpace space, const Schedule& schedule) {
    for (const AxisGroup& group : schedule.groups)
      space.splits.push_back(
          &space.pool->variable("split", Coverage(space, schedule, group).clusters, 0));
    return space;
  }

  /// Those of a reduction's axes that the first stage reduces within each block.
  Dependencies inBlock(Dependencies along) const {
    Dependencies axes = 0;
    for (const AxisGroup& group : schedule_.groups)
      axes |= group.isInside(along) ? group.axisSet() : 0;
    return axes;
  }

  /// A block's number among those that share a reduction.
  IndexExpr splitNumber(Dependencies along) const {
    IndexExpr number;
    for (const auto& [group, split] :
         llvm::zip_equal(llvm::reverse(schedule_.groups), llvm::reverse(space_.splits))) {
      if (group.isInside(along))
        number = number * (split->max + 1).spelled(space_.isDynamic()) + IndexExpr(*split);
    }
    return number;
  }

  /// The offset of a partial state in its scratch buffer. The states lie in the order in which
  /// threads hold them, so that the stores coalesce.
  IndexExpr scratchOffset(const Operation& collective, IndexExpr split) const {
    const Dependencies kept = (collective.axes | collective.along) & ~inBlock(collective.along);
    for (const AxisGroup& group : llvm::reverse(schedule_.groups)) {
      for (const int axis : llvm::reverse(group.axes)) {
        if ((kept & bit(axis)) != 0)
          split = split * space_.axes[axis].extent + IndexExpr(*space_.axes[axis].variable);
      }
    }
    return split;
  }

  /// The stage that finishes the reductions along these axes. It has one more axis than the
  /// original, which runs over the blocks that shared them.
  StageBuilder& combining(Dependencies along) {
    if (const auto known = combining_.find(along); known != combining_.end()) return known->second;
    IterationSpace axes{.pool = space_.pool, .axes = space_.axes, .buffers = space_.buffers};
    const Quantity splits = (splitNumber(along).most() + 1).spelled(space_.isDynamic());
    if (splits.varies() && splits.value == 1) throw TooGeneral();
    axes.axes.push_back(
        {splits, &axes.pool->variable("split", splits, bit(static_cast<int>(space_.axes.size())))});
    return combining_.try_emplace(along, space_, std::move(axes)).first->second;
  }

  /// Stores one part of a partial state to a new scratch buffer, and returns that buffer.
  Buffer storePart(const Operation& origin, int state, int part, DType dtype) {
    const IndexExpr offset = scratchOffset(origin, splitNumber(origin.along));
    const Buffer scratch = scratchFor(space_, offset, dtype, next_buffer_++);
    partial_.store(scratch, offset,
                   partial_.add({.kind = Kind::Part,
                                 .dtype = dtype,
                                 .operands = {state},
                                 .part = part,
                                 .node = origin.node}));
    return scratch;
  }

  /// Adds the partial reduction to the first stage, and the merge of its results to `stage`.
  int mergeParts(const Operation& state, StageBuilder& stage) {
    Operation in_block = state;
    in_block.along = inBlock(state.along);
    Operation merge{.kind = Kind::Merge,
                    .dtype = state.dtype,
                    .combiner = state.combiner,
                    .along = (state.along & ~in_block.along) | stage.lastAxis().dependencies,
                    .node = state.node};
    const int partial = partial_.adopt(std::move(in_block));
    for (const auto& [part, dtype] : llvm::enumerate(space_.partTypes(state))) {
      const Buffer scratch = storePart(state, partial, static_cast<int>(part), dtype);
      merge.operands.push_back(
          stage.load(scratch, scratchOffset(state, IndexExpr(stage.lastAxis())), state));
    }
    return stage.add(std::move(merge));
  }

  /// Builds a scan's first two stages. They leave a buffer that has, for each block, the total of
  /// its share of the row and of all the shares before it.
  Buffer scanTotals(const Operation& scan) {
    Operation total = scan;
    total.kind = Kind::Reduce;
    total.index = 0;
    const Buffer totals = storePart(scan, partial_.adopt(std::move(total)), 0, scan.dtype);

    StageBuilder& stage = combining(scan.along);
    Operation running = scan;
    running.index = IndexExpr(stage.lastAxis());
    running.along = stage.lastAxis().dependencies;
    const IndexExpr offset = scratchOffset(scan, running.index);
    running.operands = {stage.load(totals, offset, scan)};
    stage.store(totals, offset, stage.add(std::move(running)));
    return totals;
  }

  /// The value that a block's scan starts from: the identity, for the first block of a row.
  int totalBefore(StageBuilder& stage, const Buffer& totals, const Operation& scan) const {
    const IndexExpr split = splitNumber(scan.along);
    Predicate not_first;
    not_first.requireLess(0, split);
    const int loaded = stage.load(totals, scratchOffset(scan, split - 1), scan, not_first);
    const int identity = stage.add({.dtype = scan.dtype,
                                    .value = identityOf(scan.combiner, 0, scan.dtype),
                                    .node = scan.node});
    return stage.add({.kind = Kind::Select,
                      .dtype = scan.dtype,
                      .operands = {loaded, identity},
                      .mask = not_first,
                      .node = scan.node});
  }

  IterationSpace space_;
  const RuntimeInfo& runtime_;
  const Schedule& schedule_;
  BufferId& next_buffer_;
  StageBuilder partial_;
  /// By the axes of the reductions that they finish.
  std::map<Dependencies, StageBuilder> combining_;
};

/// A stage drops the staged accesses that it lacks, and on a CPU that can change how its tiles
/// follow the sizes. All stages must divide a row among their blocks in the same way.
void checkSameCoverage(const IterationSpace& space, const Schedule& whole, const Schedule& stage) {
  for (const auto& [planned, kept] : llvm::zip_equal(whole.groups, stage.groups)) {
    if (Coverage(space, whole, planned).tile != Coverage(space, stage, kept).tile)
      throw TooGeneral();
  }
}

}  // namespace

std::vector<Stage> splitIntoStages(const IterationSpace& space, const RuntimeInfo& runtime,
                                   const Schedule& schedule, BufferId& next_buffer) {
  checkCoverage(space, runtime, schedule);
  Splitter splitter(space, runtime, schedule, next_buffer);
  std::vector<Stage> stages =
      runtime.hasReduction() ? splitter.forReductions() : splitter.forScans();
  for (const Stage& stage : stages) {
    if (stage.schedule) checkSameCoverage(space, schedule, std::get<Schedule>(*stage.schedule));
  }
  return stages;
}

}  // namespace fusewright
