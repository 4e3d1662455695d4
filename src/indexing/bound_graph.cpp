#include "indexing/bound_graph.h"

#include "indexing/size_algebra.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "support/dtype.h"

namespace fusewright {

Quantity product(llvm::ArrayRef<Quantity> factors) {
  Quantity result = 1;
  for (const Quantity factor : factors) result = result * factor;
  return result;
}

BoundGraph::BoundGraph(const Graph& graph, const Binding& binding, SizeAlgebra* algebra)
    : graph_(&graph), sizes_(binding.sizes), algebra_(algebra), values_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    BoundValue& value = values_[id];
    for (const auto& [extent, length] : llvm::zip_equal(graph[id].shape, binding.shapes[id])) {
      const Quantity size =
          algebra != nullptr ? evaluate(extent) : Quantity(length, !extent.constant());
      // An empty axis changes which kernels there are, and an axis of one element is dropped from
      // their spaces. So a size that varies must never be 0, and its typical value must not be 1.
      if (size.varies() && (size.lowest() < 1 || size.value == 1)) throw TooGeneral();
      value.shape.push_back(size);
    }
    value.count = product(value.shape);
    value.numel = value.count.value;
    value.storage.buffer = id;
    for (size_t axis = 0; axis < value.shape.size(); ++axis)
      value.storage.strides.push_back(product(llvm::ArrayRef(value.shape).drop_front(axis + 1)));
  }
}

Quantity BoundGraph::evaluate(const Extent& extent) const {
  if (algebra_ != nullptr && !extent.constant()) return algebra_->evaluate(extent);
  return {extent.evaluate(sizes_), !extent.constant()};
}

int64_t BoundGraph::bytes(NodeId id) const {
  return values_[id].numel * bytesOf((*graph_)[id].dtype);
}

void BoundGraph::setStrides(NodeId id, llvm::ArrayRef<int64_t> strides) {
  BoundValue& value = values_[id];
  auto inner_first = llvm::to_vector<4>(llvm::seq<size_t>(strides.size()));
  llvm::stable_sort(inner_first, [&](size_t a, size_t b) { return strides[a] < strides[b]; });

  // A stride that is a product of extents gets their formula. Any other becomes a parameter.
  Quantities dense{1};
  for (const size_t axis : inner_first) {
    Quantity& stride = value.storage.strides[axis];
    const Quantity* known =
        llvm::find_if(dense, [&](Quantity run) { return run.value == strides[axis]; });
    stride = known != dense.end() ? *known : Quantity(strides[axis], true);
    if (stride.value > 0 && value.shape[axis].value > 1)
      dense.push_back(stride * value.shape[axis]);
  }
}

}  // namespace fusewright
