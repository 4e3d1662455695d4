// Ops that depend on the order of elements.
#include "fusewright/sorting.h"

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "ops/sort_part.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// The dtype in which elements of `dtype` are compared.
DType comparedType(DType dtype) {
  return dtype == DType::Bool ? DType::U8 : computeTypeOf(dtype);
}

/// The dtype in which elements of `dtype` are sorted. Narrower keys sort faster.
DType sortedType(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? dtype : comparedType(dtype);
}

std::pair<Value, Value> runningExtreme(std::string_view op, Combiner combiner, const Value& x,
                                       int axis) {
  checkNotComplex(op, x);
  if (x.rank() == 0) {
    const auto [extremes, positions] = runningExtreme(op, combiner, unsqueeze(x, 0), axis);
    return {reshape(extremes, {}), reshape(positions, {})};
  }
  axis = checkedAxis(x, axis);
  const Value elements = cast(x, comparedType(x.dtype()));
  const Value extremes = scanWith(elements, combiner, axis);
  const Value numbers =
      withTrailingAxes(GraphBuilder::of(x).addIota(x.shape()[axis]), x.rank() - 1 - axis);
  const Value leaders = where((elements == extremes) | isNan(elements), numbers, 0);
  return {cast(extremes, x.dtype()), scanWith(leaders, Combiner::Max, axis)};
}

}  // namespace

Value sortPart(const Value& x, const Extent& length, int axis, int part, bool descending,
               bool stable) {
  checkNotComplex("a sort", x);
  if (part != 0 && part != 1) throwUserError("a sort has no part {}; use 0 or 1", part);
  if (x.dtype() != sortedType(x.dtype()))
    throwUserError("sort_part does not take {}; cast first, as in f32(x)", dtypeName(x.dtype()));
  axis = checkedAxis(x, axis);
  GraphBuilder& builder = GraphBuilder::of(x);
  const Extent row = x.shape()[axis];
  using enum Requirement::Relation;
  builder.require(0, AtMost, length, "k is negative");
  builder.require(length, AtMost, row,
                  fmt::format("k is more than axis {} of {} has", axis, labelOf(x)));
  builder.require(row, AtMost, max_sorted_row,
                  fmt::format("axis {} of {} is too long to sort", axis, labelOf(x)));
  Node node = nodeFrom(NodeKind::Sort, x, x.shape());
  if (part == 1) node.dtype = DType::I64;
  node.shape[axis] = length;
  node.part = part;
  node.axes = {axis};
  node.ordering = {.descending = descending,
                   .splits_zeros = !stable && categoryOf(x.dtype()) == Category::Float};
  return builder.add(std::move(node));
}

std::pair<Value, Value> topk(const Value& x, const Extent& k, int axis, bool largest, bool stable) {
  if (x.rank() == 0) {
    const auto [values, positions] = topk(unsqueeze(x, 0), k, axis, largest, stable);
    return {reshape(values, {}), reshape(positions, {})};
  }
  const Value elements = cast(x, sortedType(x.dtype()));
  const Value values = cast(sortPart(elements, k, axis, 0, largest, stable), x.dtype());
  return {values, sortPart(elements, k, axis, 1, largest, stable)};
}

std::pair<Value, Value> sort(const Value& x, int axis, bool descending, bool stable) {
  return topk(x, x.rank() == 0 ? 1 : x.shape()[checkedAxis(x, axis)], axis, descending, stable);
}

Value argsort(const Value& x, int axis, bool descending) {
  return sort(x, axis, descending).second;
}

Value searchsorted(const Value& sorted, const Value& values, bool right) {
  checkNotComplex("searchsorted", sorted);
  checkNotComplex("searchsorted", values);
  if (sorted.rank() == 0 || (sorted.rank() > 1 && sorted.rank() != values.rank()))
    throwUserError(
        "searchsorted needs a sorted sequence of rank 1 or of the rank of the values, which is {}, "
        "but {} has rank {}",
        values.rank(), labelOf(sorted), sorted.rank());
  GraphBuilder& builder = GraphBuilder::of({sorted, values});
  const DType common = operandTypeFor(Op::Lt, {sorted, values});
  const auto compared = [&](const Value& x) {
    return cast(castToTensor(builder, x, common), comparedType(common));
  };

  const int last = sorted.rank() - 1;
  Shape shape = sorted.shape();
  shape[last] = last == 0 ? productOf(values.shape()) : values.shape()[last];
  for (int axis = 0; axis < last; ++axis) {
    builder.require(
        shape[axis], Requirement::Relation::Equal, values.shape()[axis],
        fmt::format("{} and {} differ along axis {}", labelOf(sorted), labelOf(values), axis));
  }
  const Node search{.kind = NodeKind::Search,
                    .dtype = DType::I64,
                    .shape = shape,
                    .axes = {last},
                    .ordering = {.after_ties = right}};
  return reshape(builder.add(search, {compared(sorted), reshape(compared(values), shape)}),
                 values.shape());
}

std::pair<Value, Value> cummax(const Value& x, int axis) {
  return runningExtreme("cummax", Combiner::Max, x, axis);
}

std::pair<Value, Value> cummin(const Value& x, int axis) {
  return runningExtreme("cummin", Combiner::Min, x, axis);
}

Value logcumsumexp(const Value& x, int axis) {
  checkFloat("logcumsumexp", x);
  const Value sums = scanWith(cast(x, computeTypeOf(x.dtype())), Combiner::LogSumExp, axis);
  return isQuantized(x.dtype()) ? sums : cast(sums, x.dtype());
}

}  // namespace fusewright
