#include "indexing/attention_space.h"

#include "indexing/mapper.h"

namespace fusewright {
namespace {

Position withMore(Position position, llvm::ArrayRef<IndexExpr> more) {
  llvm::append_range(position, more);
  return position;
}

class AttentionMapper {
 public:
  AttentionMapper(const BoundGraph& bound, const Segment& segment)
      : bound_(bound), graph_(bound.graph()), segment_(segment) {
    for (const NodeId id : segment.nodes) {
      if (graph_[id].kind == NodeKind::Scores) scores_ = id;
      if (graph_[id].kind == NodeKind::Attention) attention_ = id;
    }
  }

  bool valuesFitKeys() const {
    const auto size_of = [&](NodeId id) { return bound_[id].shape.back(); };
    return (size_of(operandOf(attention_, 1)) - size_of(operandOf(scores_, 0))).highest() <= 0;
  }

  /// With `as_keys`, a value's columns run along a key's.
  OrRefusal<AttentionSpace> run(bool as_keys) const {
    Quantities extents(rowsOf(operandOf(attention_, 0)));
    llvm::erase(extents, Quantity(1));
    while (true) {
      AttentionSpace mapped{.space = spaceOver(extents),
                            .operand_type = graph_[scores_].operandType(),
                            .scores = scores_};
      const std::optional<Refusal> refusal = mapOnto(mapped, as_keys);
      // That parts the heads of a group from the groups.
      if (splitAnAxis(*mapped.space.pool, mapped.queryAxes(), extents)) continue;
      if (refusal) return *refusal;
      const std::vector<Operation>& operations = mapped.space.operations;
      mapped.rows = (bit(static_cast<int>(extents.size())) - 1) & ~operations[mapped.key].axes &
                    ~operations[mapped.value].axes;
      return mapped;
    }
  }

 private:
  NodeId operandOf(NodeId id, int number) const { return graph_[id].operands[number]; }
  llvm::ArrayRef<Quantity> rowsOf(NodeId id) const {
    return llvm::ArrayRef(bound_[id].shape).drop_back();
  }

  IterationSpace spaceOver(Quantities extents) const {
    for (const NodeId id : {scores_, operandOf(scores_, 0), operandOf(attention_, 1)})
      extents.push_back(bound_[id].shape.back());
    return emptySpace(extents);
  }

  /// The homes of what the kernel itself computes, and of all that follows from it.
  Placement place(const Position& query, const Position& score, const IndexExpr& column) const {
    Placement placement;
    llvm::DenseMap<NodeId, Position> following;
    placement.homes[scores_] = score;
    for (const NodeId id : segment_.nodes) {
      const Node& node = graph_[id];
      const auto* from = llvm::find_if(node.operands, [&](NodeId own) {
        return following.contains(own) && follows(bound_, id, own);
      });
      if (node.kind == NodeKind::Attention) {
        following[id] = placement.homes[id] =
            node.part == attention_output ? withMore(query, column) : query;
      } else if (from != node.operands.end()) {
        const Position before = following[*from];
        following[id] = placement.homes[id] = node.isView() ? intoView(bound_, id, before) : before;
      }
    }
    return placement;
  }

  std::optional<Refusal> mapOnto(AttentionSpace& mapped, bool as_keys) const {
    const auto index = [](const Axis& axis) {
      return axis.extent == 1 ? IndexExpr() : IndexExpr(*axis.variable);
    };
    IndexExpr row;
    for (const Axis& axis : mapped.queryAxes()) row = row * axis.extent + index(axis);
    const IndexExpr key = index(mapped.keys());
    const IndexExpr step = index(mapped.depth());
    const IndexExpr column = index(mapped.width());
    const Position of_scores = unflatten(row, rowsOf(scores_));
    const Position of_logits = unflatten(row, rowsOf(operandOf(attention_, 0)));
    const auto batch = [](const Position& rows) { return Position(rows.begin(), rows.end() - 1); };

    std::vector<Demand> demands{
        {operandOf(scores_, 0), withMore(of_scores, step), &mapped.query},
        {operandOf(scores_, 1), withMore(batch(of_scores), {step, key}), &mapped.key},
        {operandOf(attention_, 1), withMore(batch(of_logits), {key, as_keys ? step : column}),
         &mapped.value},
        {operandOf(attention_, 0), withMore(of_logits, key), &mapped.logit}};
    if (graph_[attention_].operands.size() > 2)
      demands.push_back({operandOf(attention_, 2), withMore(of_logits, key), &mapped.hidden});
    if (graph_[attention_].operands.size() > 3)
      demands.push_back({operandOf(attention_, 3), {}, &mapped.may_skip});
    return mapOperations(bound_, segment_, place(of_logits, withMore(of_scores, key), column),
                         demands, mapped.space);
  }

  const BoundGraph& bound_;
  const Graph& graph_;
  const Segment& segment_;
  NodeId scores_ = 0;
  NodeId attention_ = 0;
};

}  // namespace

int AttentionSpace::asOperand(int id) const {
  const Operation& own = space.operations[id];
  const bool widens = own.is(Op::Cast) && space.operations[own.operands[0]].dtype == operand_type;
  return widens ? own.operands[0] : id;
}

bool AttentionSpace::isLoaded(int id) const {
  const Operation& own = space.operations[asOperand(id)];
  return own.kind == Operation::Kind::Load && own.dtype == operand_type;
}

bool follows(const BoundGraph& bound, NodeId user, NodeId operand) {
  const NodeKind kind = bound.graph()[user].kind;
  return kind == NodeKind::Reshape || kind == NodeKind::Permute ||
         (kind == NodeKind::Elementwise && bound[user].shape == bound[operand].shape);
}

OrRefusal<AttentionSpace> mapAttention(const BoundGraph& bound, const Segment& segment) {
  const AttentionMapper mapper(bound, segment);
  if (mapper.valuesFitKeys()) {
    OrRefusal<AttentionSpace> answer = mapper.run(true);
    const auto* mapped = std::get_if<AttentionSpace>(&answer);
    if (mapped != nullptr && mapped->isLatent()) return answer;
  }
  return mapper.run(false);
}

}  // namespace fusewright
