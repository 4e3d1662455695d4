#include "indexing/short_axes.h"

#include "indexing/records.h"
#include "indexing/specialize.h"
#include "llvm/ADT/DenseMap.h"

namespace fusewright {
namespace {

bool mayUnroll(const IterationSpace& space, const Axis& axis) {
  const auto forbids = [&](const Operation& operation) {
    if ((operation.along & axis.variable->dependencies) != 0) return true;
    // Neighbours share their random bits, or their bytes. A scatter's writes must keep their order.
    const bool is_packed = operation.isAccess() && space.buffers[operation.buffer].packed;
    const bool scatters = operation.kind == Operation::Kind::Store && operation.isIndirect();
    return operation.kind == Operation::Kind::Random || is_packed || scatters;
  };
  return isShortExtent(axis.extent) && llvm::none_of(space.operations, forbids);
}

bool runsThroughFields(const IterationSpace& space, const Axis& axis) {
  return llvm::any_of(space.operations, [&](const Operation& access) {
    const Quantity stride = access.index.factorOf(*axis.variable);
    return access.isAccess() && !stride.varies() && stride != 0 &&
           std::abs(stride.value) <= max_record_length / axis.extent.value;
  });
}

/// Whether a spelled-out reduction, with as many elements as the axis, is the same all along it.
bool sharesAReduction(const BoundGraph& bound, const IterationSpace& space, const Axis& axis) {
  return llvm::any_of(space.operations, [&](const Operation& operation) {
    const Node& node = bound.graph()[operation.node];
    return node.kind == NodeKind::Reduce && operation.kind == Operation::Kind::Elementwise &&
           (operation.axes & axis.variable->dependencies) == 0 &&
           bound[node.operands[0]].numel == bound[operation.node].numel * axis.extent.value;
  });
}

}  // namespace

bool piecesRepeatWork(const IterationSpace& space, const Axis& axis) {
  llvm::SmallDenseMap<NodeId, const Predicate*> branches;
  return llvm::any_of(space.operations, [&](const Operation& operation) {
    if (operation.kind != Operation::Kind::Elementwise ||
        (operation.branch.dependencies() & axis.variable->dependencies) == 0)
      return false;
    return *branches.try_emplace(operation.node, &operation.branch).first->second !=
           operation.branch;
  });
}

std::optional<IterationSpace> unrollShortAxes(const BoundGraph& bound, IterationSpace space,
                                              bool keeps_vector_axes) {
  constexpr int64_t vector_lanes = 8;
  int64_t copies = 1;
  for (int number = static_cast<int>(space.axes.size()) - 1; number >= 0; --number) {
    const Axis& axis = space.axes[number];
    if (!mayUnroll(space, axis)) continue;
    const bool is_kept = keeps_vector_axes && copies > 1 && axis.extent.value % vector_lanes == 0;
    const bool gains = (!is_kept && runsThroughFields(space, axis)) ||
                       sharesAReduction(bound, space, axis) || piecesRepeatWork(space, axis);
    if (!gains) continue;
    copies *= axis.extent.value;
    if (copies > max_record_length) return std::nullopt;
    space = unrollAxis(bound, space, number);
    if (space.operations.size() > max_operations) return std::nullopt;
  }
  return mergeAxes(std::move(space));
}

}  // namespace fusewright
