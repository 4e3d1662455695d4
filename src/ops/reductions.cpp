// The Reduce and Scan primitives, and the reductions that users know.
#include <limits>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// One reduction of x: its axes, and the shape that its results get.
class Reduction {
 public:
  Reduction(const Value& x, const Axes& axes, bool keepdim)
      : x_(x), axes_(reducedAxes(x, axes)), keepdim_(keepdim) {}

  /// x, in the dtype that it is computed in.
  Value widened() const { return cast(x_, computeTypeOf(x_.dtype())); }
  Value count() const { return GraphBuilder::of(x_).adopt(productOf(extentsAlong(x_, axes_))); }
  bool mayBeEmpty() const { return !provablyAtMost(1, productOf(extentsAlong(x_, axes_))); }

  Value of(const Value& values, Combiner combiner, int part = 0) const {
    return reduce(values, combiner, part, axes_);
  }

  Value finish(const Value& reduced, DType dtype) const {
    const Value rounded = cast(reduced, isQuantized(dtype) ? DType::F32 : dtype);
    return keepdim_ ? restoreAxes(rounded, axes_) : rounded;
  }

  void requireElements(std::string_view op) const {
    for (const int axis : axes_) {
      GraphBuilder::of(x_).require(
          1, Requirement::Relation::AtMost, x_.shape()[axis],
          fmt::format("{} needs an element along axis {} of {}", op, axis, labelOf(x_)));
    }
  }

 private:
  Value x_;
  Axes axes_;
  bool keepdim_;
};

/// Integers and bools add and multiply in i64.
DType accumulatedType(DType dtype) {
  if (isQuantized(dtype)) return DType::F32;
  return categoryOf(dtype) <= Category::Integer ? DType::I64 : dtype;
}

Value extreme(std::string_view op, Combiner combiner, const Value& x, const Axes& axes,
              bool keepdim) {
  checkNotComplex(op, x);
  const Reduction reduction(x, axes, keepdim);
  reduction.requireElements(op);
  return reduction.finish(reduction.of(reduction.widened(), combiner), x.dtype());
}

Value positionOfExtreme(Combiner combiner, const Value& x, std::optional<int> axis, bool keepdim) {
  checkNotComplex(combinerName(combiner), x);
  const Reduction reduction(x, axis ? Axes{*axis} : Axes{}, keepdim);
  reduction.requireElements(combinerName(combiner));
  const Value values = x.dtype() == DType::Bool ? cast(x, DType::U8) : reduction.widened();
  return reduction.finish(reduction.of(values, combiner, 1), DType::I64);
}

Value truthOver(Combiner combiner, const Value& x, const Axes& axes, bool keepdim) {
  const Reduction reduction(x, axes, keepdim);
  // PyTorch keeps u8, in which it once stored masks.
  const DType dtype = x.dtype() == DType::U8 ? DType::U8 : DType::Bool;
  return reduction.finish(reduction.of(cast(x, DType::Bool), combiner), dtype);
}

Value scan(const Value& x, Combiner combiner, int axis) {
  const DType dtype = accumulatedType(x.dtype());
  return cast(scanWith(cast(x, computeTypeOf(dtype)), combiner, axis), dtype);
}

void checkCombinerAccepts(Combiner combiner, const Value& x) {
  if (!combinerAccepts(combiner, x.dtype()))
    throwUserError("the combiner {} does not take {}; cast first, as in f32(x)",
                   combinerName(combiner), dtypeName(x.dtype()));
}

/// The variance in the dtype of `values`, which is at least f32.
Value variance(const Reduction& reduction, const Value& values, const Value& correction) {
  if (!isHostScalar(correction) || isComplex(correction.dtype()))
    throwUserError("a correction cannot be {}; use a real host scalar", labelOf(correction));
  const Value degrees_of_freedom = maximum(reduction.count() - correction, 0);
  return reduction.of(values, Combiner::Welford, 1) / degrees_of_freedom;
}

}  // namespace

Value reduce(const Value& x, Combiner combiner, int part, const Axes& axes) {
  if (part < 0 || part >= partCount(combiner))
    throwUserError("{} has no part {}; use one from 0 to {}", combinerName(combiner), part,
                   partCount(combiner) - 1);
  checkCombinerAccepts(combiner, x);
  if (axes.empty()) return reduce(unsqueeze(x, -1), combiner, part, {-1});
  Axes reduced = checkedAxes(x, axes);
  llvm::sort(reduced);
  if (isPosition(combiner, part))
    Reduction(x, reduced, false).requireElements(combinerName(combiner));

  Node node = nodeFrom(NodeKind::Reduce, x, x.shape());
  for (const int axis : llvm::reverse(reduced)) node.shape.erase(node.shape.begin() + axis);
  if (isPosition(combiner, part)) node.dtype = DType::I64;
  node.combiner = combiner;
  node.part = part;
  node.axes.assign(reduced.begin(), reduced.end());
  return GraphBuilder::of(x).add(std::move(node));
}

