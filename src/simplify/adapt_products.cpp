#include "simplify/adapt_products.h"

#include "fusewright/integer_products.h"
#include "ir/contraction.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"
#include "ops/products.h"
#include "simplify/few_rows.h"
#include "simplify/rewrite_products.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

// Tensor cores take channels in runs of 16 bytes. cuDNN also has kernels for images of 4.
constexpr int64_t channel_multiple = 8;
constexpr int64_t image_channels = 4;
// A smaller patch makes rows too short for cuBLAS to gain on cuDNN.
constexpr int64_t min_patch_elements = 16;

Value moveAxis(const Value& x, int from, int to) {
  const auto axes = llvm::seq(x.rank());
  Axes order(axes.begin(), axes.end());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

/// Whether cuDNN would have to pad the convolution's channels for its tensor cores.
bool hasOddChannels(const Node& convolution, const Shape& filters) {
  const int64_t channels = filters[1].constant().value_or(0);
  return bitsOf(convolution.dtype) == 16 && convolution.groups == 1 &&
         channels % channel_multiple != 0;
}

/// The patches are the rows of a matrix. A row's elements are in the order that the filters have in
/// memory, so that those need no copy.
Value multiplyPatches(const Node& convolution, Value x, Value filters) {
  const int axes = static_cast<int>(convolution.slides.size());
  for (int axis = 0; axis < axes; ++axis) {
    const int size = convolution.slides[axis].stride;
    x = unfold(x, 2 + axis, size, size);
  }
  // x is now [N, C, patches..., elements...].
  // A model's filters are a permuted view of a weight that has its channels last.
  if (GraphBuilder::nodeOf(filters)->kind == NodeKind::Permute) {
    x = moveAxis(x, 1, x.rank() - 1);
    filters = moveAxis(filters, 1, filters.rank() - 1);
  } else {
    x = moveAxis(x, 1, 1 + axes);
  }
  const Value y = matmul(flatten(x, 1 + axes), transpose(flatten(filters, 1), 0, 1));
  return moveAxis(y, y.rank() - 1, 1);
}

Value convolveWithoutBias(GraphBuilder& builder, const Graph& graph, const Node& node,
                          const Value& x, const Value& filters) {
  if (!hasOddChannels(node, filters.shape())) return builder.add(node, {x, filters});
  if (isPatchConvolution(graph, node)) return multiplyPatches(node, x, filters);
  const int64_t channels = filters.shape()[1].constant().value_or(0);
  const int64_t multiple = channels <= image_channels ? image_channels : channel_multiple;
  const int64_t more = static_cast<int64_t>(llvm::alignTo(channels, multiple)) - channels;
  return builder.add(node, {pad(x, 1, 0, more), pad(filters, 1, 0, more)});
}

Value adaptForGpu(GraphBuilder& builder, const Graph& graph, const Node& node,
                  llvm::ArrayRef<Value> operands) {
  if (node.kind == NodeKind::Matmul) return builder.add(node, operands);
  // cuDNN has the most kernels for a bare convolution, and the next kernel adds a bias for free.
  const Value bare = convolveWithoutBias(builder, graph, node, operands[0], operands[1]);
  return operands.size() > 2 ? bare + alignedBias(node, operands[2]) : bare;
}

/// Few CPUs multiply floats narrower than f32, and a plan must not depend on which one runs it.
Value adaptForCpu(GraphBuilder& builder, Node node, std::vector<Value> operands) {
  const DType dtype = std::exchange(node.dtype, DType::F32);
  for (Value& operand : operands) operand = cast(operand, DType::F32);
  return cast(builder.add(std::move(node), operands), dtype);
}

/// oneDNN is called only with an unsigned left operand.
Value adaptBytesForCpu(GraphBuilder& builder, const Node& node, llvm::ArrayRef<Value> operands) {
  if (operands[0].dtype() == DType::I8) return integerMatmul(operands[0], operands[1]);
  return builder.add(node, operands);
}

/// A GPU's libraries are called only with floats. f64 holds each sum exactly, and the rounding
/// removes the error of a convolution that works by a transform.
Value convolveBytesAsDoubles(GraphBuilder& builder, Node node, llvm::ArrayRef<Value> operands) {
  node.dtype = DType::F64;
  const Value sums =
      builder.add(std::move(node), {cast(operands[0], DType::F64), cast(operands[1], DType::F64)});
  return cast(cast(round(sums), DType::I64), DType::I32);
}

/// Returns null if a library or a main loop takes the product.
const char* whyWrittenOut(const Graph& graph, const Node& product, RewriteContext& context) {
  const Libraries libraries = context.target.libraries();
  if (libraries == Libraries::None && (context.target.is_cpu || !hasMainLoop(graph, product)))
    return "the call is batch-invariant";
  if (libraries == Libraries::Cpu && product.dtype == DType::F64) return "oneDNN has no f64";
  if (isDegenerateProduct(graph, product, context.guards)) return "an operand is empty";
  if (!context.target.is_cpu && hasMainLoop(graph, product) &&
      !sumsWholePairs(graph, product, context.guards))
    return "it sums an odd number of 8-bit numbers";
  return nullptr;
}

}  // namespace

