#include "schedule/library.h"

#include "indexing/strided_view.h"
#include "ir/contraction.h"
#include "ir/weight.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "schedule/cpu_library.h"
#include "schedule/registry.h"

namespace fusewright {
namespace {

using Span = llvm::ArrayRef<Quantity>;

/// The axes that have more than one element, outermost first.
llvm::SmallVector<size_t, 4> longAxes(Span shape) {
  return llvm::to_vector<4>(llvm::make_filter_range(llvm::seq(shape.size()),
                                                    [&](size_t axis) { return shape[axis] != 1; }));
}

/// Each axis steps forward, past all those inside it. Only a batch axis may repeat.
bool isNested(Span shape, Span strides, bool may_repeat) {
  llvm::SmallVector<size_t, 4> axes = longAxes(shape);
  llvm::stable_sort(axes, [&](size_t a, size_t b) { return strides[a].value < strides[b].value; });
  Quantity inside = 1;
  for (const size_t axis : axes) {
    if (strides[axis] == 0 && may_repeat && axis + 2 < shape.size()) continue;
    if (!isAlwaysLess(inside - 1, strides[axis])) return false;
    inside = strides[axis] * shape[axis];
  }
  return true;
}

bool hasUnitStride(Span shape, Span strides) {
  const llvm::SmallVector<size_t, 4> axes = longAxes(shape);
  return axes.empty() || llvm::any_of(axes, [&](size_t axis) { return strides[axis] == 1; });
}

bool stepsAsOneAxis(Span shape, Span strides) {
  const llvm::SmallVector<size_t, 4> axes = longAxes(shape);
  return std::ranges::adjacent_find(axes, [&](size_t outer, size_t inner) {
           return strides[outer] != strides[inner] * shape[inner];
         }) == axes.end();
}

std::string_view libraryFor(const BoundGraph& bound, const Node& product,
                            const DeviceInfo& device) {
  if (!device.isCpu()) return product.kind == NodeKind::Convolution ? "cuDNN" : "cuBLASLt";
  const BoundValue& right = bound[product.operands[1]];
  const auto shape =
      llvm::to_vector<4>(llvm::map_range(right.shape, std::mem_fn(&Quantity::value)));
  const bool is_weight = right.shown && weightAt(bound.graph(), *right.shown) != nullptr;
  return describe(chooseCpuLibrary(product, shape, is_weight, device));
}

}  // namespace

bool isAlwaysGenerated(const Graph& graph, const Node& product, const DeviceInfo& device) {
  if (device.isCpu() || !hasMainLoop(graph, product)) return false;
  const bool has_no_library =
      product.isGroupedMatmul() || isWideningMatmul(graph, product) || isByteProduct(product);
  return has_no_library || device.batch_invariant || !device.prefers_libraries;
}

Quantities libraryStrides(const Node& product, Span shape) {
  auto inner_first = llvm::to_vector<4>(llvm::reverse(llvm::seq(shape.size())));
  // Vector units and tensor cores both run along the channels.
  if (product.kind == NodeKind::Convolution && shape.size() > 1)
    std::rotate(inner_first.begin(), inner_first.end() - 2, inner_first.end() - 1);
  return denseStrides(shape, inner_first);
}

bool libraryReads(const BoundGraph& bound, const Node& product, size_t operand,
                  const Storage& storage, const DeviceInfo& device) {
  const Span shape = bound[product.operands[operand]].shape;
  const Span strides = storage.strides;
  // Scales are loaded one by one.
  if (product.kind == NodeKind::BlockScaledMatmul && operand >= 2) return true;
  // Without it, a GPU's libraries choose kernels that are slower than a copy and a fast one.
  if (!device.isCpu() && storage.alignment < max_access_bytes) return false;
  // The lists of a grouped matmul are passed as whole buffers.
  if (product.isGroupedMatmul() && operand >= 2 && storage.offset != 0) return false;
  if (product.kind == NodeKind::Convolution || operand >= 2)
    return sameStrides(shape, strides, libraryStrides(product, shape));
  if (isAlwaysGenerated(bound.graph(), product, device))
    return operandLayoutOf(bound, product, operand, storage).has_value();
  // cuBLASLt has one stride for a whole batch.
  return hasUnitStride(shape.take_back(2), strides.take_back(2)) &&
         isNested(shape, strides, operand == 1) &&
         (device.isCpu() || stepsAsOneAxis(shape.drop_back(2), strides.drop_back(2)));
}

ProductInfo describeProduct(const BoundGraph& bound, NodeId product, const DeviceInfo& device) {
  const Node& node = bound.graph()[product];
  const BoundValue& right = bound[node.operands[1]];
  ProductInfo info{.library = libraryFor(bound, node, device),
                   .is_convolution = node.kind == NodeKind::Convolution,
                   .dtype = node.dtype};
  info.is_always_generated = isAlwaysGenerated(bound.graph(), node, device);
  info.bytes = bound.bytes(product);
  for (const auto& [number, operand] : llvm::enumerate(node.operands)) {
    info.bytes += bound.bytes(operand);
    // An operand that is not read in place is a copy, which is laid out for the library.
    if (bound[operand].shown && !libraryReads(bound, node, number, bound[operand].storage, device))
      info.unreadable_operand = number;
  }
  const int64_t terms =
      info.is_convolution ? right.numel / right.shape[0].value : right.shape.end()[-2].value;
  info.multiplications = static_cast<double>(bound[product].numel) * static_cast<double>(terms);
  info.is_misaligned = !device.isCpu() && !info.is_convolution && bitsOf(node.dtype) == 16 &&
                       bound[product].shape.back().value % (max_access_bytes / 2) != 0;
  return info;
}

OrRefusal<LibraryCall> scheduleLibrary(const RuntimeInfo& runtime, const DeviceInfo& /*device*/) {
  if (!runtime.product)
    return Refusal{RefusalKind::OtherProduct, "a library runs one product, with nothing fused"};
  return LibraryCall{runtime.product->library};
}

std::optional<std::string> whyInvalid(const LibraryCall& call, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  if (!runtime.product) return "a library runs only a product";
  if (device.batch_invariant) return "a library's order of summation depends on the shape";
  if (runtime.product->is_always_generated) return "it is not for a library";
  if (const std::optional<size_t> operand = runtime.product->unreadable_operand)
    return fmt::format("{} cannot read operand {} with its strides", call.library, *operand);
  return std::nullopt;
}

std::string describe(const LibraryCall& call, const RuntimeInfo& runtime) {
  return fmt::format("{} {}", call.library,
                     runtime.product.value().is_convolution ? "convolution" : "matmul");
}

}  // namespace fusewright
