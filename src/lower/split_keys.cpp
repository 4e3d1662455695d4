#include "lower/split_keys.h"

#include <cmath>

#include "lower/stage_builder.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

constexpr int max_part = 0;
constexpr int sum_part = 1;

class KeySplitter {
 public:
  KeySplitter(const AttentionSpace& mapped, Quantity splits)
      : mapped_(mapped),
        original_(mapped.space),
        partial_(original_, withSplitNumber(original_, splits)),
        combining_(original_, withSplitAxis(original_, splits)) {}

  SplitAttention run(BufferId& next_buffer) {
    AttentionSpace partial = mapped_;
    for (int* id : {&partial.query, &partial.key, &partial.value, &partial.logit, &partial.hidden,
                    &partial.may_skip}) {
      if (*id >= 0) *id = partial_.copy(*id);
    }
    const std::vector<Operation>& operations = original_.operations;
    const Operation& attention = *llvm::find_if(operations, [&](const Operation& own) {
      return own.kind == Kind::Part && own.node != mapped_.scores;
    });
    const Passed max = passOn(attention, max_part, next_buffer++);
    const std::array<int, 3> loaded{
        max.loaded, passOn(attention, sum_part, next_buffer++).loaded,
        passOn(attention, attention_output, next_buffer++, whereKeysAreSeen(partial_, max.stored),
               whereKeysAreSeen(combining_, max.loaded))
            .loaded};
    const std::array<int, 3> merged = merge(attention, loaded);
    for (const auto& [number, operation] : llvm::enumerate(operations)) {
      const int id = static_cast<int>(number);
      if (operation.kind == Kind::Part && operation.node != mapped_.scores)
        combining_.replace(id, merged.at(operation.part));
      if (operation.kind == Kind::Store) combining_.copy(id);
    }
    partial.space = partial_.space();
    return {std::move(partial), combining_.finish().space};
  }

 private:
  static IterationSpace withSplitNumber(IterationSpace space, Quantity splits) {
    space.splits = {&space.pool->variable("split", splits, 0)};
    return space;
  }

  static IterationSpace withSplitAxis(IterationSpace space, Quantity splits) {
    const Dependencies own = bit(static_cast<int>(space.axes.size()));
    space.axes.push_back({splits, &space.pool->variable("split", splits, own)});
    return space;
  }

  IndexExpr offsetOf(int part, const Atom& split) const {
    IndexExpr offset(split);
    for (const Axis& axis : mapped_.queryAxes())
      offset = offset * axis.extent + IndexExpr(*axis.variable);
    const Axis& width = mapped_.width();
    if (part != attention_output || width.extent == 1) return offset;
    return offset * width.extent + IndexExpr(*width.variable);
  }

  /// A part's operations in the two stages.
  struct Passed {
    int stored = 0;
    int loaded = 0;
  };

  Passed passOn(Operation attention, int part, BufferId buffer, const Predicate& store_mask = {},
                const Predicate& load_mask = {}) {
    attention.part = part;
    const IndexExpr offset = offsetOf(part, *partial_.space().splits[0]);
    const Buffer scratch = scratchFor(original_, offset, DType::F32, buffer);
    const int stored = partial_.add(attention);
    partial_.store(scratch, offset, stored, store_mask);
    return {stored,
            combining_.load(scratch, offsetOf(part, combining_.lastAxis()), attention, load_mask)};
  }

  /// A short sequence leaves most blocks without a key, and their zeros need not pass through
  /// memory.
  Predicate whereKeysAreSeen(StageBuilder& stage, int max) const {
    Predicate seen;
    if (mapped_.hidden < 0) return seen;
    const auto add = [&](Operation operation) {
      operation.node = mapped_.scores;
      return stage.add(std::move(operation));
    };
    const int is_empty = add({.kind = Kind::Elementwise,
                              .dtype = DType::Bool,
                              .operands = {max, add({.value = -HUGE_VAL})},
                              .op = Op::Eq});
    const int number = add(
        {.kind = Kind::Elementwise, .dtype = DType::I32, .operands = {is_empty}, .op = Op::Cast});
    // A mask can test a value only as an index. This one is in range if it is 0, and never
    // reported.
    Operation index{
        .kind = Kind::CheckIndex, .dtype = DType::I64, .operands = {number}, .index = 1};
    index.mask.requireNegative(0);
    const int checked = add(std::move(index));
    seen.requireLess(-1, IndexExpr(*stage.space().operations[checked].variable));
    return seen;
  }

  /// An output before its division is a sum of exponentials too, and so merges as the row's does.
  std::array<int, 3> merge(const Operation& attention, const std::array<int, 3>& loaded) {
    const auto add = [&](Operation operation) {
      operation.node = attention.node;
      return combining_.add(std::move(operation));
    };
    const auto state = [&](int part) {
      return add({.kind = Kind::Merge,
                  .operands = {loaded[max_part], loaded.at(part)},
                  .combiner = Combiner::MaxSumExp,
                  .along = combining_.lastAxis().dependencies});
    };
    const int row = state(sum_part);
    const int max = add({.kind = Kind::Part, .operands = {row}, .part = max_part});
    const int sum = add({.kind = Kind::Part, .operands = {row}, .part = sum_part});
    const int total =
        add({.kind = Kind::Part, .operands = {state(attention_output)}, .part = sum_part});
    return {max, sum, add({.kind = Kind::Elementwise, .operands = {total, sum}, .op = Op::Div})};
  }

  const AttentionSpace& mapped_;
  const IterationSpace& original_;
  StageBuilder partial_;
  StageBuilder combining_;
};

}  // namespace

SplitAttention splitKeys(const AttentionSpace& mapped, int64_t splits, BufferId& next_buffer) {
  return KeySplitter(mapped, Quantity(splits, mapped.space.isDynamic())).run(next_buffer);
}

}  // namespace fusewright
