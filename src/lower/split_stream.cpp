#include "lower/split_stream.h"

#include <cmath>

#include "indexing/tile_roles.h"
#include "lower/split_matmul.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

class StreamSplitter {
 public:
  StreamSplitter(const IterationSpace& space, Quantity splits, BufferId& next_buffer)
      : space_(space),
        roles_(space),
        contraction_(roles_.contractions.back().operation),
        node_(space.operations[contraction_].node),
        next_buffer_(next_buffer),
        partial_(space, withSplitNumber(space, splits)),
        merging_(space, withSplitAxis(space, splits)) {}

  std::vector<Stage> run(const TileSchedule& schedule) {
    FW_INVARIANT(space_.operations[contraction_].combiner == Combiner::MaxSumExp,
                 "only the state of a softmax can be merged");
    const Passed max = passOn(max_part);
    const Passed sum = passOn(sum_part);
    const Passed total = passOn(contraction_total, whereNotEmpty(partial_, max.stored),
                                whereNotEmpty(merging_, max.loaded));
    const std::array<int, 3> merged = merge(max.loaded, sum.loaded, total.loaded);
    for (const auto& [number, operation] : llvm::enumerate(space_.operations)) {
      const int id = static_cast<int>(number);
      if (operation.kind == Kind::Part && operation.operands[0] == contraction_)
        merging_.replace(id, merged.at(operation.part));
      if (operation.kind == Kind::Store) merging_.copy(id);
    }
    return {{partial_.space(), schedule}, merging_.finish()};
  }

 private:
  /// The parts of a MaxSumExp state.
  static constexpr int max_part = 0;
  static constexpr int sum_part = 1;

  /// A part's operations in the two stages.
  struct Passed {
    int stored = 0;
    int loaded = 0;
  };

  static IterationSpace withSplitNumber(IterationSpace space, Quantity splits) {
    space.splits = {&space.pool->variable("split", splits, 0)};
    return space;
  }

  static IterationSpace withSplitAxis(IterationSpace space, Quantity splits) {
    const Dependencies dependency = bit(static_cast<int>(space.axes.size()));
    space.axes.push_back({splits, &space.pool->variable("split", splits, dependency)});
    return space;
  }

  /// The scratch memory of a part is row-major: splits, rows and, for the total, columns.
  IndexExpr offsetOf(int part, const Atom& split) const {
    IndexExpr offset(split);
    for (const Axis& axis : llvm::ArrayRef(space_.axes).take_front(roles_.streamAxis()))
      offset = offset * axis.extent + IndexExpr(*axis.variable);
    const Axis& columns = space_.axes[roles_.contractions.back().column_axis];
    if (part != contraction_total || columns.extent == 1) return offset;
    return offset * columns.extent + IndexExpr(*columns.variable);
  }

  /// Stores a part of the state in the first stage, and loads it in the second.
  Passed passOn(int part, const Predicate& store_mask = {}, const Predicate& load_mask = {}) {
    const IndexExpr offset = offsetOf(part, *partial_.space().splits[0]);
    const Buffer scratch = scratchFor(space_, offset, DType::F32, next_buffer_++);
    const Operation of_state{.kind = Kind::Part,
                             .operands = {partial_.copy(contraction_)},
                             .part = part,
                             .node = node_,
                             .axes = offset.dependencies()};
    const int stored = partial_.add(of_state);
    partial_.store(scratch, offset, stored, store_mask);
    return {stored,
            merging_.load(scratch, offsetOf(part, merging_.lastAxis()), of_state, load_mask)};
  }

  /// Holds unless `max` is -inf. A short batch leaves most of its splits empty, and their totals of
  /// zero need not pass through memory.
  Predicate whereNotEmpty(StageBuilder& stage, int max) const {
    Predicate not_empty;
    if (!roles_.hidden) return not_empty;
    const auto add = [&](Operation operation) {
      operation.node = node_;
      return stage.add(std::move(operation));
    };
    const int is_empty = add({.kind = Kind::Elementwise,
                              .dtype = DType::Bool,
                              .operands = {max, add({.value = -HUGE_VAL})},
                              .op = Op::Eq});
    const int number = add(
        {.kind = Kind::Elementwise, .dtype = DType::I32, .operands = {is_empty}, .op = Op::Cast});
    // A predicate can depend on data only through a checked index. This one indexes an axis of one
    // element, and so is in range just if it is 0. Its mask never holds, so it reports no fault.
    Operation index{
        .kind = Kind::CheckIndex, .dtype = DType::I64, .operands = {number}, .index = 1};
    index.mask.requireNegative(0);
    const int checked = add(std::move(index));
    not_empty.requireLess(-1, IndexExpr(*stage.space().operations[checked].variable));
    return not_empty;
  }

  /// Returns the merged max, sum and result. A total is a weighted sum of the same exponentials as
  /// the sum is, and so merges in the same way.
  std::array<int, 3> merge(int max, int sum, int total) {
    const auto add = [&](Operation operation) {
      operation.node = node_;
      return merging_.add(std::move(operation));
    };
    const auto state_of = [&](int summed) {
      return add({.kind = Kind::Merge,
                  .operands = {max, summed},
                  .combiner = Combiner::MaxSumExp,
                  .along = merging_.lastAxis().dependencies});
    };
    const auto part_of = [&](int state, int part) {
      return add({.kind = Kind::Part, .operands = {state}, .part = part});
    };
    const int row_state = state_of(sum);
    const int merged_max = part_of(row_state, max_part);
    const int merged_sum = part_of(row_state, sum_part);
    const int merged_total = part_of(state_of(total), sum_part);
    const int result =
        add({.kind = Kind::Elementwise, .operands = {merged_total, merged_sum}, .op = Op::Div});
    return {merged_max, merged_sum, result};
  }

  const IterationSpace& space_;
  TileRoles roles_;
  int contraction_;
  NodeId node_;
  BufferId& next_buffer_;
  StageBuilder partial_;
  StageBuilder merging_;
};

}  // namespace

std::vector<Stage> splitIntoStages(const IterationSpace& space, const RuntimeInfo& runtime,
                                   const TileSchedule& schedule, BufferId& next_buffer) {
  if (schedule.epilogue) return splitMatmul(space, runtime, schedule, next_buffer);
  const Quantity splits(schedule.splits, space.isDynamic());
  return StreamSplitter(space, splits, next_buffer).run(schedule);
}

}  // namespace fusewright
