#include "plan/separate_checks.h"

#include <bit>

#include "ir/faults.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "sizes/extent_algebra.h"

namespace fusewright {
namespace {

/// Skips the views that show every element of their operand, so that each index is checked once.
NodeId withoutRepeats(const Graph& graph, NodeId id) {
  while (graph[id].isView() && graph[id].kind != NodeKind::Slice &&
         graph[id].kind != NodeKind::Window)
    id = graph[id].operands[0];
  return id;
}

class CheckAppender {
 public:
  explicit CheckAppender(Graph& graph) : graph_(graph) {}

  NodeId checkFor(NodeId id) {
    const NodeId tested = withoutRepeats(graph_, graph_[id].operands[1]);
    const bool is_condition = graph_[id].kind == NodeKind::Check;
    const Extent count = productOf(graph_[tested].shape);
    const Extent length = is_condition ? count : indexLimit(graph_, graph_[id]);
    const auto [known, is_new] = checks_.try_emplace({tested, length.str()});
    if (!is_new) return known->second;

    // The value does not matter, so the check gathers from a constant, or passes one on.
    if (!constant_)
      constant_ = add({.kind = NodeKind::Constant, .dtype = DType::Bool, .value = true});
    const NodeId table = add({.kind = NodeKind::Broadcast,
                              .dtype = DType::Bool,
                              .shape = {length},
                              .operands = {*constant_}});
    const NodeId flat = add({.kind = NodeKind::Reshape,
                             .dtype = graph_[tested].dtype,
                             .shape = {count},
                             .operands = {tested}});
    Node check{.kind = is_condition ? NodeKind::Check : NodeKind::Gather,
               .dtype = DType::Bool,
               .shape = {count},
               .operands = {table, flat},
               .fault = graph_[id].fault,
               .message = faultMessage(graph_, id),
               .location = graph_[id].location};
    if (!is_condition) check.axes = {0};
    known->second = add(std::move(check));
    return known->second;
  }

 private:
  NodeId add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return graph_.size() - 1;
  }

  Graph& graph_;
  std::optional<NodeId> constant_;
  std::map<std::pair<NodeId, std::string>, NodeId> checks_;
};

/// Has bit d set for axis d.
using AxisSet = uint32_t;

AxisSet allAxes(size_t rank) {
  return (AxisSet{1} << rank) - 1;
}

/// The axes of a reshape's operand whose positions depend on the axes `axes` of its result.
AxisSet beforeReshape(AxisSet axes, llvm::ArrayRef<Quantity> from, llvm::ArrayRef<Quantity> to) {
  AxisSet result = 0;
  for (size_t old_axis = 0; old_axis < from.size(); ++old_axis) {
    const int64_t outside = product(from.take_front(old_axis)).value;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      const int64_t new_outside = product(to.take_front(axis)).value;
      const bool overlap =
          outside < new_outside * to[axis].value && new_outside < outside * from[old_axis].value;
      if (overlap && (axes >> axis & 1) != 0) result |= AxisSet{1} << old_axis;
    }
  }
  return result;
}

/// A value's *cut* is the set of axes along which the kernels may compute only a part of it. Given
/// the cut of a node, this returns the cut of its operand `number`.
AxisSet cutOfOperand(const BoundGraph& bound, NodeId id, size_t number, AxisSet cut) {
  const Node& node = bound.graph()[id];
  const Quantities& shape = bound[node.operands[number]].shape;
  switch (node.kind) {
    case NodeKind::Elementwise:
    case NodeKind::Check:
    case NodeKind::Flip: return cut & allAxes(shape.size());
    case NodeKind::Broadcast: return cut >> (node.rank() - shape.size());
    case NodeKind::Reshape: return cut == 0 ? 0 : beforeReshape(cut, shape, bound[id].shape);
    case NodeKind::Slice:
    case NodeKind::Window: return (cut & allAxes(shape.size())) | AxisSet{1} << node.axes[0];
    case NodeKind::Gather: return number == 0 ? allAxes(shape.size()) : cut;
    // A slice of a pad or a cat may miss a whole operand.
    case NodeKind::Pad:
    case NodeKind::Cat: return (cut >> node.axes[0] & 1) != 0 ? allAxes(shape.size()) : cut;
    case NodeKind::Permute: {
      AxisSet result = 0;
      for (const auto& [axis, source] : llvm::enumerate(node.axes))
        result |= (cut >> axis & 1) << source;
      return result;
    }
    // Reductions, scans, products and writes are always computed whole.
    default: return 0;
  }
}

/// The cut of each node that the kernels compute. With several users, the smallest cut counts.
llvm::DenseMap<NodeId, AxisSet> findCuts(const BoundGraph& bound, llvm::ArrayRef<NodeId> stored) {
  llvm::DenseMap<NodeId, AxisSet> cuts;
  for (const NodeId id : stored) cuts[id] = 0;
  for (NodeId id = bound.graph().size() - 1; id >= 0; --id) {
    if (!cuts.contains(id) || bound[id].numel == 0) continue;
    for (const auto& [number, operand] : llvm::enumerate(bound.graph()[id].operands)) {
      const AxisSet cut = cutOfOperand(bound, id, number, cuts.at(id));
      AxisSet& least = cuts.try_emplace(operand, cut).first->second;
      if (std::popcount(cut) < std::popcount(least)) least = cut;
    }
  }
  return cuts;
}

/// Whether a value may differ between positions along any of these axes.
bool variesAlong(const BoundGraph& bound, NodeId id, AxisSet axes) {
  const Node& node = bound.graph()[id];
  if (node.kind == NodeKind::Broadcast)
    return variesAlong(bound, node.operands[0], cutOfOperand(bound, id, 0, axes));
  return llvm::any_of(llvm::enumerate(bound[id].shape), [&](const auto& axis) {
    return (axes >> axis.index() & 1) != 0 && axis.value() != 1;
  });
}

}  // namespace

std::vector<SeparateCheck> appendSeparateChecks(Graph& graph) {
  std::vector<SeparateCheck> checks;
  CheckAppender appender(graph);
  for (NodeId id = 0, end = graph.size(); id < end; ++id) {
    if (canFault(graph[id])) checks.push_back({.node = id, .check = appender.checkFor(id)});
  }
  return checks;
}

std::vector<SeparateCheck> chooseSeparateChecks(const BoundGraph& bound,
                                                llvm::ArrayRef<SeparateCheck> checks,
                                                llvm::ArrayRef<NodeId> stored, bool all) {
  if (checks.empty()) return {};
  const llvm::DenseMap<NodeId, AxisSet> cuts = findCuts(bound, stored);
  const auto tested = [&](const SeparateCheck& separate) {
    return bound.graph()[separate.node].operands[1];
  };
  const auto has_elements = [&](const SeparateCheck& separate) {
    return bound[tested(separate)].numel > 0;
  };
  llvm::DenseSet<NodeId> made;
  for (const SeparateCheck& separate : llvm::make_filter_range(checks, has_elements)) {
    const auto cut = cuts.find(separate.node);
    // No kernel runs a scatter into an empty tensor.
    const bool is_computed = cut != cuts.end() && bound[separate.node].numel > 0;
    if (!all && is_computed && !variesAlong(bound, tested(separate), cut->second))
      made.insert(separate.check);
  }
  std::vector<SeparateCheck> chosen;
  for (const SeparateCheck& separate : llvm::make_filter_range(checks, has_elements)) {
    if (made.insert(separate.check).second) chosen.push_back(separate);
  }
  return chosen;
}

}  // namespace fusewright