Value scanWith(const Value& x, Combiner combiner, int axis) {
  if (partCount(combiner) != 1)
    throwUserError("{} has several parts, so it cannot be scanned", combinerName(combiner));
  checkCombinerAccepts(combiner, x);
  if (x.rank() == 0) return reshape(scanWith(unsqueeze(x, 0), combiner, axis), {});
  Node node = nodeFrom(NodeKind::Scan, x, x.shape());
  node.combiner = combiner;
  node.axes = {checkedAxis(x, axis)};
  return GraphBuilder::of(x).add(std::move(node));
}

Value sum(const Value& x, const Axes& axes, bool keepdim) {
  if (isComplex(x.dtype())) {
    const Value real_part = sum(real(x), axes, keepdim);
    return complex(real_part, sum(imag(x), axes, keepdim));
  }
  const Reduction reduction(x, axes, keepdim);
  const DType dtype = accumulatedType(x.dtype());
  return reduction.finish(reduction.of(cast(x, computeTypeOf(dtype)), Combiner::Sum), dtype);
}

Value prod(const Value& x, const Axes& axes, bool keepdim) {
  const Reduction reduction(x, axes, keepdim);
  const DType dtype = accumulatedType(x.dtype());
  return reduction.finish(reduction.of(cast(x, computeTypeOf(dtype)), Combiner::Prod), dtype);
}

Value cumsum(const Value& x, int axis) {
  if (!isComplex(x.dtype())) return scan(x, Combiner::Sum, axis);
  const Value real_part = cumsum(real(x), axis);
  return complex(real_part, cumsum(imag(x), axis));
}

Value cumprod(const Value& x, int axis) {
  return scan(x, Combiner::Prod, axis);
}

Value mean(const Value& x, const Axes& axes, bool keepdim) {
  if (isComplex(x.dtype())) {
    const Value real_part = mean(real(x), axes, keepdim);
    return complex(real_part, mean(imag(x), axes, keepdim));
  }
  checkFloat("mean", x);
  const Reduction reduction(x, axes, keepdim);
  const Value total = reduction.of(reduction.widened(), Combiner::Sum);
  return reduction.finish(total / reduction.count(), x.dtype());
}

Value amax(const Value& x, const Axes& axes, bool keepdim) {
  return extreme("amax", Combiner::Max, x, axes, keepdim);
}

Value amin(const Value& x, const Axes& axes, bool keepdim) {
  return extreme("amin", Combiner::Min, x, axes, keepdim);
}

Value any(const Value& x, const Axes& axes, bool keepdim) {
  return truthOver(Combiner::Max, x, axes, keepdim);
}

Value all(const Value& x, const Axes& axes, bool keepdim) {
  return truthOver(Combiner::Min, x, axes, keepdim);
}

Value argmax(const Value& x, std::optional<int> axis, bool keepdim) {
  return positionOfExtreme(Combiner::ArgMax, x, axis, keepdim);
}

Value argmin(const Value& x, std::optional<int> axis, bool keepdim) {
  return positionOfExtreme(Combiner::ArgMin, x, axis, keepdim);
}

Value logsumexp(const Value& x, const Axes& axes, bool keepdim) {
  checkNotComplex("logsumexp", x);
  const Reduction reduction(x, axes, keepdim);
  const DType dtype = isFloat(x.dtype()) ? x.dtype() : DType::F32;
  const Value values = cast(x, computeTypeOf(dtype));
  const Value largest = reduction.of(values, Combiner::MaxSumExp, 0);
  const Value total = reduction.of(values, Combiner::MaxSumExp, 1);
  // Beside an infinity the sum means nothing, and the infinity is the answer.
  return reduction.finish(where(isInf(largest), largest, largest + log(total)), dtype);
}

Value var(const Value& x, const Axes& axes, bool keepdim, const Value& correction) {
  checkFloat("var", x);
  const Reduction reduction(x, axes, keepdim);
  return reduction.finish(variance(reduction, reduction.widened(), correction), x.dtype());
}

Value stddev(const Value& x, const Axes& axes, bool keepdim, const Value& correction) {
  checkFloat("std", x);
  const Reduction reduction(x, axes, keepdim);
  return reduction.finish(sqrt(variance(reduction, reduction.widened(), correction)), x.dtype());
}

std::pair<Value, Value> varMean(const Value& x, const Axes& axes, bool keepdim,
                                const Value& correction) {
  checkFloat("var_mean", x);
  const Reduction reduction(x, axes, keepdim);
  const Value values = reduction.widened();
  Value average = reduction.of(values, Combiner::Welford, 0);
  if (reduction.mayBeEmpty())
    average = where(reduction.count() == 0, std::numeric_limits<double>::quiet_NaN(), average);
  const Value spread = variance(reduction, values, correction);
  return {reduction.finish(spread, x.dtype()), reduction.finish(average, x.dtype())};
}

}  // namespace fusewright
