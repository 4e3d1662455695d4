#include "indexing/fused_matmul.h"

#include "indexing/strided_view.h"
#include "ir/contraction.h"
#include "llvm/ADT/Sequence.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// The one stride by which the batch axes step together, if they do.
std::optional<Quantity> batchStrideOf(llvm::ArrayRef<Quantity> shape,
                                      llvm::ArrayRef<Quantity> strides) {
  std::optional<Quantity> innermost;
  Quantity next = 0;
  for (const auto& [extent, stride] : llvm::reverse(llvm::zip_equal(shape, strides))) {
    if (extent == 1) continue;
    if (innermost && stride != next) return std::nullopt;
    innermost = innermost.value_or(stride);
    next = stride * extent;
  }
  return innermost.value_or(0);
}

}  // namespace

std::optional<OperandLayout> operandLayoutOf(const BoundGraph& bound, const Node& matmul,
                                             size_t operand, const Storage& storage) {
  const NodeId id = matmul.operands[operand];
  const llvm::ArrayRef<Quantity> shape = bound[id].shape;
  const llvm::ArrayRef<Quantity> strides = storage.strides;
  const int64_t unit = max_access_bytes / bytesOf(bound.graph()[id].dtype);
  const auto is_stride = [&](Quantity stride) {
    return stride.lowest() > 0 && alwaysDivides(unit, stride);
  };
  const std::optional<Quantity> batch_stride =
      batchStrideOf(shape.drop_back(2), strides.drop_back(2));
  if (storage.alignment < max_access_bytes || !batch_stride ||
      (*batch_stride != 0 && !is_stride(*batch_stride)))
    return std::nullopt;

  const size_t depth_axis = shape.size() - 1 - operand;
  const size_t width_axis = shape.size() - 2 + operand;
  for (const bool is_depth_major : {true, false}) {
    // Tensor cores transpose only 16-bit numbers.
    if (!is_depth_major && isFloat8(bound.graph()[id].dtype)) break;
    const size_t inner = is_depth_major ? depth_axis : width_axis;
    const size_t outer = is_depth_major ? width_axis : depth_axis;
    // An axis of one element may have any stride.
    const Quantity stride = shape[outer] == 1 ? unit : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && is_stride(stride))
      return OperandLayout{storage.offset, shape[width_axis], is_depth_major, stride,
                           *batch_stride};
  }
  return std::nullopt;
}

Quantities depthMajorStrides(const BoundGraph& bound, const Node& matmul, size_t operand) {
  const NodeId id = matmul.operands[operand];
  Quantities shape = bound[id].shape;
  auto inner_first = llvm::to_vector<4>(llvm::reverse(llvm::seq(shape.size())));
  std::swap(inner_first[0], inner_first[operand]);
  const int64_t unit = max_access_bytes / bytesOf(bound.graph()[id].dtype);
  Quantity& depth = shape[inner_first[0]];
  depth = ceilDiv(depth, unit) * unit;
  return denseStrides(shape, inner_first);
}

llvm::SmallVector<int, 4> FusedMatmul::operandBuffers() const {
  llvm::SmallVector<int, 4> buffers{left.buffer};
  for (const Panel& panel : panels) {
    buffers.push_back(panel.right.buffer);
    if (panel.bias) buffers.push_back(*panel.bias);
  }
  return buffers;
}

const char* whyNoMainLoop(const BoundGraph& bound, NodeId product) {
  const Node& node = bound.graph()[product];
  if (!hasMainLoop(bound.graph(), node)) return "it is no matmul of 8-bit or 16-bit floats";
  for (const size_t operand : {0, 1}) {
    if (!operandLayoutOf(bound, node, operand, bound[node.operands[operand]].storage))
      return "the rows of an operand do not start at multiples of 16 bytes";
  }
  return nullptr;
}

}  // namespace fusewright
