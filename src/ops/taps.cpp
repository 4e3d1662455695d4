#include "ops/taps.h"

#include "ir/type_rules.h"
#include "llvm/ADT/Sequence.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"

namespace fusewright {
namespace {

// Each unrolled tap is a load of its own for each operand.
constexpr int64_t max_unrolled_taps = 16;

bool areFewTaps(const Extent& taps) {
  const int64_t count = taps.constant().value_or(0);
  return count >= 1 && count <= max_unrolled_taps;
}

}  // namespace

Value widenedGradient(std::string_view op, const Value& grad) {
  checkFloat(op, grad);
  return cast(grad, computeTypeOf(grad.dtype()));
}

Value repeatedAlong(const Value& x, int axis, const Extent& factor) {
  const Value single = unsqueeze(x, axis + 1);
  Shape repeated = single.shape();
  repeated[axis + 1] = factor;
  return flatten(broadcast(single, repeated), axis, axis + 1);
}

Value sumOverLastAxes(llvm::ArrayRef<Value> operands, int rank,
                      llvm::function_ref<Value(llvm::ArrayRef<Value>)> term) {
  if (rank == 0) return term(operands);
  const auto last_axes = llvm::seq(-rank, 0);
  const Axes axes(last_axes.begin(), last_axes.end());
  const Shape taps = extentsAlong(operands[0], checkedAxes(operands[0], axes));
  if (!areFewTaps(productOf(taps))) return sum(term(operands), axes);
  OptionalValue total;
  for (const int64_t tap : llvm::seq(taps[0].constant().value())) {
    std::vector<Value> picked;
    for (const Value& operand : operands) picked.push_back(select(operand, -rank, tap));
    const Value part = sumOverLastAxes(picked, rank - 1, term);
    total = total ? *total + part : part;
  }
  return total.value();
}

Value weightedTaps(const Value& grad, int axis, const Value& positions, const Value& weights) {
  const int later_axes = grad.rank() - 1 - axis;
  const auto weighted = [&](const Value& where_from, const Value& weight) {
    const Value picked =
        unflatten(indexSelect(grad, axis, flatten(where_from)), axis, where_from.shape());
    const Value factor = withTrailingAxes(weight, later_axes);
    return where(factor != 0, picked * factor, 0);
  };
  if (!areFewTaps(positions.shape()[1])) return sum(weighted(positions, weights), {axis + 1});
  return sumOverLastAxes({positions, weights}, 1,
                         [&](llvm::ArrayRef<Value> tap) { return weighted(tap[0], tap[1]); });
}

}  // namespace fusewright
