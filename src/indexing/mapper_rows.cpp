// Maps the nodes that combine the elements of a row: reductions, scans and sorts.
#include <limits>

#include "indexing/mapper.h"
#include "indexing/short_reductions.h"

namespace fusewright {

int Mapper::scan(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  if (!isCollective(bound_, id)) {
    if (node.combiner != Combiner::Sum && node.combiner != Combiner::Prod)
      return pullAt(node.operands[0], &site);
    const int identity = add(id, {.value = identityOf(node.combiner, 0, node.dtype)});
    return add(id, {.kind = Kind::Elementwise,
                    .operands = {identity, pullAt(node.operands[0], &site)},
                    .op = node.combiner == Combiner::Sum ? Op::Add : Op::Mul});
  }
  // At its home every position is in bounds, and later elements need this one whatever the guard.
  return add(id, {.kind = Kind::Scan,
                  .operands = {pull(node.operands[0], {site.position})},
                  .index = site.position[node.axes[0]],
                  .combiner = node.combiner,
                  .along = axesAlong(node, site.position)});
}

int Mapper::sort(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  const int axis = node.axes[0];
  // A row of one key is rewritten away, so only some calls of this plan can have one.
  if (!isCollective(bound_, id)) throw TooGeneral();
  return add(id, {.kind = Kind::Sort,
                  .operands = {pull(node.operands[0], {site.position})},
                  .index = site.position[axis],
                  .kept = bound_[id].shape[axis].highest(),
                  .along = axesAlong(node, site.position)});
}

int Mapper::reduceRun(NodeId id, const Position& position) {
  const Node& node = graph_[id];
  const NodeId bounds = node.operands[1];
  const Axis axis = space_.axes.back();
  const Quantity rows = bound_[node.operands[0]].shape[1];
  const int start = pull(bounds, {{position[0], position[1] * node.step}});
  const int end = pull(bounds, {{position[0], position[1] * node.step + 1}});
  const int difference = add(id, graph_[bounds].dtype,
                             {.kind = Kind::Elementwise, .operands = {end, start}, .op = Op::Sub});
  // A run that is too long has the length -1.
  const IndexExpr length = indexOrMinusOne(id, difference, axis.extent + 1);
  Predicate in_run;
  in_run.requireLess(IndexExpr(*axis.variable), length);

  IndexExpr row = indexOrMinusOne(id, start, rows + 1) + IndexExpr(*axis.variable);
  if (node.operands.size() > 2)
    row = indexOrMinusOne(id, pull(node.operands[2], {{position[0], row}, in_run}), rows);
  const int element = pull(node.operands[0], {{position[0], row, position[2]}, in_run});
  const int state = add(id, {.kind = Kind::Reduce,
                             .operands = {element},
                             .index = length,
                             .mask = in_run,
                             .combiner = node.combiner,
                             .along = axis.variable->dependencies});
  return add(id, {.kind = Kind::Part, .operands = {state}});
}

int Mapper::reduce(NodeId id) {
  const Node& node = graph_[id];
  if (!isReduction(bound_, id))
    return add(id, {.value = identityOf(node.combiner, node.part, node.dtype)});
  const int state = stateOf(id);
  const DType part_type = space_.partTypes(space_.operations[state])[node.part];
  const int part = add(id, part_type, {.kind = Kind::Part, .operands = {state}, .part = node.part});
  if (part_type == node.dtype) return part;
  return add(id, {.kind = Kind::Elementwise, .operands = {part}, .op = Op::Cast});
}

int Mapper::spelledOut(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  Site element = site;
  Quantities extents;
  for (const int axis : node.axes) {
    extents.push_back(bound_[node.operands[0]].shape[axis].fixed());
    element.position.insert(element.position.begin() + axis, 0);
  }
  llvm::SmallVector<int, max_short_extent> elements;
  for (int64_t number = 0; number < product(extents).value; ++number) {
    for (const auto& [axis, index] : llvm::zip_equal(node.axes, unflatten(number, extents)))
      element.position[axis] = index;
    elements.push_back(pull(node.operands[0], element));
  }
  return spellOutReduction(graph_, id, elements, site.branch, space_);
}

int Mapper::stateOf(NodeId id) {
  const Node& node = graph_[id];
  const NodeId operand = node.operands[0];
  const Position position = placement_.operands[id];
  const Dependencies along = axesAlong(node, position);
  const int value = pull(operand, {position});
  for (const auto& [number, known] : llvm::enumerate(space_.operations)) {
    if (known.isState() && known.combiner == node.combiner && known.operands[0] == value &&
        known.along == along && graph_[known.node].axes == node.axes &&
        placement_.operands[known.node] == position)
      return static_cast<int>(number);
  }
  Operation state{.kind = Kind::Reduce,
                  .operands = {value},
                  .multiplied_in = node.multiplied_in,
                  .combiner = node.combiner,
                  .along = along};
  if (node.combiner == Combiner::ArgMax || node.combiner == Combiner::ArgMin)
    state.operands.push_back(positionInRow(id, position));
  return add(id, graph_[operand].dtype, std::move(state));
}

int Mapper::positionInRow(NodeId id, const Position& position) {
  const Node& node = graph_[id];
  IndexExpr flat;
  for (const int axis : node.axes)
    flat = flat * bound_[node.operands[0]].shape[axis] + position[axis];
  flat = recombine(flat);
  const DType dtype = flat.max() < std::numeric_limits<int32_t>::max() ? DType::I32 : DType::I64;
  return add(id, dtype, {.kind = Kind::Index, .index = flat});
}

}  // namespace fusewright
