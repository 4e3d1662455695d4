// Maps the nodes that take an index from data: gathers, scatters and checks.
#include "indexing/mapper.h"
#include "indexing/value_range.h"
#include "ir/faults.h"
#include "ir/writes.h"

namespace fusewright {

Site Mapper::indexedSite(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  const Quantity extent = bound_[indexedValue(node)].shape[axis];
  Site picked{site.position};
  // A main loop's loads rely on the check, and only a checked index shows that writes may
  // collide.
  const bool may_skip_check = placement_.contractions.empty() && node.kind == NodeKind::Gather;
  if (may_skip_check && (node.in_range || rangeOf(bound_, node.operands[1]).isIndexBelow(extent))) {
    picked.position[axis] = provenIndex(node.operands[1], site, extent);
    return picked;
  }
  const int checked = add(id, DType::I64,
                          {.kind = Kind::CheckIndex,
                           .operands = {pull(node.operands[1], site)},
                           .index = extent,
                           .mask = site.guard});
  picked.position[axis] = IndexExpr(*space_.operations[checked].variable);
  picked.guard.requireLess(-1, picked.position[axis]);
  return picked;
}

IndexExpr Mapper::provenIndex(NodeId id, const Site& site, Quantity limit) {
  const Node& node = graph_[id];
  const ValueRange range = rangeOf(bound_, id);
  if (const std::optional<Quantity> number = range.exact()) return *number;
  const Quantity count = range.isIndexBelow(limit) ? range.high.value() + 1 : limit;
  const auto is_index = [&](NodeId operand) {
    return rangeOf(bound_, operand).isIndexBelow(limit);
  };
  if (llvm::binary_search(segment_.nodes, id) && llvm::all_of(node.operands, is_index)) {
    const auto operand = [&](size_t number) {
      const NodeId part = node.operands[number];
      return provenIndex(part, graph_[part].rank() == 0 ? Site() : site, limit);
    };
    if (node.isView())
      return provenIndex(node.operands[0],
                         {throughView(bound_, id, site.position), site.guard, site.branch}, limit);
    if (node.is(Op::Add) && node.dtype == DType::I64) return operand(0) + operand(1);
    if (node.is(Op::Mul) && node.dtype == DType::I64) {
      if (const std::optional<Quantity> factor = rangeOf(bound_, node.operands[1]).exact())
        return operand(0) * *factor;
    }
  }
  const int index = add(id, DType::I64,
                        {.kind = Kind::CheckIndex,
                         .operands = {pull(id, site)},
                         .index = count,
                         .mask = site.guard,
                         .is_proven = true});
  return IndexExpr(*space_.operations[index].variable);
}

int Mapper::gather(NodeId id, const Site& site) {
  const NodeId x = graph_[id].operands[0];
  const Site picked = indexedSite(id, site);
  if (bound_[x].numel == 0) {
    // Nothing can be read, but the check must still run.
    return add(id, {.kind = Kind::Select, .operands = {zero(id), zero(id)}, .mask = picked.guard});
  }
  return readIf(id, x, {picked.position, site.guard, site.branch}, picked.guard,
                [&] { return zero(id); });
}

void Mapper::write(NodeId id, const Position& home) {
  const Node& node = graph_[id];
  const int value = pull(node.operands[2], {home});
  Site site = node.kind == NodeKind::Scatter ? indexedSite(id, {home}) : Site{home};
  const auto views = viewsOfWrite(graph_, node);
  for (const NodeId view : llvm::reverse(views))
    site.position = throughView(bound_, view, std::move(site.position));
  store(id, value, site);
}

int Mapper::check(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  if (rangeOf(bound_, node.operands[1]).isTrue()) return pull(node.operands[0], site);
  const int fails = add(id, DType::Bool,
                        {.kind = Kind::Elementwise,
                         .operands = {pull(node.operands[1], site)},
                         .op = Op::BitwiseNot});
  const int index =
      add(id, DType::I32, {.kind = Kind::Elementwise, .operands = {fails}, .op = Op::Cast});
  const int checked =
      add(id, DType::I64,
          {.kind = Kind::CheckIndex, .operands = {index}, .index = 1, .mask = site.guard});
  Predicate holds;
  holds.requireLess(-1, IndexExpr(*space_.operations[checked].variable));
  return add(
      id,
      {.kind = Kind::Select, .operands = {pull(node.operands[0], site), zero(id)}, .mask = holds});
}

IndexExpr Mapper::indexOrMinusOne(NodeId id, int value, Quantity limit) {
  Predicate nowhere;
  nowhere.requireNegative(0);
  const int checked =
      add(id, DType::I64,
          {.kind = Kind::CheckIndex, .operands = {value}, .index = limit, .mask = nowhere});
  return IndexExpr(*space_.operations[checked].variable);
}

}  // namespace fusewright
