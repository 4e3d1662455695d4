// Calls that fusewright orders and feeds, but does not generate.
#include "ir/opaque.h"

#include "ir/operands.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

void checkWholeBytes(DType dtype) {
  if (isPacked(dtype))
    throwUserError("an opaque call cannot take or give {}, which is packed; cast it",
                   dtypeName(dtype));
}

}  // namespace

Value FusionBuilder::opaque(const std::string& label, const std::vector<Value>& operands) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  Node call{.kind = NodeKind::Opaque, .dtype = DType::Bool, .shape = {0}, .name = label};
  for (const Value& operand : operands) {
    const Value value = builder.adopt(operand);
    checkWholeBytes(value.dtype());
    call.operands.push_back(
        builder.idOf(GraphBuilder::nodeOf(value)->hasOwnMemory() ? value : clone(value)));
  }
  call.part = builder.nextOpaqueCall();
  return builder.add(std::move(call));
}

Value opaqueResult(const Value& call, int part, DType dtype, const Shape& shape) {
  const Node* node = GraphBuilder::nodeOf(call);
  if (node == nullptr || node->kind != NodeKind::Opaque)
    throwUserError("{} is no opaque call; pass the value that opaque() gave", labelOf(call));
  if (part < 0) throwUserError("an opaque call has no result {}; count them from 0", part);
  checkWholeBytes(dtype);
  GraphBuilder::of(call).requireNonNegative(shape);
  Node result = nodeFrom(NodeKind::OpaqueResult, call, shape);
  result.dtype = dtype;
  result.part = part;
  return GraphBuilder::of(call).add(std::move(result));
}

std::vector<Tensor> callOpaque(const Graph& graph, NodeId call, const OpaqueHandler& handler,
                               const std::vector<Tensor>& operands) {
  if (!handler) {
    throwUserError(
        "{}{} is an opaque call, which only a host program can run; set RunOptions::call_opaque",
        locationPrefix(graph, graph[call].location), describe(graph, call));
  }
  return handler(graph[call].part, operands);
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