bool isDegenerateProduct(const Graph& graph, const Node& product, SizeGuards& guards) {
  const auto has_zero = [&](llvm::ArrayRef<Extent> extents) {
    return llvm::any_of(extents, [&](const Extent& extent) { return guards.isAtMost(extent, 0); });
  };
  const llvm::ArrayRef<Extent> first = graph[product.operands[0]].shape;
  const llvm::ArrayRef<Extent> second = graph[product.operands[1]].shape;
  if (product.kind == NodeKind::Convolution)
    return has_zero(first.drop_front()) || has_zero(second);
  return has_zero(second.take_back(2));
}

bool sumsWholePairs(const Graph& graph, const Node& matmul, SizeGuards& guards) {
  const Node& left = graph[matmul.operands[0]];
  return bytesOf(left.dtype) > 1 || guards.isAtMost(left.shape.back(), left.shape.back() / 2 * 2);
}

bool isPatchConvolution(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::Convolution) return false;
  const Shape& filters = graph[node.operands[1]].shape;
  const auto window = llvm::ArrayRef(filters).drop_front(2);
  for (const auto& [slide, size] : llvm::zip_equal(node.slides, window)) {
    if (slide.padding != 0 || slide.dilation != 1 || size != slide.stride) return false;
  }
  return hasOddChannels(node, filters) && productOf(window).constant() >= min_patch_elements;
}

Graph adaptProducts(const Graph& graph, RewriteContext& context) {
  return rewriteProducts(graph, [&](GraphBuilder& builder, NodeId id, std::vector<Value> operands) {
    const Node& node = graph[id];
    // Earlier passes have left these only where a main loop takes them.
    if (node.isMatmul() && node.kind != NodeKind::Matmul) return builder.add(node, operands);
    if (const char* why = whyWrittenOut(graph, node, context)) {
      context.slow_paths.push_back(
          fmt::format("{} is generated as a reduction: {}", describe(graph, id), why));
      return writeOutProduct(node, operands);
    }
    // One row must be summed in the same order as many.
    if (context.target.batch_invariant) return builder.add(node, operands);
    if (isByteProduct(node)) {
      if (context.target.is_cpu) return adaptBytesForCpu(builder, node, operands);
      if (hasMainLoop(graph, node)) return builder.add(node, operands);
      context.slow_paths.push_back(
          fmt::format("{} multiplies its bytes as f64", describe(graph, id)));
      return convolveBytesAsDoubles(builder, node, operands);
    }
    if (isFasterAsReduction(graph, node, context))
      return writeOutRows(graph, node, std::move(operands), context.target);
    if (context.target.is_cpu) return adaptForCpu(builder, node, std::move(operands));
    return adaptForGpu(builder, graph, node, operands);
  });
}

}  // namespace fusewright
