// Softmax and the norms. Whatever is constant along the reduced axes is computed on the reduced
// shape, before it is broadcast, so that an element pays only for subtractions and products.
#include <limits>

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

Widened widenInput(std::string_view op, const Value& x) {
  checkFloat(op, x);
  return {cast(x, x.dtype()), x.dtype()};
}

/// Converts another operand to the dtype that x is computed in. It may be wider than the result.
Value convertedLike(const Value& x, std::string_view what, const Value& operand) {
  if (isComplex(operand.dtype()))
    throwUserError("the {} cannot be complex; use real numbers", what);
  return convert(GraphBuilder::of({x, operand}), operand, x.dtype());
}

/// A weight or statistic with x's extents along `axes`, shaped to broadcast against x.
Value parameterAlong(const Value& x, const Axes& axes, std::string_view what, const Value& given) {
  const Shape expected = extentsAlong(x, axes);
  const Shape shape = given.shape();
  const std::string problem = fmt::format("the {} has the shape {}, but needs {}", what,
                                          extentsText(shape), extentsText(expected));
  if (shape.size() != expected.size()) throwUserError("{}; reshape it", problem);
  Shape aligned_shape(axes.empty() ? 0 : x.rank() - axes.front(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    GraphBuilder::of(x).require(shape[i], Relation::Equal, expected[i], problem);
    aligned_shape[axes[i] - axes.front()] = expected[i];
  }
  return reshape(convertedLike(x, what, given), aligned_shape);
}

struct Affine {
  /// `weight` and `bias` have x's extents along `axes`.
  Affine(const Value& x, const Axes& axes, const OptionalValue& given_weight,
         const OptionalValue& given_bias) {
    if (given_weight) weight = parameterAlong(x, axes, "weight", *given_weight);
    if (given_bias) bias = parameterAlong(x, axes, "bias", *given_bias);
  }

  Value operator()(const Value& y) const {
    if (weight && bias) return fma(y, *weight, *bias);
    if (weight) return y * *weight;
    return bias ? y + *bias : y;
  }

  OptionalValue weight;
  OptionalValue bias;
};

Value inverseRoot(const Value& variance, const Value& eps) {
  checkRankZero("eps", eps);
  return rsqrt(variance + convertedLike(variance, "eps", eps));
}

/// x, with a mean of 0 and a variance of 1 over `axes`.
Value standardize(const Value& x, const Axes& axes, const Value& eps) {
  const Value centre = reduce(x, Combiner::Welford, 0, axes);
  const Value squares = reduce(x, Combiner::Welford, 1, axes);
  const Value scale = inverseRoot(squares / productOf(extentsAlong(x, axes)), eps);
  const Value centred = x - restoreAxes(centre, axes);
  return centred * restoreAxes(scale, axes);
}

/// The terms that softmax and its logarithm are made of.
struct SoftmaxTerms {
  Value shifted;  ///< x minus its maximum.
  Value total;    ///< The sum of exp(shifted), on the reduced shape.
};

SoftmaxTerms softmaxTerms(const Value& x, const Axes& axes) {
  const Value largest = reduce(x, Combiner::MaxSumExp, 0, axes);
  const Value total = reduce(x, Combiner::MaxSumExp, 1, axes);
  return {x - restoreAxes(largest, axes), total};
}

void checkHasChannels(std::string_view op, const Value& x) {
  if (x.rank() < 2)
    throwUserError("{} needs the shape [N, C, ...], but {} has rank {}; add axes with unsqueeze",
                   op, labelOf(x), x.rank());
}

Axes axesFrom(int first, const Value& x) {
  Axes axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace

Value softmax(const Value& x, int axis) {
  const Axes axes = reducedAxes(x, {axis});
  const Widened w = widenInput("softmax", x);
  const SoftmaxTerms terms = softmaxTerms(w[0], axes);
  const Value scale = restoreAxes(1 / terms.total, axes);
  return w.round(w.exponential(terms.shifted) * scale);
}

Value logSoftmax(const Value& x, int axis) {
  const Axes axes = reducedAxes(x, {axis});
  const Widened w = widenInput("log_softmax", x);
  const SoftmaxTerms terms = softmaxTerms(w[0], axes);
  return w.round(terms.shifted - restoreAxes(log(terms.total), axes));
}

Value layerNorm(const Value& x, const Axes& axes, const OptionalValue& weight,
                const OptionalValue& bias, const Value& eps) {
  const Axes reduced = reducedAxes(x, axes);
  const Widened w = widenInput("layer_norm", x);
  const Affine affine(w[0], reduced, weight, bias);
  return w.round(affine(standardize(w[0], reduced, eps)));
}

Value rmsNorm(const Value& x, const Axes& axes, const OptionalValue& weight,
              const OptionalValue& eps) {
  const Axes reduced = reducedAxes(x, axes);
  const Widened w = widenInput("rms_norm", x);
  const Affine affine(w[0], reduced, weight, std::nullopt);
  const double machine_epsilon = x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                         : std::numeric_limits<float>::epsilon();
  const Value scale = inverseRoot(mean(w[0] * w[0], reduced), eps.value_or(machine_epsilon));
  return w.round(affine(w[0] * restoreAxes(scale, reduced)));
}

Value batchNorm(const Value& x, const OptionalValue& running_mean, const OptionalValue& running_var,
                const OptionalValue& weight, const OptionalValue& bias, const Value& eps) {
  checkHasChannels("batch_norm", x);
  if (running_mean.has_value() != running_var.has_value())
    throwUserError("batch_norm has only one running statistic; give it both, or neither");
  const Widened w = widenInput("batch_norm", x);
  const Affine affine(w[0], {1}, weight, bias);
  if (running_mean && running_var) {
    const Value centre = parameterAlong(w[0], {1}, "running mean", *running_mean);
    const Value variance = parameterAlong(w[0], {1}, "running variance", *running_var);
    const Value scale = inverseRoot(variance, eps);
    return w.round(affine((w[0] - centre) * scale));
  }
  Axes all_but_channels = axesFrom(2, x);
  all_but_channels.insert(all_but_channels.begin(), 0);
  return w.round(affine(standardize(w[0], all_but_channels, eps)));
}

Value groupNorm(const Value& x, const Extent& groups, const OptionalValue& weight,
                const OptionalValue& bias, const Value& eps) {
  checkHasChannels("group_norm", x);
  GraphBuilder& builder = GraphBuilder::of(x);
  const Extent channels = x.shape()[1];
  builder.require(1, Relation::AtMost, groups, "group_norm needs at least one group");
  const Shape split_channels = {groups, channels / groups};
  builder.require(
      productOf(split_channels), Relation::Equal, channels,
      fmt::format("the channels of {} do not split into {} groups", labelOf(x), groups.str()));
  const Widened w = widenInput("group_norm", x);
  const Affine affine(w[0], {1}, weight, bias);
  const Value grouped = unflatten(w[0], 1, split_channels);
  return w.round(affine(reshape(standardize(grouped, axesFrom(2, grouped), eps), x.shape())));
}

}  // namespace fusewright
