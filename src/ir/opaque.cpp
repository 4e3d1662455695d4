#include "ir/opaque.h"

#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {

std::vector<Tensor> callOpaque(const Graph& graph, NodeId call, const OpaqueHandler& handler,
                               const std::vector<Tensor>& operands) {
  if (!handler) {
    throwUserError(
        "{}{} is an opaque call, which only a host program can run; set RunOptions::call_opaque",
        locationPrefix(graph, graph[call].location), describe(graph, call));
  }
  return handler(graph[call].call, operands);
}

Tensor checkedResult(const Graph& graph, NodeId result, llvm::ArrayRef<int64_t> shape,
                     llvm::ArrayRef<Tensor> returned, Place place) {
  const Node& node = graph[result];
  const Tensor* tensor = node.part < std::ssize(returned) ? &returned[node.part] : nullptr;
  const bool fits = tensor != nullptr && tensor->dtype() == node.dtype &&
                    shape.equals(tensor->shape()) && tensor->place() == place &&
                    hasLayout(Layout::RowMajor, tensor->shape(), tensor->strides());
  if (fits && (tensor->numel() == 0 || reinterpret_cast<uintptr_t>(tensor->data()) % 16 == 0))
    return *tensor;
  throwUserError(
      "result {} of the opaque call {} must be a row-major {} where the call runs, aligned to 16 "
      "bytes, but got {}",
      node.part, describe(graph, node.operands[0]), typeText(node.dtype, shape),
      tensor != nullptr ? typeText(tensor->dtype(), tensor->shape()) + " with strides " +
                              listText(tensor->strides())
                        : "none");
}

}  // namespace fusewright
