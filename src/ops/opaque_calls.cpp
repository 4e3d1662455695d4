// Calls that fusewright orders and feeds, but does not generate.
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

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
  call.call = builder.nextOpaqueCall();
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

}  // namespace fusewright
