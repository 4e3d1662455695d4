#include "indexing/strided_view.h"

#include <numeric>

#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Each new axis is cut from a run of old ones that step through memory as one axis would.
std::optional<Quantities> reshaped(llvm::ArrayRef<Quantity> from, llvm::ArrayRef<Quantity> strides,
                                   llvm::ArrayRef<Quantity> to) {
  Quantities result(to.size(), 1);
  size_t old_axis = from.size();
  Quantity rest = 1;
  Quantity stride = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    while (!alwaysDivides(to[axis], rest)) {
      if (old_axis == 0) return std::nullopt;
      if (from[--old_axis] == 1) continue;
      if (rest == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * rest) return std::nullopt;
      rest = rest * from[old_axis];
    }
    result[axis] = stride;
    stride = stride * to[axis];
    rest = rest / to[axis];
  }
  return result;
}

bool applyView(const BoundGraph& bound, NodeId id, Storage& storage) {
  const Node& node = bound.graph()[id];
  const Quantities& from = bound[node.operands[0]].shape;
  const Quantities old = storage.strides;
  switch (node.kind) {
    case NodeKind::Broadcast:
      for (const auto& [stride, extent] : llvm::zip_equal(storage.strides, from))
        stride = extent == 1 ? 0 : stride;
      storage.strides.insert(storage.strides.begin(), node.rank() - from.size(), 0);
      return true;
    case NodeKind::Permute:
      for (const auto& [axis, source] : llvm::enumerate(node.axes))
        storage.strides[axis] = old[source];
      return true;
    case NodeKind::Slice:
      storage.offset = storage.offset + bound.evaluate(node.extent) * old[node.axes[0]];
      if (bound[id].shape[node.axes[0]] != 1)
        storage.strides[node.axes[0]] = old[node.axes[0]] * node.step;
      return true;
    case NodeKind::Reshape: {
      const std::optional<Quantities> strides = reshaped(from, old, bound[id].shape);
      storage.strides = strides.value_or(old);
      return strides.has_value();
    }
    default: return false;
  }
}

}  // namespace

std::optional<Storage> storageThroughViews(const BoundGraph& bound, NodeId id) {
  llvm::SmallVector<NodeId, 8> chain;
  for (; bound.graph()[id].isView(); id = bound.graph()[id].operands[0]) chain.push_back(id);
  Storage storage = bound[id].storage;
  for (const NodeId view : llvm::reverse(chain)) {
    if (!applyView(bound, view, storage)) return std::nullopt;
  }
  storage.alignment = static_cast<int>(
      std::gcd(storage.alignment, storage.offset.divisor() * bytesOf(bound.graph()[id].dtype)));
  return storage;
}

Quantities denseStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<size_t> inner_first) {
  Quantities strides(shape.size());
  Quantity run = 1;
  for (const size_t axis : inner_first) strides[axis] = std::exchange(run, run * shape[axis]);
  return strides;
}

bool sameStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<Quantity> a,
                 llvm::ArrayRef<Quantity> b) {
  return llvm::all_of(llvm::zip_equal(shape, a, b), [](const auto& axis) {
    const auto& [extent, first, second] = axis;
    return extent == 1 || first == second;
  });
}

}  // namespace fusewright
