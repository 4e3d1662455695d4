#include "simplify/strided_part.h"

#include <map>

namespace fusewright {
namespace {

// The limit bounds both the copies and the depth of the recursion.
constexpr size_t max_narrowed_nodes = 64;

class PartTaker {
 public:
  PartTaker(GraphBuilder& builder, int64_t first, int64_t step)
      : builder_(builder), first_(first), step_(step) {}

  Value take(NodeId id, int axis) {
    if (const auto known = parts_.find({id, axis}); known != parts_.end()) return known->second;
    // Adding nodes moves the old ones, so this is a copy.
    const Node node = builder_.graph()[id];
    const OptionalValue remade =
        ++visited_ <= max_narrowed_nodes && !node.ends_kernel ? remake(node, axis) : std::nullopt;
    const Value part =
        remade ? *remade
               : narrow(builder_.valueOf(id), axis, first_, node.shape[axis] / step_, step_);
    return parts_.emplace(std::pair(id, axis), part).first->second;
  }

 private:
  /// The part as the same op on parts of the operands, if the op allows that.
  OptionalValue remake(Node node, int axis) {
    if (node.operands.empty()) return std::nullopt;
    const NodeId x = node.operands[0];
    const Shape before = builder_.graph()[x].shape;
    // Broadcasts and reshapes match the axes from the last one.
    const int matched = axis - node.rank() + static_cast<int>(before.size());
    node.shape[axis] = node.shape[axis] / step_;
    node.name.clear();
    switch (node.kind) {
      case NodeKind::Elementwise: return builder_.add(node, partsOfOperands(node, axis));
      case NodeKind::Permute: return builder_.add(node, {take(x, node.axes[axis])});
      case NodeKind::Broadcast:
        if (matched < 0 || before[matched] == 1) return broadcast(builder_.valueOf(x), node.shape);
        if (!isMultipleOfStep(before[matched])) return std::nullopt;
        return broadcast(take(x, matched), node.shape);
      case NodeKind::Reshape:
        if (matched < 0 || !isMultipleOfStep(before[matched]) ||
            !llvm::equal(llvm::drop_begin(before, matched + 1),
                         llvm::drop_begin(node.shape, axis + 1)))
          return std::nullopt;
        return reshape(take(x, matched), node.shape);
      case NodeKind::Gather:
        if (node.axes[0] != axis) return std::nullopt;
        return builder_.add(node, {builder_.valueOf(x), take(node.operands[1], axis)});
      case NodeKind::Cat: {
        const auto is_single = [&](NodeId id) { return builder_.graph()[id].shape[axis] == 1; };
        if (node.axes[0] != axis || node.shape[axis] != 1 ||
            !llvm::all_of(node.operands, is_single))
          return std::nullopt;
        return builder_.valueOf(node.operands[first_]);
      }
      default: return std::nullopt;
    }
  }

  std::vector<Value> partsOfOperands(const Node& node, int axis) {
    std::vector<Value> parts;
    for (const NodeId id : node.operands)
      parts.push_back(builder_.graph()[id].rank() == 0 ? builder_.valueOf(id) : take(id, axis));
    return parts;
  }

  bool isMultipleOfStep(const Extent& extent) const {
    const std::optional<int64_t> length = extent.constant();
    return length && *length > 0 && *length % step_ == 0;
  }

  GraphBuilder& builder_;
  int64_t first_;
  int64_t step_;
  size_t visited_ = 0;
  std::map<std::pair<NodeId, int>, Value> parts_;
};

}  // namespace

Value stridedPart(const Value& x, int axis, int64_t first, int64_t step) {
  GraphBuilder& builder = GraphBuilder::of(x);
  return PartTaker(builder, first, step).take(builder.idOf(x), axis);
}

}  // namespace fusewright
