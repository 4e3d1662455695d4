// Conditions on values that fail a call where they do not hold.
#include "ops/casts.h"
#include "ops/operands.h"
#include "ops/promotion.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {

Value withCheck(const Value& x, const Value& condition, const std::string& message, Fault fault) {
  GraphBuilder& builder = GraphBuilder::of({x, condition});
  if (condition.dtype() != DType::Bool)
    throwUserError("a check needs a bool condition, but {} is {}; compare it, as in x != 0",
                   labelOf(condition), dtypeName(condition.dtype()));
  ValueList operands{castToTensor(builder, x, x.dtype()),
                     castToTensor(builder, condition, DType::Bool)};
  // An operand of rank 0 is left as it is, so the shape is that of the one with more axes.
  broadcastTogether(operands);
  const Shape shape = operands[operands[0].rank() == 0 ? 1 : 0].shape();
  for (Value& operand : operands) operand = broadcast(operand, shape);
  Node check = nodeFrom(NodeKind::Check, operands[0], shape);
  check.fault = fault;
  check.message = message;
  return builder.add(std::move(check), operands);
}

}  // namespace fusewright
