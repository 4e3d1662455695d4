#include "reference/views.h"

#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Numbers = std::vector<int64_t>;

/// A tensor in the memory of `x`, which starts `offset` elements later.
Tensor restride(const Tensor& x, const Numbers& shape, const Numbers& strides, int64_t offset = 0) {
  void* data = static_cast<std::byte*>(x.data()) + offset * bytesOf(x.dtype());
  return {data, x.dtype(), shape, strides, x.place(), x.owner()};
}

Tensor emptyView(const Tensor& x, const Numbers& shape) {
  return restride(x, shape, stridesOf(Layout::RowMajor, shape));
}

Tensor steppedView(const Tensor& x, const Numbers& shape, int axis, int64_t start, int64_t step) {
  Numbers strides = x.strides();
  // Only a step that is taken is known not to overflow.
  if (shape[axis] > 1) strides[axis] *= step;
  const bool has_window_axis = shape.size() > strides.size();
  if (has_window_axis) strides.push_back(x.strides()[axis]);
  return restride(x, shape, strides, start * x.strides()[axis]);
}

Tensor flippedView(const Tensor& x, llvm::ArrayRef<int> axes) {
  Numbers strides = x.strides();
  int64_t offset = 0;
  for (const int axis : axes) {
    offset += (x.shape()[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  return restride(x, x.shape(), strides, offset);
}

/// Neighbouring axes that are coalesced: they step through memory as one axis would.
struct CoalescedAxes {
  int64_t extent = 1;
  int64_t stride = 1;
};

/// Coalesces the axes of x as far as its strides allow. The groups come outermost first.
std::vector<CoalescedAxes> coalesceAxes(const Tensor& x) {
  std::vector<CoalescedAxes> groups;
  for (size_t axis = 0; axis < x.shape().size(); ++axis) {
    const CoalescedAxes next = {x.shape()[axis], x.strides()[axis]};
    if (next.extent == 1) continue;
    if (!groups.empty() && groups.back().stride == next.extent * next.stride) {
      groups.back() = {groups.back().extent * next.extent, next.stride};
    } else {
      groups.push_back(next);
    }
  }
  return groups;
}

/// Cuts each new axis from a group of coalesced axes. Returns nothing if an axis would span two
/// groups, since no stride can express that.
std::optional<Tensor> reshapedView(const Tensor& x, const Numbers& shape) {
  std::vector<CoalescedAxes> groups = coalesceAxes(x);
  Numbers strides(shape.size());
  CoalescedAxes rest;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (rest.extent == 1 && !groups.empty()) {
      rest = groups.back();
      groups.pop_back();
    }
    if (rest.extent % shape[axis] != 0) return std::nullopt;
    strides[axis] = rest.stride;
    rest = {rest.extent / shape[axis], rest.stride * shape[axis]};
  }
  return restride(x, shape, strides);
}

}  // namespace

Tensor narrowView(const Tensor& x, int axis, int64_t start, int64_t length) {
  Numbers shape = x.shape();
  shape[axis] = length;
  return numelOf(shape) == 0 ? emptyView(x, shape) : steppedView(x, shape, axis, start, 1);
}

Tensor permutedView(const Tensor& x, llvm::ArrayRef<int> axes) {
  Numbers shape;
  Numbers strides;
  for (const int axis : axes) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return restride(x, shape, strides);
}

Tensor broadcastView(const Tensor& x, const Numbers& shape) {
  Numbers strides(shape.size(), 0);
  const size_t new_axes = shape.size() - x.shape().size();
  for (size_t axis = 0; axis < x.shape().size(); ++axis) {
    if (x.shape()[axis] == shape[new_axes + axis]) strides[new_axes + axis] = x.strides()[axis];
  }
  return restride(x, shape, strides);
}

std::optional<Tensor> stridedView(const Graph& graph, const Binding& binding, NodeId id,
                                  const Tensor& x) {
  const Node& node = graph[id];
  const Numbers shape(binding.shapes[id].begin(), binding.shapes[id].end());
  if (numelOf(shape) == 0) return emptyView(x, shape);
  switch (node.kind) {
    case NodeKind::Broadcast: return broadcastView(x, shape);
    case NodeKind::Permute: return permutedView(x, node.axes);
    case NodeKind::Reshape: return reshapedView(x, shape);
    case NodeKind::Slice:
      return steppedView(x, shape, node.axes[0], node.extent.evaluate(binding.sizes), node.step);
    case NodeKind::Flip: return flippedView(x, node.axes);
    case NodeKind::Window: return steppedView(x, shape, node.axes[0], 0, node.step);
    default: FW_BUG("{} is no view", describe(graph, id));
  }
}

Tensor viewOutput(const Graph& graph, const Binding& binding, const Output& output,
                  const Tensor& input) {
  std::vector<NodeId> chain;
  for (NodeId id = output.node; graph[id].isView(); id = graph[id].operands[0]) chain.push_back(id);

  Tensor tensor = input;
  for (auto id = chain.rbegin(); id != chain.rend(); ++id) {
    const std::optional<Tensor> view = stridedView(graph, binding, *id, tensor);
    if (!view) {
      throwUserError(
          "{}the output '{}' is declared a view, but no strides reshape {} with the strides {} "
          "to {}; return it as an ordinary output, which is a copy",
          locationPrefix(graph, graph[*id].location), output.name,
          typeText(tensor.dtype(), tensor.shape()), listText(tensor.strides()),
          listText(binding.shapes[*id]));
    }
    tensor = *view;
  }
  if (!isPacked(input.dtype())) return tensor;
  // The views above moved the data pointer by a byte for each element, but these are packed.
  auto* start = static_cast<std::byte*>(input.data());
  const int64_t bit = (static_cast<std::byte*>(tensor.data()) - start) * bitsOf(input.dtype());
  if (bit % 8 != 0) {
    throwUserError(
        "{}the view '{}' would start {} bits into a byte; return it as an ordinary output, which "
        "is a copy",
        locationPrefix(graph, graph[output.node].location), output.name, bit & 7);
  }
  return {start + bit / 8,  tensor.dtype(), tensor.shape(),
          tensor.strides(), tensor.place(), tensor.owner()};
}

}  // namespace fusewright
