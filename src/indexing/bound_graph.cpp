#include "indexing/bound_graph.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "support/dtype.h"

namespace fusewright {

Quantity product(llvm::ArrayRef<Quantity> factors) {
  Quantity result = 1;
  for (const Quantity factor : factors) result = result * factor;
  return result;
}

BoundGraph::BoundGraph(const Graph& graph, const Binding& binding)
    : graph_(&graph), sizes_(binding.sizes), values_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    BoundValue& value = values_[id];
    for (const auto& [extent, length] : llvm::zip_equal(graph[id].shape, binding.shapes[id]))
      value.shape.emplace_back(length, !extent.constant());
    value.numel = product(value.shape).value;
    value.storage.buffer = id;
    for (size_t axis = 0; axis < value.shape.size(); ++axis)
      value.storage.strides.push_back(product(llvm::ArrayRef(value.shape).drop_front(axis + 1)));
  }
}

Quantity BoundGraph::evaluate(const Extent& extent) const {
  return {extent.evaluate(sizes_), !extent.constant()};
}

int64_t BoundGraph::bytes(NodeId id) const {
  return values_[id].numel * bytesOf((*graph_)[id].dtype);
}

void BoundGraph::setStrides(NodeId id, llvm::ArrayRef<int64_t> strides) {
  BoundValue& value = values_[id];
  auto inner_first = llvm::to_vector<4>(llvm::seq<size_t>(strides.size()));
  llvm::stable_sort(inner_first, [&](size_t a, size_t b) { return strides[a] < strides[b]; });

  // A stride that follows from the extents changes only when they do. Any other may change freely.
  Quantity dense = 1;
  for (const size_t axis : inner_first) {
    Quantity& stride = value.storage.strides[axis];
    stride = dense == strides[axis] ? dense : Quantity(strides[axis], true);
    if (stride.value > 0 && value.shape[axis].value > 1) dense = stride * value.shape[axis];
  }
}

}  // namespace fusewright
