// The backward passes of the paddings that copy elements of their input. The gradient of each
// border is added to the elements that the border was copied from.
#include "fusewright/gradients.h"
#include "ops/operands.h"
#include "ops/taps.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// A gradient, cut along one axis.
struct Bordered {
  int axis = 0;
  Value before;
  Value middle;
  Value after;

  Extent lengthOf(const Value& part) const { return part.shape()[axis]; }
  /// `total`, which is as long as the middle, plus `part` from the position `start` on.
  Value plus(const Value& total, const Value& part, const Extent& start) const {
    return total + pad(part, axis, start, lengthOf(middle) - start - lengthOf(part));
  }
};

Value withBordersFolded(std::string_view op, const Value& grad, const Shape& amounts,
                        llvm::function_ref<Value(const Bordered&)> fold) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > int64_t{2} * grad.rank())
    throwUserError("{} needs a pair of amounts for each of at most {} axes, but has {} amounts", op,
                   grad.rank(), amounts.size());
  Value result = widenedGradient(op, grad);
  for (int pair = static_cast<int>(amounts.size()) / 2 - 1; pair >= 0; --pair) {
    const int axis = grad.rank() - 1 - pair;
    const Extent& before = amounts[size_t{2} * pair];
    const Extent& after = amounts[size_t{2} * pair + 1];
    // A negative amount removed elements, whose gradient is 0.
    const Value whole = pad(result, axis, max(0 - before, 0), max(0 - after, 0));
    const Extent length = grad.shape()[axis] - before - after;
    const Extent start = max(before, 0);
    result = fold({axis, narrow(whole, axis, 0, start), narrow(whole, axis, start, length),
                   narrow(whole, axis, start + length, max(after, 0))});
  }
  return cast(result, grad.dtype());
}

Value foldReflections(const Bordered& parts) {
  const auto& [axis, before, middle, after] = parts;
  const Extent length = parts.lengthOf(middle);
  for (const Value& border : {before, after}) {
    GraphBuilder::of(middle).require(
        parts.lengthOf(border) + 1, Requirement::Relation::AtMost, length,
        fmt::format("a reflection must be shorter than axis {} of its input", axis));
  }
  const Value with_start = parts.plus(middle, flip(before, {axis}), 1);
  return parts.plus(with_start, flip(after, {axis}), length - 1 - parts.lengthOf(after));
}

Value foldReplicas(const Bordered& parts) {
  const int axis = parts.axis;
  const Extent length = parts.lengthOf(parts.middle);
  GraphBuilder::of(parts.middle)
      .require(1, Requirement::Relation::AtMost, length,
               fmt::format("axis {} of the input has no edge to repeat", axis));
  const auto total = [&](const Value& border) {
    const Value last = transpose(unsqueeze(border, -1), axis, -1);
    return sumOverLastAxes({last}, 1, [](llvm::ArrayRef<Value> tap) { return tap[0]; });
  };
  const Value with_start = parts.plus(parts.middle, total(parts.before), 0);
  return parts.plus(with_start, total(parts.after), length - 1);
}

}  // namespace

Value reflectionPadBackward(const Value& grad, const Shape& amounts) {
  return withBordersFolded("reflection_pad_backward", grad, amounts, foldReflections);
}

Value replicationPadBackward(const Value& grad, const Shape& amounts) {
  return withBordersFolded("replication_pad_backward", grad, amounts, foldReplicas);
}

}  // namespace fusewright
