#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

class IdentityRemover {
 public:
  explicit IdentityRemover(const Graph& graph)
      : graph_(graph), sources_(graph.size()), is_true_(graph.size()) {}

  Graph run() {
    GraphCopier copier(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const std::optional<NodeId> same = identityOperandOf(node);
      if (same)
        copier.redirect(id, copier.newId(*same));
      else
        copier.keep(id, copier.translated(id));
      sources_[id] = node.isView() ? sources_[node.operands[0]] : id;
      if (same) sources_[id] = sources_[*same];
      is_true_[id] = isAlwaysTrue(graph_[sources_[id]]);
    }
    return std::move(copier).finish();
  }

 private:
  bool isConstant(NodeId id, const Scalar& value) const {
    const Node& source = graph_[sources_[id]];
    return source.kind == NodeKind::Constant && source.value == value;
  }

  bool isAlwaysTrue(const Node& node) const {
    if (node.kind == NodeKind::Constant) return node.value == Scalar(true);
    if (node.is(Op::BitwiseAnd)) return is_true_[node.operands[0]] && is_true_[node.operands[1]];
    if (!node.is(Op::Ge)) return false;
    const Node& left = graph_[sources_[node.operands[0]]];
    return left.kind == NodeKind::Iota && left.dtype == DType::I64 &&
           isConstant(node.operands[1], int64_t{0});
  }

  /// Whether the node leaves its other operand as it is, if `operand` is one of the two.
  bool isNeutralIn(const Node& node, NodeId operand) const {
    if (node.is(Op::BitwiseAnd)) return is_true_[operand];
    return categoryOf(node.dtype) == Category::Integer &&
           isConstant(operand, int64_t{node.is(Op::Mul)});
  }

  /// The x of an integer x + 0 or x * 1, or of x & true, if the node is one of those.
  std::optional<NodeId> identityOperandOf(const Node& node) const {
    if (!node.is(Op::Add) && !node.is(Op::Mul) && !node.is(Op::BitwiseAnd)) return std::nullopt;
    for (const int side : {0, 1}) {
      const Node& kept = graph_[node.operands[side]];
      if (isNeutralIn(node, node.operands[1 - side]) && kept.shape == node.shape &&
          kept.host_scalar == node.host_scalar)
        return node.operands[side];
    }
    return std::nullopt;
  }

  const Graph& graph_;
  /// For each node, the one that its elements come from, through views and identities.
  std::vector<NodeId> sources_;
  /// Whether all of a node's elements are the bool true.
  std::vector<bool> is_true_;
};

}  // namespace

Graph removeIdentities(const Graph& graph) {
  return IdentityRemover(graph).run();
}

}  // namespace fusewright
