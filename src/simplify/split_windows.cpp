#include "simplify/split_windows.h"

#include "simplify/expansion.h"

namespace fusewright {
namespace {

// A shorter window is unrolled in the kernel that uses it, which needs no memory between.
constexpr int64_t least_split_size = 25;

bool isPlainReduction(const Node& node) {
  return node.kind == NodeKind::Reduce &&
         llvm::is_contained({Combiner::Sum, Combiner::Max, Combiner::Min}, node.combiner);
}

}  // namespace

std::optional<SplitWindows> SplitWindows::of(const Value& x, llvm::ArrayRef<int> axes,
                                             RewriteContext& context) {
  // The number of windows decides on the split, and so on the order of a sum.
  if (context.target.batch_invariant || axes.size() != 1 || axes[0] != x.rank() - 1)
    return std::nullopt;
  GraphBuilder& builder = GraphBuilder::of(x);
  NodeId id = builder.idOf(x);
  llvm::SmallVector<Node, 2> casts;
  for (; builder.graph()[id].is(Op::Cast); id = builder.graph()[id].operands[0])
    casts.push_back(builder.graph()[id]);
  const Node window = builder.graph()[id];
  if (window.kind != NodeKind::Window || window.step != 1) return std::nullopt;
  const std::optional<int64_t> size = window.shape.back().constant();
  const int axis = window.axes[0];
  if (!size || *size < context.target.threshold(least_split_size, 4) ||
      !context.guards.isAtMost(*size / 2, window.shape[axis]))
    return std::nullopt;

  Value source = builder.valueOf(window.operands[0]);
  for (Node& conversion : llvm::reverse(casts)) {
    conversion.shape = source.shape();
    conversion.name.clear();
    source = builder.add(conversion, {source});
  }
  return SplitWindows(x, source, axis, *size);
}

SplitWindows::SplitWindows(Value windows, Value source, int axis, int64_t size)
    : windows_(std::move(windows)), source_(std::move(source)), axis_(axis), size_(size) {
  const auto steps = [&](int64_t length) { return length + size / length + size % length; };
  for (int64_t length = 2; length * length <= 2 * size; ++length) {
    if (steps(length) <= steps(block_length_)) block_length_ = length;
  }
}

Value SplitWindows::blocks() const {
  return unfold(source_, axis_, block_length_, 1);
}

Value SplitWindows::byWindow(const Value& results) const {
  const int64_t count = size_ / block_length_;
  const Value spans = unfold(stored(results), axis_, (count - 1) * block_length_ + 1, 1);
  return narrow(narrow(spans, axis_, 0, windows_.shape()[axis_]), -1, 0, count, block_length_);
}

OptionalValue SplitWindows::remainder() const {
  const int64_t length = size_ % block_length_;
  if (length == 0) return std::nullopt;
  return narrow(windows_, -1, size_ - length, length);
}

Graph splitWindows(const Graph& graph, RewriteContext& context) {
  return expandNodes(graph, isPlainReduction, [&](NodeId id, llvm::ArrayRef<Value> operands) {
    const Node& node = graph[id];
    const auto split = SplitWindows::of(operands[0], node.axes, context);
    if (!split) return GraphBuilder::of(operands).add(node, operands);
    const auto along_last = [&](const Value& x) {
      return reduce(x, node.combiner, 0, {x.rank() - 1});
    };
    Value of_blocks = along_last(split->byWindow(along_last(split->blocks())));
    const OptionalValue remainder = split->remainder();
    if (!remainder) return of_blocks;
    const Value of_remainder = along_last(*remainder);
    if (node.combiner == Combiner::Sum) return of_blocks + of_remainder;
    return node.combiner == Combiner::Max ? maximum(of_blocks, of_remainder)
                                          : minimum(of_blocks, of_remainder);
  });
}

}  // namespace fusewright
