#include "plan/layouts.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "schedule/library.h"

namespace fusewright {
namespace {

/// For each axis, about how far one step along it moves in the input that the value comes from; 0
/// if it does not move. Only their order matters.
using Steps = llvm::SmallVector<double, 4>;

/// A step along a new axis is a step of some length along the old axis that it falls in.
Steps reshaped(const Steps& steps, llvm::ArrayRef<Quantity> from, llvm::ArrayRef<Quantity> to) {
  Steps result(to.size());
  size_t old_axis = from.size();
  int64_t old_place = 1;
  int64_t place = 1;
  for (size_t axis = to.size(); axis-- > 0; place *= to[axis].value) {
    if (to[axis] == 1) continue;
    while (old_place * from[old_axis - 1].value <= place) old_place *= from[--old_axis].value;
    result[axis] =
        steps[old_axis - 1] * static_cast<double>(place) / static_cast<double>(old_place);
    // An axis that repeats each element moves as the first of its old axes that moves at all.
    while (result[axis] == 0 && old_place * from[old_axis - 1].value < place * to[axis].value) {
      old_place *= from[--old_axis].value;
      result[axis] = steps[old_axis - 1];
    }
  }
  return result;
}

/// The operand whose layout a value follows, or the value itself. Among equals it is the one with
/// the newest origin, since a residual stream goes on meeting results like that one.
NodeId sourceOf(const Node& node, NodeId id, llvm::ArrayRef<Steps> known,
                llvm::ArrayRef<NodeId> origins) {
  if (node.isGiven() || node.operands.empty() || node.isContraction()) return id;
  // Other nodes align their axes with an operand's last ones. A write through a view may have an
  // operand with more axes, which says nothing about its own.
  const bool maps_axes = node.kind == NodeKind::Reshape || node.kind == NodeKind::Reduce;
  auto candidates = llvm::to_vector(node.operands);
  llvm::erase_if(candidates, [&](NodeId operand) {
    return !maps_axes && std::ssize(known[operand]) > node.rank();
  });
  if (candidates.empty()) return id;
  const auto weight = [&](NodeId operand) {
    return std::pair(llvm::count_if(known[operand], [](double step) { return step > 0; }),
                     origins[operand]);
  };
  return *llvm::max_element(candidates, [&](NodeId a, NodeId b) { return weight(a) < weight(b); });
}

Steps stepsOf(const BoundGraph& bound, NodeId id, NodeId source, llvm::ArrayRef<Steps> known) {
  const Node& node = bound.graph()[id];
  Steps steps;
  if (node.isGiven()) {
    for (const Quantity stride : bound[id].storage.strides)
      steps.push_back(static_cast<double>(std::abs(stride.value)));
    return steps;
  }
  if (node.kind == NodeKind::StreamContract) {
    // A kernel stores whole vectors only along the columns, also if a transpose follows.
    steps.assign(node.rank() - 2, 0);
    steps.append({static_cast<double>(bound[id].shape.back().value), 1});
    return steps;
  }
  if (source == id || bound[id].numel == 0) return Steps(node.rank());

  steps = known[source];
  if (node.kind == NodeKind::Reshape) return reshaped(steps, bound[source].shape, bound[id].shape);
  if (node.kind == NodeKind::Permute) {
    for (const auto& [axis, from] : llvm::enumerate(node.axes)) steps[axis] = known[source][from];
  } else if (node.kind == NodeKind::Reduce) {
    for (const int axis : llvm::reverse(node.axes)) steps.erase(steps.begin() + axis);
  } else if (node.kind == NodeKind::Window) {
    steps.push_back(known[source][node.axes[0]] / 2);
  }
  steps.insert(steps.begin(), node.rank() - steps.size(), 0);
  return steps;
}

/// Axes that do not move, such as a broadcast's, keep their places.
void layOut(BoundValue& value, const Steps& steps) {
  const auto moves = [&](size_t axis) { return steps[axis] > 0; };
  auto order = llvm::to_vector<4>(llvm::seq(steps.size()));
  auto moving = llvm::to_vector<4>(llvm::make_filter_range(order, moves));
  llvm::stable_sort(moving, [&](size_t a, size_t b) { return steps[a] > steps[b]; });
  Quantity stride = 1;
  for (const size_t place : llvm::reverse(order)) {
    const size_t axis = moves(place) ? moving.pop_back_val() : place;
    value.storage.strides[axis] = stride;
    stride = stride * value.shape[axis];
  }
}

}  // namespace

void followInputLayouts(BoundGraph& bound) {
  std::vector<Steps> known;
  // The last result of a call that each value follows. Inputs are all equally old.
  std::vector<NodeId> origins;
  for (NodeId id = 0; id < bound.graph().size(); ++id) {
    const Node& node = bound.graph()[id];
    const NodeId source = sourceOf(node, id, known, origins);
    const bool is_result = node.isGiven() && node.kind != NodeKind::Input;
    origins.push_back(source != id ? origins[source] : is_result ? id : 0);
    if (node.isProduct()) bound[id].storage.strides = libraryStrides(node, bound[id].shape);
    Steps steps = stepsOf(bound, id, source, known);
    for (auto [step, extent] : llvm::zip_equal(steps, bound[id].shape))
      step = extent == 1 ? 0 : step;
    if (!node.isGiven()) layOut(bound[id], steps);
    known.push_back(std::move(steps));
  }
}

}  // namespace fusewright
