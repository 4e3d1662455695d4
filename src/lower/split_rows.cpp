#include "lower/split_rows.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

/// Builds a stage from copies of the original space's operations, with all that they need.
class StageBuilder {
 public:
  StageBuilder(const IterationSpace& original, IterationSpace axes)
      : original_(original), space_(std::move(axes)), ids_(original.operations.size(), -1) {
    space_.operations.clear();
  }

  int add(Operation operation) { return space_.add(std::move(operation)); }
  void replace(int id, int replacement) { ids_[id] = replacement; }

  int copy(int id) {
    if (ids_[id] >= 0) return ids_[id];
    Operation operation = original_.operations[id];
    for (const int input : inputsOf(operation)) copy(input);
    for (int& operand : operation.operands) operand = ids_[operand];
    return ids_[id] = space_.adopt(std::move(operation), substitution_);
  }

  int load(const Buffer& scratch, const IndexExpr& offset, const Operation& user,
           const Predicate& mask = {}) {
    return add({.kind = Kind::Load,
                .dtype = scratch.dtype,
                .index = offset,
                .mask = mask,
                .buffer = numberOf(scratch),
                .node = user.node});
  }

  void store(const Buffer& scratch, const IndexExpr& offset, int value) {
    add({.kind = Kind::Store,
         .dtype = scratch.dtype,
         .operands = {value},
         .index = offset,
         .buffer = numberOf(scratch),
         .node = space_.operations[value].node});
  }

  Stage finish() { return {std::move(space_)}; }

  Stage finish(Schedule schedule) {
    for (int& access : schedule.staged) access = ids_[access];
    llvm::erase(schedule.staged, -1);
    return {std::move(space_), std::move(schedule)};
  }

 private:
  int numberOf(const Buffer& scratch) {
    if (space_.buffers.back().id != scratch.id) space_.buffers.push_back(scratch);
    return static_cast<int>(space_.buffers.size()) - 1;
  }

  const IterationSpace& original_;
  IterationSpace space_;
  std::vector<int> ids_;
  Substitution substitution_;
};

/// Lays the rows out in the order in which threads hold them.
IndexExpr scratchOffset(const IterationSpace& space, const Schedule& schedule, const Atom& split) {
  IndexExpr offset(split);
  for (const AxisGroup& group : llvm::reverse(schedule.groups)) {
    if (group.reduced) continue;
    for (const int axis : llvm::reverse(group.axes))
      offset = offset * space.axes[axis].extent + IndexExpr(*space.axes[axis].variable);
  }
  return offset;
}

/// The same rows, reduced along the blocks that shared them.
IterationSpace combiningAxes(const IterationSpace& space, int64_t splits) {
  IterationSpace result{.pool = space.pool, .axes = space.axes, .buffers = space.buffers};
  bool dynamic = false;
  for (Axis& axis : result.axes) {
    dynamic |= axis.extent.dynamic;
    if ((axis.variable->dependencies & space.reduced) != 0) axis.extent = 1;
  }
  result.reduced = bit(static_cast<int>(space.axes.size()));
  result.axes.push_back(
      {{splits, dynamic}, &space.pool->variable("split", splits, result.reduced)});
  return result;
}

IterationSpace withSplitVariable(IterationSpace space, int64_t splits) {
  space.split = &space.pool->variable("split", splits, 0);
  return space;
}

class Splitter {
 public:
  Splitter(const IterationSpace& space, const Schedule& schedule, BufferId& next_buffer)
      : space_(withSplitVariable(space, schedule.splits())),
        schedule_(schedule),
        next_buffer_(next_buffer),
        combining_axes_(combiningAxes(space, schedule.splits())),
        in_block_(scratchOffset(space, schedule, *space_.split)),
        along_splits_(scratchOffset(space, schedule, *combining_axes_.axes.back().variable)),
        partial_(space_, space_),
        combining_(space_, combining_axes_) {}

  std::vector<Stage> forReductions() {
    for (int id = 0; id < static_cast<int>(space_.operations.size()); ++id) {
      const Operation& operation = space_.operations[id];
      if (operation.kind == Kind::Store)
        ((operation.axes & space_.reduced) != 0 ? partial_ : combining_).copy(id);
      if (!operation.isState()) continue;
      Operation merge{.kind = Kind::Merge,
                      .dtype = operation.dtype,
                      .combiner = operation.combiner,
                      .node = operation.node};
      for (const auto& [part, dtype] : llvm::enumerate(space_.partTypes(operation))) {
        const Buffer scratch =
            storePart(operation, partial_.copy(id), static_cast<int>(part), dtype);
        merge.operands.push_back(combining_.load(scratch, along_splits_, operation));
      }
      combining_.replace(id, combining_.add(std::move(merge)));
    }
    return {partial_.finish(schedule_), combining_.finish()};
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
    return {partial_.finish(schedule_), combining_.finish(), last.finish(schedule_)};
  }

 private:
  Buffer storePart(const Operation& origin, int state, int part, DType dtype) {
    const Buffer scratch{next_buffer_++, "partials", dtype, in_block_.max() + 1};
    partial_.store(scratch, in_block_,
                   partial_.add({.kind = Kind::Part,
                                 .dtype = dtype,
                                 .operands = {state},
                                 .part = part,
                                 .node = origin.node}));
    return scratch;
  }

  /// For each block, the total of its own share and those before it.
  Buffer scanTotals(const Operation& scan) {
    Operation total = scan;
    total.kind = Kind::Reduce;
    total.index = 0;
    total.operands = {partial_.copy(scan.operands[0])};
    const Buffer totals = storePart(scan, partial_.add(std::move(total)), 0, scan.dtype);

    Operation running = scan;
    running.index = IndexExpr(*combining_axes_.axes.back().variable);
    running.operands = {combining_.load(totals, along_splits_, scan)};
    combining_.store(totals, along_splits_, combining_.add(std::move(running)));
    return totals;
  }

  int totalBefore(StageBuilder& stage, const Buffer& totals, const Operation& scan) const {
    Predicate not_first;
    not_first.requireLess(0, IndexExpr(*space_.split));
    const int loaded =
        stage.load(totals, in_block_ - in_block_.factorOf(*space_.split), scan, not_first);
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
  const Schedule& schedule_;
  BufferId& next_buffer_;
  IterationSpace combining_axes_;
  /// Offsets in a scratch buffer: for a block that shares a row, and for the stage along the
  /// splits.
  IndexExpr in_block_;
  IndexExpr along_splits_;
  StageBuilder partial_;
  StageBuilder combining_;
};

}  // namespace

std::vector<Stage> splitIntoStages(const IterationSpace& space, const Schedule& schedule,
                                   BufferId& next_buffer) {
  Splitter splitter(space, schedule, next_buffer);
  const bool scans = llvm::any_of(
      space.operations, [](const Operation& operation) { return operation.kind == Kind::Scan; });
  return scans ? splitter.forScans() : splitter.forReductions();
}

}  // namespace fusewright
