#include "simplify/adapt_products.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"
#include "ops/products.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

// Tensor cores take channels in runs of 16 bytes. cuDNN also has kernels for images of 4.
constexpr int64_t channel_multiple = 8;
constexpr int64_t image_channels = 4;

Axes allAxes(const Value& x) {
  const auto axes = llvm::seq(x.rank());
  return {axes.begin(), axes.end()};
}

/// Whether each window starts where the one before it ends.
bool hasPatches(const Node& convolution, const Shape& filters) {
  return llvm::all_of(llvm::enumerate(convolution.slides), [&](const auto& own) {
    const Slide slide = own.value();
    return slide.padding == 0 && slide.dilation == 1 && filters[2 + own.index()] == slide.stride;
  });
}

/// The patches are the rows of a matrix. Channels go last, where a model's filters have them.
Value multiplyPatches(const Node& convolution, Value x, const Value& filters) {
  const int axes = static_cast<int>(convolution.slides.size());
  for (int axis = 0; axis < axes; ++axis) {
    const int size = convolution.slides[axis].stride;
    x = unfold(x, 2 + axis, size, size);
  }
  const auto channels_last = [](const Value& own) {
    Axes order = allAxes(own);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return permute(own, order);
  };
  const Value y = matmul(flatten(channels_last(x), 1 + axes),
                         transpose(flatten(channels_last(filters), 1), 0, 1));
  Axes back = allAxes(y);
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  return permute(y, back);
}

/// Without its bias.
Value convolveOnGpu(GraphBuilder& builder, const Node& node, const Value& x, const Value& filters) {
  const int64_t channels = filters.shape()[1].constant().value_or(0);
  if (bitsOf(node.dtype) != 16 || node.part != 1 || channels % channel_multiple == 0)
    return builder.add(node, {x, filters});
  if (hasPatches(node, filters.shape())) return multiplyPatches(node, x, filters);
  const int64_t multiple = channels <= image_channels ? image_channels : channel_multiple;
  const int64_t more = static_cast<int64_t>(llvm::alignTo(channels, multiple)) - channels;
  return builder.add(node, {pad(x, 1, 0, more), pad(filters, 1, 0, more)});
}

Value adapt(GraphBuilder& builder, Node node, std::vector<Value> operands, Libraries libraries) {
  // Few CPUs multiply narrower floats, and a plan must not depend on which one runs it.
  if (libraries == Libraries::Cpu) {
    const DType dtype = std::exchange(node.dtype, DType::F32);
    for (Value& operand : operands) operand = cast(operand, DType::F32);
    return cast(builder.add(std::move(node), operands), dtype);
  }
  if (node.kind != NodeKind::Convolution) return builder.add(std::move(node), operands);
  // cuDNN has the most kernels for a bare convolution, and the next kernel adds a bias for free.
  const Value bare = convolveOnGpu(builder, node, operands[0], operands[1]);
  return operands.size() > 2 ? bare + alignedBias(node, operands[2]) : bare;
}

/// Returns null if a library takes the product.
const char* whyNoLibrary(const Graph& graph, const Node& product, RewriteContext& context) {
  const Libraries libraries = context.target.libraries();
  if (libraries == Libraries::None) return "the call is batch-invariant";
  if (libraries == Libraries::Cpu && product.dtype == DType::F64) return "oneDNN has no f64";
  if (isDegenerateProduct(graph, product, context.guards)) return "an operand is empty";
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

Graph adaptProducts(const Graph& graph, RewriteContext& context) {
  const auto builder = std::make_shared<GraphBuilder>(graph);
  std::vector<NodeId> new_ids;
  for (const Node& node : graph.nodes) {
    std::vector<Value> operands;
    for (const NodeId id : node.operands) operands.push_back(builder->valueOf(new_ids[id]));
    builder->setLocation(node.location);
    if (!node.isProduct()) {
      new_ids.push_back(builder->idOf(builder->add(node, operands)));
    } else if (const char* why = whyNoLibrary(graph, node, context)) {
      const std::string name = describe(graph, static_cast<NodeId>(new_ids.size()));
      context.slow_paths.push_back(fmt::format("{} is generated as a reduction: {}", name, why));
      new_ids.push_back(builder->idOf(writeOutProduct(node, operands)));
    } else {
      const Value adapted = adapt(*builder, node, operands, context.target.libraries());
      new_ids.push_back(builder->idOf(adapted));
    }
    builder->setName(new_ids.back(), node.name);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
