// To add a function, add a row to namedFunctions and to docs/language.md, and run
// tools/generate_ops.py.

#include "text/functions.h"

#include <array>
#include <bit>
#include <tuple>
#include <utility>

#include "fusewright/attention_steps.h"
#include "fusewright/einsum.h"
#include "fusewright/gradients.h"
#include "fusewright/integer_products.h"
#include "fusewright/pooling.h"
#include "fusewright/scatters.h"
#include "fusewright/sorting.h"
#include "fusewright/transposed_convolution.h"
#include "ir/faults.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/graph_builder.h"
#include "ops/indexed.h"
#include "ops/operands.h"
#include "ops/products.h"
#include "ops/resize_names.h"
#include "ops/sort_part.h"
#include "support/dtype.h"
#include "text/diagnostics.h"
#include "text/literals.h"
#include "text/operators.h"

namespace fusewright::text {

template <>
GeluApproximation as(const Term& term) {
  const auto name = as<std::string>(term);
  if (name == "none") return GeluApproximation::None;
  if (name == "tanh") return GeluApproximation::Tanh;
  throwAt(term.location, R"(gelu has no approximation {}; use "none" or "tanh")", inQuotes(name));
}

template <>
Fault as(const Term& term) {
  const auto name = as<std::string>(term);
  const auto* found = llvm::find(fault_names, name);
  if (found == fault_names.end())
    throwAt(term.location, R"(there is no error {}; use "value", "index" or "zero_division")",
            inQuotes(name));
  return static_cast<Fault>(found - fault_names.begin());
}

template <>
ScatterReduction as(const Term& term) {
  return enumeratorNamed<ScatterReduction>(as<std::string>(term), "reduction",
                                           scatter_reduction_names);
}

template <>
Combiner as(const Term& term) {
  const auto name = as<std::string>(term);
  std::string known;
  for (int i = 0; i <= static_cast<int>(Combiner::LogSumExp); ++i) {
    const auto combiner = static_cast<Combiner>(i);
    if (combinerName(combiner) == name) return combiner;
    known += fmt::format(R"( "{}")", combinerName(combiner));
  }
  throwAt(term.location, "there is no combiner {}; use one of{}", inQuotes(name), known);
}

namespace {

using Terms = llvm::ArrayRef<Term>;
using Build = decltype(FunctionRow::build);

// Turning C++ functions into rows: each term is converted to the type of its parameter.

Term::Content contentOf(const std::vector<Value>& values) {
  std::vector<Term> items;
  items.reserve(values.size());
  for (const Value& value : values) items.push_back({value});
  return listTerm(std::move(items), {}).content;
}

Term::Content contentOf(const std::pair<Value, Value>& pair) {
  return contentOf(std::vector<Value>{pair.first, pair.second});
}

Term::Content contentOf(const AttentionResults& results) {
  return contentOf(std::vector<Value>{results.output, results.lse, results.max_logits});
}

template <class Result>
Term::Content contentOf(const Result& result) {
  return result;
}

template <class... Parameters, class Function, size_t... indices>
Term::Content convertAndCall(const Function& function, Terms terms,
                             std::index_sequence<indices...> /*indices*/) {
  FW_INVARIANT(terms.size() == sizeof...(Parameters), "a signature does not fit its function");
  // Braces convert from left to right, so the first bad argument is the one that is reported.
  const std::tuple<std::decay_t<Parameters>...> arguments{
      as<std::decay_t<Parameters>>(terms[indices])...};
  return contentOf(function(std::get<indices>(arguments)...));
}

template <class Result, class... Parameters>
Build wrap(Result (*function)(Parameters...)) {
  return [function](FusionBuilder&, Terms terms) {
    return convertAndCall<Parameters...>(function, terms, std::index_sequence_for<Parameters...>());
  };
}

/// The first operand may be a literal, which alone would not tell the function its fusion.
template <class Result, class... Parameters>
Build wrap(Result (*function)(const Value&, Parameters...)) {
  return [function](FusionBuilder& builder, Terms terms) {
    const Value x = GraphBuilder::of(builder).adopt(as<Value>(terms.front()));
    const auto bound = [&](const auto&... rest) { return function(x, rest...); };
    return convertAndCall<Parameters...>(bound, terms.drop_front(),
                                         std::index_sequence_for<Parameters...>());
  };
}

template <class... Parameters, class Function>
Build wrapWithBuilder(Function function) {
  return [function](FusionBuilder& builder, Terms terms) {
    const auto bound = [&](const auto&... rest) { return std::invoke(function, builder, rest...); };
    return convertAndCall<Parameters...>(bound, terms, std::index_sequence_for<Parameters...>());
  };
}

template <class Result, class... Parameters>
Build wrap(Result (FusionBuilder::*method)(Parameters...)) {
  return wrapWithBuilder<Parameters...>(method);
}

template <class Result, class... Parameters>
Build wrap(Result (*function)(FusionBuilder&, Parameters...)) {
  return wrapWithBuilder<Parameters...>(function);
}

// Functions that differ from the builder's.

Value makeScalar(FusionBuilder& builder, const Value& number) {
  if (!isHostScalar(number)) throwUserError("scalar() was given a tensor; give a number or a size");
  return GraphBuilder::of(builder).adopt(number);
}

Value castTo(FusionBuilder& builder, const Value& x, DType dtype, bool saturate) {
  GraphBuilder& graph = GraphBuilder::of(builder);
  return saturate ? saturatingCast(graph.adopt(x), dtype) : castToTensor(graph, x, dtype);
}

Scalar floatFromBits(int64_t bits) {
  return std::bit_cast<double>(bits);
}

Extent sizeOfAxis(const Value& x, int axis) {
  return x.shape()[checkedAxis(x, axis)];
}

Term::Content extreme(Terms terms, bool is_max) {
  if (!terms[0].get<Extent>() || !terms[1].get<Extent>()) {
    throwUserError(
        "{0}() takes two extents; use {0}imum(a, b) for two values, and a{0}(x, axes) "
        "to reduce",
        is_max ? "max" : "min");
  }
  const auto a = as<Extent>(terms[0]);
  const auto b = as<Extent>(terms[1]);
  return is_max ? max(a, b) : min(a, b);
}

Value arangeOf(FusionBuilder& builder, const Extent& start, const std::optional<Extent>& stop,
               int64_t step) {
  return stop ? builder.arange(start, *stop, step) : builder.arange(0, start, step);
}

std::vector<Value> splitBy(const Value& x, const Term& lengths, int axis) {
  if (lengths.get<Term::List>()) return split(x, as<Shape>(lengths), axis);
  return splitEvery(x, as<int64_t>(lengths), axis);
}

// The builder takes the options of paged attention, a pool or a resize as a struct, and text lists
// them.

std::pair<Value, Value> pagedAttentionOf(const Value& q, const Value& k_cache, const Value& v_cache,
                                         const Value& block_table, const Value& lengths,
                                         bool causal, const OptionalValue& scale,
                                         const OptionalValue& window, std::optional<double> softcap,
                                         const OptionalValue& sink) {
  return pagedAttention(
      q, k_cache, v_cache, block_table, lengths,
      {.causal = causal, .scale = scale, .softcap = softcap, .window = window, .sink = sink});
}

using Integers = std::vector<int>;
using OptionalShape = std::optional<Shape>;

template <auto pool>
auto maxPoolOf(const Value& x, const Integers& kernel_size, const Integers& stride,
               const Shape& padding, const Integers& dilation, bool ceil_mode,
               const OptionalShape& padding_after) {
  return pool(x,
              {kernel_size, stride, padding, dilation, ceil_mode, padding_after.value_or(padding)});
}

Value avgPoolOf(const Value& x, const Integers& kernel_size, const Integers& stride,
                const Shape& padding, const Integers& dilation, bool ceil_mode,
                const OptionalShape& padding_after, bool count_include_pad,
                const OptionalValue& divisor_override) {
  return avgPool(
      x, {kernel_size, stride, padding, dilation, ceil_mode, padding_after.value_or(padding)},
      count_include_pad, divisor_override);
}

Value lpPoolOf(const Value& x, double p, const Integers& kernel_size, const Integers& stride,
               const Shape& padding, const Integers& dilation, bool ceil_mode,
               const OptionalShape& padding_after) {
  return lpPool(
      x, p, {kernel_size, stride, padding, dilation, ceil_mode, padding_after.value_or(padding)});
}

Value convolutionTransposeOf(const Value& x, const Value& weight, const OptionalValue& bias,
                             const Integers& stride, const Shape& padding, const Integers& dilation,
                             const OptionalShape& padding_after, int groups) {
  return convolutionTranspose(x, weight, bias,
                              {stride, padding, dilation, padding_after.value_or(padding)}, groups);
}

Value foldOf(const Value& x, const Shape& output_size, const Integers& kernel_size,
             const Integers& stride, const Shape& padding, const Integers& dilation,
             const OptionalShape& padding_after) {
  return fold(x, output_size, kernel_size,
              {stride, padding, dilation, padding_after.value_or(padding)});
}

Value gridSampleOf(const Value& x, const Value& grid, const std::string& mode,
                   const std::string& padding, bool align_corners) {
  return gridSample(x, grid, {interpolationNamed(mode), gridPaddingNamed(padding), align_corners});
}

Value resizeOf(const Value& x, const Shape& shape, const std::string& mode,
               const std::string& coordinates, const std::string& rounding,
               const std::vector<double>& scales, bool antialias, double cubic_coefficient,
               bool exclude_outside, const std::vector<double>& region, double fill) {
  return resize(x, shape,
                {.mode = interpolationNamed(mode),
                 .coordinates = coordinateModeNamed(coordinates),
                 .rounding = nearestRoundingNamed(rounding),
                 .scales = scales,
                 .antialias = antialias,
                 .cubic_coefficient = cubic_coefficient,
                 .exclude_outside = exclude_outside,
                 .region = region,
                 .fill = fill});
}

Value maxPoolBackwardOf(const Value& grad, const Value& indices, const Shape& input_size,
                        const Integers& kernel_size, const Integers& stride, const Shape& padding,
                        const Integers& dilation, bool ceil_mode,
                        const OptionalShape& padding_after) {
  return maxPoolBackward(
      grad, indices, input_size,
      {kernel_size, stride, padding, dilation, ceil_mode, padding_after.value_or(padding)});
}

Value avgPoolBackwardOf(const Value& grad, const Shape& input_size, const Integers& kernel_size,
                        const Integers& stride, const Shape& padding, const Integers& dilation,
                        bool ceil_mode, const OptionalShape& padding_after, bool count_include_pad,
                        const OptionalValue& divisor_override) {
  return avgPoolBackward(
      grad, input_size,
      {kernel_size, stride, padding, dilation, ceil_mode, padding_after.value_or(padding)},
      count_include_pad, divisor_override);
}

Value resizeBackwardOf(const Value& grad, const Shape& input_size, const std::string& mode,
                       const std::string& coordinates, const std::string& rounding,
                       const std::vector<double>& scales, double cubic_coefficient,
                       bool exclude_outside) {
  return resizeBackward(grad, input_size,
                        {.mode = interpolationNamed(mode),
                         .coordinates = coordinateModeNamed(coordinates),
                         .rounding = nearestRoundingNamed(rounding),
                         .scales = scales,
                         .cubic_coefficient = cubic_coefficient,
                         .exclude_outside = exclude_outside});
}

Value matrixProduct(const Value& a, const Value& b) {
  return matmul(a, b);
}

Value matmulWithFlags(const Value& a, const Value& b, const OptionalValue& bias, bool tf32,
                      bool pad, bool widen) {
  return matmulWith(a, b, bias, {.tf32 = tf32, .pad = pad}, widen);
}

std::vector<FunctionRow> namedFunctions() {
  using PadAxes = Value (*)(const Value&, const Shape&, const Value&);
  using PadAxis = Value (*)(const Value&, int, const Extent&, const Extent&, const Value&);
  return {
      {"size(x, axis)", "The extent of one axis.", wrap(sizeOfAxis)},
      {"min(a, b=None)",
       "The smaller of two extents. See `minimum` for two values, and `amin` to reduce.",
       [](FusionBuilder&, Terms terms) { return extreme(terms, false); }},
      {"max(a, b=None)",
       "The larger of two extents. See `maximum` for two values, and `amax` to reduce.",
       [](FusionBuilder&, Terms terms) { return extreme(terms, true); }},
      {"scalar(number)", "A literal or an extent as a host scalar.", wrap(makeScalar)},
      {"f64_from_bits(bits)", "A float literal by its bits, as for a NaN with a payload.",
       wrap(floatFromBits)},

      {"full(shape, value, dtype=f32)", "One value, repeated.", wrap(&FusionBuilder::full)},
      {"iota(extent)", "0, 1, ... up to `extent` - 1, as i64.", wrap(&FusionBuilder::iota)},
      {"arange(start, stop=None, step=1)", "Evenly spaced i64 values, as Python's `range` gives.",
       wrap(arangeOf)},
      {"rand(shape, dtype=f32)", "Uniform random numbers in [0, 1).", wrap(&FusionBuilder::rand)},
      {"randn(shape, dtype=f32)", "Standard normal random numbers.", wrap(&FusionBuilder::randn)},
      {"random_bits(shape, dtype, stream=None)",
       "Uniform i16, i32 or i64. Calls with one `stream` draw the same bits.",
       wrap(&FusionBuilder::randomBits)},

      {"cast(x, dtype, saturate=false)",
       "Converts x. With `saturate` it clamps to a float dtype's finite range first.",
       wrap(castTo)},
      {"bitcast(x, dtype)", "Reads the bits of x as an integer or a float of the same size.",
       wrap(bitcast)},
      {"host_cast(x, dtype)", "Converts a host scalar to another kind of host scalar.",
       wrap(hostCast)},

      {"broadcast(x, shape)", "Repeats x to a shape.", wrap(broadcast)},
      {"expand(x, shape)", "Repeats x to a shape, in which -1 keeps an axis as it is.",
       wrap(expand)},
      {"permute(x, axes)", "Reorders the axes.", wrap(permute)},
      {"transpose(x, first, second)", "Swaps two axes.", wrap(transpose)},
      {"reshape(x, shape)", "The same elements in row-major order. One extent may be -1.",
       wrap(reshape)},
      {"flatten(x, first=0, last=-1)", "Merges the axes from `first` to `last`, both included.",
       wrap(flatten)},
      {"unflatten(x, axis, shape)", "Splits one axis into several.", wrap(unflatten)},
      {"squeeze(x, axes=[])",
       "Drops those of `axes` whose extent is the constant 1. No axes means all.", wrap(squeeze)},
      {"unsqueeze(x, axis)", "Adds an axis of extent 1.", wrap(unsqueeze)},
      {"slice(x, axis, start=None, stop=None, step=1)",
       "Python's `start:stop:step` along one axis.", wrap(slice)},
      {"narrow(x, axis, start, length, step=1)",
       "`length` elements, `step` apart, all of which must lie inside the axis.", wrap(narrow)},
      {"select(x, axis, index)", "One position of an axis, which is dropped.",
       wrap(fusewright::select)},
      {"chunk(x, chunks, axis=0)", "Cuts an axis into `chunks` pieces.", wrap(chunk)},
      {"split(x, lengths, axis=0)",
       "Cuts an axis into pieces with a list of lengths, or all of one length.", wrap(splitBy)},
      {"flip(x, axes)", "Reverses axes.", wrap(flip)},
      {"unfold(x, axis, size, step)", "Sliding windows of `size` elements, along a new last axis.",
       wrap(unfold)},

      {"pad(x, amounts, value=0)",
       "Pads by pairs of amounts, the last axis first. A negative amount removes elements.",
       wrap(static_cast<PadAxes>(pad))},
      {"pad_axis(x, axis, before, after, value=0)",
       "Pads one axis. A negative amount removes elements.", wrap(static_cast<PadAxis>(pad))},
      {"cat(pieces, axis=0)", "Joins pieces along an axis.", wrap(cat)},
      {"stack(pieces, axis=0)", "Joins pieces along a new axis.", wrap(stack)},
      {"gather(x, axis, index)",
       "PyTorch's `gather`: the index has the rank of x, and gives the shape.", wrap(gather)},
      {"index_select(x, axis, index)", "Picks positions along one axis by an index of rank 0 or 1.",
       wrap(indexSelect)},
      {"embedding(ids, weight)", "The rows of `weight` that `ids` names.", wrap(embedding)},
      {"scatter(x, axis, index, source)", "x, with `source` written where `gather` would read.",
       wrap(scatter)},
      {"index_copy(x, axis, index, source)",
       "x, with `source` written where `index_select` would read.", wrap(indexCopy)},
      {R"(scatter_reduce(x, axis, index, source, reduce="sum", include_self=true))",
       "x, with `source` combined into the elements that `gather` would read.",
       wrap(scatterReduce)},
      {R"(index_reduce(x, axis, index, source, reduce="sum", include_self=true))",
       "x, with `source` combined into the elements that `index_select` would read.",
       wrap(indexReduce)},
      {"overwrite(x, view, source)",
       "x, with `source` in place of the elements that `view`, a view of x, shows.",
       wrap(overwrite)},
      {R"(with_check(x, condition, message, error="value"))",
       "x, but the call fails with `message` if `condition` is false anywhere.", wrap(withCheck)},

      {"sum(x, axes=[], keepdim=false)", "The sum over `axes`. No axes means all.", wrap(sum)},
      {"prod(x, axes=[], keepdim=false)", "The product over `axes`. No axes means all.",
       wrap(prod)},
      {"mean(x, axes=[], keepdim=false)", "The mean over `axes`. No axes means all.", wrap(mean)},
      {"amax(x, axes=[], keepdim=false)", "The largest element over `axes`. No axes means all.",
       wrap(amax)},
      {"amin(x, axes=[], keepdim=false)", "The smallest element over `axes`. No axes means all.",
       wrap(amin)},
      {"any(x, axes=[], keepdim=false)",
       "Whether any element over `axes` is true. No axes means all.", wrap(any)},
      {"all(x, axes=[], keepdim=false)",
       "Whether every element over `axes` is true. No axes means all.", wrap(all)},
      {"logsumexp(x, axes=[], keepdim=false)",
       "`log(sum(exp(x)))` over `axes`, without overflow. No axes means all.", wrap(logsumexp)},
      {"argmax(x, axis=None, keepdim=false)",
       "The position of the first largest element. With no axis it is row-major.", wrap(argmax)},
      {"argmin(x, axis=None, keepdim=false)",
       "The position of the first smallest element. With no axis it is row-major.", wrap(argmin)},
      {"var(x, axes=[], keepdim=false, correction=1)",
       "The variance over `axes`, which divides by the count less `correction`.", wrap(var)},
      {"std(x, axes=[], keepdim=false, correction=1)", "The square root of `var`.", wrap(stddev)},
      {"var_mean(x, axes=[], keepdim=false, correction=1)", "Both `var` and `mean`.",
       wrap(varMean)},
      {"reduce(x, combiner, part=0, axes=[])",
       "One part of a reduction's state. It does not promote, and no axes means none.",
       wrap(fusewright::reduce)},
      {"opaque(label, operands=[])",
       "A call that the host program runs. `opaque_result` gives its results.",
       [](FusionBuilder& builder, Terms terms) -> Term::Content {
         const auto label = as<std::string>(terms[0]);
         return builder.opaque(label, as<std::vector<Value>>(terms[1]));
       }},
      {"opaque_result(call, part, dtype, shape)", "Result number `part` of an opaque call.",
       wrap(opaqueResult)},
      {"cumsum(x, axis)", "At each position, the sum of the elements up to it.", wrap(cumsum)},
      {"cumprod(x, axis)", "At each position, the product of the elements up to it.",
       wrap(cumprod)},
      {"cummax(x, axis)", "The greatest element up to each position, and the last place it is at.",
       wrap(cummax)},
      {"cummin(x, axis)", "The least element up to each position, and the last place it is at.",
       wrap(cummin)},
      {"logcumsumexp(x, axis)", "`log(cumsum(exp(x), axis))`, without overflow.",
       wrap(logcumsumexp)},
      {"scan(x, combiner, axis)", "A scan by a combiner that has one part. It does not promote.",
       wrap(scanWith)},

      {"sort(x, axis=-1, descending=false, stable=true)",
       "The elements in order along an axis, and the positions that they had.",
       wrap(fusewright::sort)},
      {"argsort(x, axis=-1, descending=false)", "The positions that a stable `sort` gives.",
       wrap(argsort)},
      {"topk(x, k, axis=-1, largest=true, stable=true)",
       "The k greatest or least elements along an axis, in order, and their positions.",
       wrap(topk)},
      {"sort_part(x, length, axis, part=0, descending=false, stable=true)",
       "The first elements of a sort, or as part 1 their positions. It does not promote.",
       wrap(sortPart)},
      {"searchsorted(sorted, values, right=false)",
       "Where each value belongs along the last axis of `sorted`: before its ties, or after them.",
       wrap(searchsorted)},

      {"matmul(a, b, bias=None, tf32=false, pad=true, widen=false)",
       "PyTorch's `matmul`, plus a bias that broadcasts to the result.", wrap(matmulWithFlags)},
      {"grouped_matmul(a, b, ends, widen=false)",
       "PyTorch's `grouped_mm`: a matmul for each group of rows, of columns or of terms.",
       wrap(groupedMatmul)},
      {"block_scaled_matmul(a, b, a_scales, b_scales)",
       "The f32 product of 8-bit floats that have a scale for each block along the summed axis.",
       wrap(blockScaledMatmul)},
      {"convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
       "PyTorch's `conv1d`, `conv2d` or `conv3d` of [N, C, ...].", wrap(convolution)},
      {"convolution_transpose(x, weight, bias=None, stride=1, padding=0, dilation=1, "
       "padding_after=None, groups=1)",
       "PyTorch's `conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d` of [N, C, ...].",
       wrap(convolutionTransposeOf)},
      {"fold(x, output_size, kernel_size, stride=1, padding=0, dilation=1, padding_after=None)",
       "Adds up the overlapping windows in [N, C * window elements, windows].", wrap(foldOf)},
      {"integer_matmul(a, b, a_zero=None, b_zero=None)",
       "The exact matmul of 8-bit integers minus their zero points, as i32.", wrap(integerMatmul)},
      {"integer_convolution(x, weight, x_zero=None, weight_zero=None, stride=1, padding=0, "
       "dilation=1, groups=1)",
       "The exact convolution of 8-bit integers minus their zero points, as i32.",
       wrap(integerConvolution)},
      {"einsum(equation, operands)", "NumPy's `einsum` of a list of tensors.", wrap(einsum)},

      {"max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=false, "
       "padding_after=None)",
       "The largest element of each window of [N, C, ...].", wrap(maxPoolOf<maxPool>)},
      {"max_pool_with_indices(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=false, "
       "padding_after=None)",
       "`max_pool`, and each maximum's row-major position among the spatial axes.",
       wrap(maxPoolOf<maxPoolWithIndices>)},
      {"avg_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=false, "
       "padding_after=None, count_include_pad=true, divisor_override=None)",
       "The mean of each window of [N, C, ...].", wrap(avgPoolOf)},
      {"lp_pool(x, p, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=false, "
       "padding_after=None)",
       "The p-norm of each window of [N, C, ...].", wrap(lpPoolOf)},
      {"adaptive_avg_pool(x, output_size)",
       "Averages [N, C, ...] over windows that give it the spatial extents `output_size`.",
       wrap(adaptiveAvgPool)},
      {"adaptive_max_pool(x, output_size)",
       "The maxima of [N, C, ...] over windows that give it the spatial extents `output_size`.",
       wrap(adaptiveMaxPool)},
      {"resize(x, shape, mode=\"nearest\", coordinates=\"half_pixel\", "
       "rounding=\"round_prefer_floor\", scales=None, antialias=false, cubic_coefficient=-0.75, "
       "exclude_outside=false, region=None, fill=0.0)",
       "Interpolates the last axes of x to the extents `shape`, as ONNX's `Resize` does.",
       wrap(resizeOf)},
      {"grid_sample(x, grid, mode=\"linear\", padding=\"zeros\", align_corners=false)",
       "Interpolates [N, C, ...] at the points of `grid`, as PyTorch's `grid_sample` does.",
       wrap(gridSampleOf)},

      {"max_pool_backward(grad, indices, input_size, kernel_size, stride=None, padding=0, "
       "dilation=1, ceil_mode=false, padding_after=None)",
       "The gradient of the input of `max_pool_with_indices`.", wrap(maxPoolBackwardOf)},
      {"avg_pool_backward(grad, input_size, kernel_size, stride=None, padding=0, dilation=1, "
       "ceil_mode=false, padding_after=None, count_include_pad=true, divisor_override=None)",
       "The gradient of the input of `avg_pool`.", wrap(avgPoolBackwardOf)},
      {"adaptive_avg_pool_backward(grad, input_size)",
       "The gradient of the input of `adaptive_avg_pool`.", wrap(adaptiveAvgPoolBackward)},
      {"resize_backward(grad, input_size, mode=\"nearest\", coordinates=\"half_pixel\", "
       "rounding=\"round_prefer_floor\", scales=None, cubic_coefficient=-0.75, "
       "exclude_outside=false)",
       "The gradient of the input of `resize`.", wrap(resizeBackwardOf)},
      {"reflection_pad_backward(grad, amounts)",
       "The gradient of the input of a padding that mirrors it at its edges.",
       wrap(reflectionPadBackward)},
      {"replication_pad_backward(grad, amounts)",
       "The gradient of the input of a padding that repeats its edges.",
       wrap(replicationPadBackward)},

      {"softmax(x, axis)", "`exp(x) / sum(exp(x))` along one axis, without overflow.",
       wrap(softmax)},
      {"log_softmax(x, axis)", "The logarithm of `softmax`, without overflow.", wrap(logSoftmax)},
      {"layer_norm(x, axes=-1, weight=None, bias=None, eps=1e-5)",
       "Normalizes over `axes`, whose extents the weight and the bias have.", wrap(layerNorm)},
      {"rms_norm(x, axes=-1, weight=None, eps=None)",
       "Divides by the root mean square over `axes`. `eps` defaults to the machine epsilon.",
       wrap(rmsNorm)},
      {"batch_norm(x, running_mean=None, running_var=None, weight=None, bias=None, eps=1e-5)",
       "Normalizes each channel of [N, C, ...], by the batch or by running statistics.",
       wrap(batchNorm)},
      {"group_norm(x, num_groups, weight=None, bias=None, eps=1e-5)",
       "Normalizes [N, C, ...] over each group of channels and all later axes.", wrap(groupNorm)},

      {"attention(q, k, v, mask=None, causal=false, scale=None)",
       "PyTorch's `scaled_dot_product_attention` of [..., heads, length, size].", wrap(attention)},
      {"attention_with_lse(q, k, v, mask=None, causal=false, scale=None)",
       "`attention`, and the log-sum-exp of each query's logits.", wrap(attentionWithLse)},
      {"paged_attention(q, k_cache, v_cache, block_table, lengths, causal=false, scale=None, "
       "window=None, softcap=None, sink=None)",
       "`attention_with_lse` over caches of [pages, page, heads, size].", wrap(pagedAttentionOf)},
      {"sparse_attention(q, k, v, indices, lengths=None, sink=None, scale=None)",
       "Attention over the tokens that `indices` names, with its log-sum-exp and largest logits.",
       wrap(sparseAttention)},

      {R"(gelu(x, approximate="none"))",
       "The Gaussian error linear unit. `approximate` is `none` or `tanh`.", wrap(gelu)},
      {R"(gelu_backward(grad, x, approximate="none"))",
       "`grad` times the derivative of `gelu` at x.", wrap(geluBackward)},
      {"dropout(x, p=0.5)",
       "Zeroes each element with the chance `p`, and divides the others by 1 - `p`.",
       wrap(dropout)},
      {"clamp(x, min=None, max=None)", "Limits x to the range from `min` to `max`.",
       wrap(fusewright::clamp)},
      {"hardtanh(x, min_val=-1, max_val=1)", "Limits x to the range from `min_val` to `max_val`.",
       wrap(hardtanh)},
      {"leaky_relu(x, negative_slope=0.01)",
       "x where it is positive, and otherwise `negative_slope * x`.", wrap(leakyRelu)},
      {"elu(x, alpha=1.0)", "x where it is positive, and otherwise `alpha * (exp(x) - 1)`.",
       wrap(elu)},
      {"softplus(x, beta=1.0, threshold=20.0)",
       "`log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above `threshold`.",
       wrap(softplus)},
      {"nan_to_num(x, nan=0.0, posinf=None, neginf=None)",
       "Replaces NaN and the infinities, which default to the largest finite values.",
       wrap(nanToNum)},
  };
}

/// Builds an elementwise op from operands that may all be literals.
Value applyToTerms(FusionBuilder& builder, Op op, llvm::ArrayRef<Term> operands) {
  llvm::SmallVector<Value, 3> values;
  for (const Term& operand : operands) values.push_back(as<Value>(operand));
  // Literals alone would not tell the op which fusion it belongs to.
  if (llvm::none_of(values, GraphBuilder::nodeOf))
    values[0] = GraphBuilder::of(builder).adopt(values[0]);
  return fusewright::apply(op, values);
}

/// Most elementwise ops have a namesake in PyTorch, which says what they compute.
std::string summaryOf(const OpInfo& info) {
  switch (info.op) {
    case Op::Where: return "b where the bool a is true, and otherwise c.";
    case Op::MaskedFill: return "c where the bool b is true, and otherwise a.";
    case Op::Fma: return "`a * b + c`, rounded once.";
    case Op::Lerp: return "`a + c * (b - a)`.";
    case Op::TruncDivide: return "`a / b`, rounded towards zero.";
    case Op::SiluBackward: return "The gradient a times the derivative of `silu` at b.";
    case Op::LogSigmoid: return "The logarithm of `sigmoid`, without overflow.";
    case Op::FastExp2:
    case Op::FastTanh:
    case Op::FastReciprocal:
      return fmt::format("A quick approximation of `{}`.",
                         info.name.substr(info.name.find('_') + 1));
    default: return fmt::format("PyTorch's `{}`, element by element.", info.name);
  }
}

FunctionRow elementwiseRow(const OpInfo& info) {
  const auto parameters = std::to_array<std::string_view>({"x", "a, b", "a, b, c"});
  const auto build = [op = info.op](FusionBuilder& builder, Terms terms) -> Term::Content {
    // This is how a complex literal with any two parts is spelled.
    if (op == Op::Complex) {
      if (auto literal = foldOperator(op, terms)) return std::move(*literal);
    }
    return applyToTerms(builder, op, terms);
  };
  return {fmt::format("{}({})", info.name, parameters.at(info.arity - 1)), summaryOf(info), build};
}

FunctionRow castRow(DType dtype) {
  const auto build = [dtype](FusionBuilder& builder, Terms terms) -> Term::Content {
    const auto x = as<Value>(terms[0]);
    return castTo(builder, x, dtype, as<bool>(terms[1]));
  };
  return {fmt::format("{}(x, saturate=false)", dtypeName(dtype)),
          fmt::format("The dtype {}. Called, it is `cast(x, {}, saturate)`.", dtypeName(dtype),
                      dtypeName(dtype)),
          build};
}

std::vector<FunctionRow> allFunctions() {
  std::vector<FunctionRow> rows = namedFunctions();
  for (const OpInfo& info : opTable()) {
    if (!info.takesDType()) rows.push_back(elementwiseRow(info));
  }
  for (const DType dtype : allDTypes()) rows.push_back(castRow(dtype));
  return rows;
}

}  // namespace

const std::vector<FunctionRow>& functionTable() {
  static const std::vector<FunctionRow> table = allFunctions();
  return table;
}

Term::Content applyOperator(FusionBuilder& builder, std::string_view symbol,
                            llvm::ArrayRef<Term> operands) {
  const Operator* row = findOperator(symbol, static_cast<int>(operands.size()));
  FW_INVARIANT(row != nullptr, "there is no operator {}", inQuotes(symbol));
  if (!row->op) return wrap(matrixProduct)(builder, operands);
  const Op op = *row->op;
  if (std::optional<Term::Content> folded = foldOperator(op, operands)) return std::move(*folded);
  return applyToTerms(builder, op, operands);
}

}  // namespace fusewright::text
