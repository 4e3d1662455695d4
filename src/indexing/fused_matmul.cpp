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

/// Whether a main loop can read an operand that is contiguous along K, or one that is not.
bool takesLayout(const Graph& graph, const Node& matmul, size_t operand, bool is_depth_major) {
  // A load starts at a multiple of 16 bytes, so a group cannot start along the contiguous axis.
  if (matmul.kind == NodeKind::DepthGroupedMatmul) return !is_depth_major;
  if (matmul.kind == NodeKind::RowGroupedMatmul && operand == 0) return is_depth_major;
  // Tensor cores transpose only 16-bit numbers.
  return is_depth_major || bytesOf(graph[matmul.operands[operand]].dtype) == 2;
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
    if (!takesLayout(bound.graph(), matmul, operand, is_depth_major)) continue;
    const size_t inner = is_depth_major ? depth_axis : width_axis;
    const size_t outer = is_depth_major ? width_axis : depth_axis;
    // An axis of one element may have any stride.
    const Quantity stride = shape[outer] == 1 ? unit : strides[outer];
    if ((shape[inner] != 1 && strides[inner] != 1) || !is_stride(stride)) continue;
    OperandLayout layout{storage.offset, shape[width_axis], is_depth_major, stride, *batch_stride};
    if (*batch_stride != 0) layout.matrices = product(shape.drop_back(2));
    if (matmul.kind == NodeKind::DepthGroupedMatmul) {
      layout.batch_stride = stride;
      layout.matrices = shape[depth_axis];
    }
    return layout;
  }
  return std::nullopt;
}

Quantities mainLoopStrides(const BoundGraph& bound, const Node& matmul, size_t operand) {
  const NodeId id = matmul.operands[operand];
  Quantities shape = bound[id].shape;
  auto inner_first = llvm::to_vector<4>(llvm::reverse(llvm::seq(shape.size())));
  const bool is_depth_major = takesLayout(bound.graph(), matmul, operand, true);
  if (is_depth_major == (operand == 1)) std::swap(inner_first[0], inner_first[1]);
  const int64_t unit = max_access_bytes / bytesOf(bound.graph()[id].dtype);
  Quantity& inner = shape[inner_first[0]];
  inner = ceilDiv(inner, unit) * unit;
  return denseStrides(shape, inner_first);
}

llvm::SmallVector<BlockScales, 3> FusedMatmul::allScales() const {
  if (!left_scales) return {};
  llvm::SmallVector<BlockScales, 3> all{*left_scales};
  for (const Panel& panel : panels) all.push_back(panel.scales.value());
  return all;
}

llvm::SmallVector<int, 4> FusedMatmul::operandBuffers() const {
  llvm::SmallVector<int, 4> buffers{left.buffer};
  for (const BlockScales& scales : allScales()) buffers.push_back(scales.buffer);
  for (const Panel& panel : panels) {
    buffers.push_back(panel.right.buffer);
    if (panel.bias) buffers.push_back(*panel.bias);
  }
  if (!groups) return buffers;
  for (const std::optional<int> list :
       {std::optional(groups->ends), groups->order, groups->picked_rows}) {
    if (list) buffers.push_back(*list);
  }
  return buffers;
}

const char* whyNoMainLoop(const BoundGraph& bound, NodeId product) {
  const Node& node = bound.graph()[product];
  if (!hasMainLoop(bound.graph(), node))
    return "it is no matmul of 8-bit numbers or of 16-bit floats";
  for (const size_t operand : {0, 1}) {
    if (!operandLayoutOf(bound, node, operand, bound[node.operands[operand]].storage))
      return "the rows of an operand do not start at multiples of 16 bytes";
  }
  return nullptr;
}

}  // namespace fusewright
