// integerMatmul and integerConvolution.
//
// Processors multiply unsigned bytes by signed ones, so the first operand is moved into u8 and the
// second into i8, each with its zero point. The zero points then leave the sum over k:
//
//   sum (a - za)(b - zb)  =  sum a b  -  za sum b  -  zb sum (a - za)
//
// If b is a weight, it is moved and summed here, once. The last term is left out if zb is 0.
#include "fusewright/integer_products.h"

#include <numeric>
#include <span>

#include "ir/weight.h"
#include "llvm/ADT/Sequence.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

constexpr int sign_offset = 128;

/// A value that is a weight, or a permutation of one.
struct KnownBytes {
  static std::optional<KnownBytes> of(const Value& x) {
    GraphBuilder& builder = GraphBuilder::of(x);
    NodeId id = builder.idOf(x);
    const Graph& graph = builder.graph();
    const auto all_axes = llvm::seq(x.rank());
    Axes order(all_axes.begin(), all_axes.end());
    if (graph[id].kind == NodeKind::Permute) {
      order.assign(graph[id].axes.begin(), graph[id].axes.end());
      id = graph[id].operands[0];
    }
    const Weight* weight = weightAt(graph, id);
    if (weight == nullptr) return std::nullopt;
    return KnownBytes{*weight, order, graph[id].name};
  }

  /// The weight, and the permutation that makes the value from it.
  const Weight& weight;
  Axes order;
  std::string name;
};

std::span<const int8_t> signedBytes(const Tensor& dense) {
  return {static_cast<const int8_t*>(dense.data()), static_cast<size_t>(dense.numel())};
}

/// The bytes with their highest bits flipped, which moves them between i8 and u8.
Tensor withOtherSign(const Tensor& dense) {
  Tensor moved = Tensor::empty(dense.dtype() == DType::I8 ? DType::U8 : DType::I8, dense.shape());
  llvm::transform(signedBytes(dense), static_cast<uint8_t*>(moved.data()),
                  [](int8_t byte) { return byte ^ sign_offset; });
  return moved;
}

Value addWeight(const Value& beside, const WeightRef& weight, const std::string& name) {
  const Shape shape(weight->shape().begin(), weight->shape().end());
  return GraphBuilder::of(beside).addWeight(
      {.dtype = weight->dtype(), .shape = shape, .name = name}, weight);
}

/// Whether all the elements of x are known to be this byte.
bool isAlways(const Value& x, int byte) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const Value source = builder.valueOf(viewedNode(builder.graph(), builder.idOf(x)));
  if (const std::optional<Scalar> number = GraphBuilder::constantOf(source))
    return std::get<int64_t>(*number) == byte;
  const std::optional<KnownBytes> known = KnownBytes::of(source);
  return known && llvm::all_of(signedBytes(known->weight.elements()), [&](int8_t element) {
           return element == static_cast<int8_t>(byte);
         });
}

/// An operand in the dtype that the product takes.
struct Operand {
  Operand(const Value& given, const OptionalValue& given_zero, DType dtype) : bytes(given) {
    if (given.dtype() != DType::I8 && given.dtype() != DType::U8)
      throwUserError("an integer product takes i8 and u8, but {} is {}", labelOf(given),
                     dtypeName(given.dtype()));
    if (given_zero && given_zero->dtype() != given.dtype())
      throwUserError("the zero point of {} must be {} too", labelOf(given),
                     dtypeName(given.dtype()));
    const int shift = given.dtype() == dtype ? 0 : dtype == DType::U8 ? sign_offset : -sign_offset;
    if (shift != 0) bytes = moved(given, dtype, shift);
    if (given_zero ? isAlways(*given_zero, -shift) : shift == 0) return;
    zero = given_zero ? cast(*given_zero, DType::I32) + shift
                      : GraphBuilder::of(given).addConstant(int64_t{shift}, DType::I32, false);
  }

  static Value moved(const Value& x, DType dtype, int shift) {
    const std::optional<KnownBytes> known = KnownBytes::of(x);
    if (!known) return cast(cast(x, DType::I16) + shift, dtype);
    const WeightRef weight = known->weight.convert("other sign", withOtherSign, withOtherSign);
    return permute(addWeight(x, weight, known->name), known->order);
  }

  Value bytes;
  /// In i32. It is not set if it is known to be 0.
  OptionalValue zero;
};

Value wideSum(const Value& x, const Axes& axes) {
  return cast(sum(cast(x, DType::I32), axes, /*keepdim=*/true), DType::I32);
}

/// The sum of the signed bytes in each slice along `axis`.
Tensor sumsOfSlices(const Tensor& dense, int axis) {
  const int64_t length = dense.shape()[axis];
  const int64_t inner = numelOf(llvm::ArrayRef(dense.shape()).drop_front(axis + 1));
  Tensor sums = Tensor::empty(DType::I32, {length});
  const std::span totals(static_cast<uint32_t*>(sums.data()), length);
  std::ranges::fill(totals, 0);
  const std::span bytes = signedBytes(dense);
  for (auto next = bytes.begin(); next != bytes.end();) {
    for (uint32_t& total : totals) {
      total = std::accumulate(next, next + inner, total);
      next += inner;
    }
  }
  return sums;
}

/// Those sums as a list, if the bytes are known.
OptionalValue knownSums(const Value& x, int axis) {
  const std::optional<KnownBytes> known = KnownBytes::of(x);
  if (!known || known->weight.numel() == 0) return std::nullopt;
  const int stored_axis = known->order[axis];
  const WeightRef sums = known->weight.derive(fmt::format("sums of slices {}", stored_axis), [&] {
    return sumsOfSlices(known->weight.elements(), stored_axis);
  });
  return addWeight(x, sums, known->name + " summed");
}

void requireConstantAlong(const OptionalValue& zero, int axis, const char* what) {
  if (!zero || zero->rank() < -axis) return;
  GraphBuilder::of(*zero).require(
      zero->shape()[zero->rank() + axis], Requirement::Relation::Equal, 1,
      fmt::format("a zero point must be the same for a whole {}", what));
}

}  // namespace

Value integerMatmul(const Value& a, const Value& b, const OptionalValue& a_zero,
                    const OptionalValue& b_zero) {
  if (b.rank() == 1) return select(integerMatmul(a, unsqueeze(b, 1), a_zero, b_zero), -1, 0);
  if (a.rank() == 1) return select(integerMatmul(unsqueeze(a, 0), b, a_zero, b_zero), -2, 0);
  requireConstantAlong(a_zero, -1, "row");
  requireConstantAlong(b_zero, -2, "column");
  const Operand left(a, a_zero, DType::U8);
  const Operand right(b, b_zero, DType::I8);
  Value product = matmul(left.bytes, right.bytes);
  if (left.zero) {
    const OptionalValue known = b.rank() == 2 ? knownSums(right.bytes, 1) : std::nullopt;
    product = product - *left.zero * (known ? *known : wideSum(right.bytes, {-2}));
  }
  if (!right.zero) return product;
  const Value row_sums = wideSum(left.bytes, {-1});
  return product - *right.zero * (left.zero ? row_sums - *left.zero * a.shape().back() : row_sums);
}

Value integerConvolution(const Value& x, const Value& weight, const OptionalValue& x_zero,
                         const OptionalValue& weight_zero, const std::vector<int>& stride,
                         const std::vector<int>& padding, const std::vector<int>& dilation,
                         int groups) {
  Operand images(x, x_zero ? OptionalValue(reshape(*x_zero, {})) : std::nullopt, DType::U8);
  const Operand filters(weight, weight_zero, DType::I8);
  const int axes = x.rank() - 2;
  // A convolution pads with 0, so any other zero point takes a pad.
  std::vector<int> zero_padding = padding;
  for (int axis = 0; images.zero && axis < axes; ++axis) {
    const int amount = numberForAxis("padding", padding, axis, axes, 0);
    if (amount > 0)
      images.bytes = pad(images.bytes, 2 + axis, amount, amount, cast(*images.zero, DType::U8));
    zero_padding = {0};
  }
  Value product =
      convolution(images.bytes, filters.bytes, {}, stride, zero_padding, dilation, groups);
  const auto for_each_filter = [&](const Value& list) {
    return withTrailingAxes(flatten(list), axes);
  };
  if (images.zero) {
    const OptionalValue known = knownSums(filters.bytes, 0);
    product =
        product -
        *images.zero * for_each_filter(known ? *known : wideSum(flatten(filters.bytes, 1), {1}));
  }
  if (!filters.zero) return product;

  // The sum of each window over the channels of each group is a convolution with ones.
  const Shape shape = weight.shape();
  const Value grouped =
      unflatten(cast(images.bytes, DType::I32) - images.zero.value_or(0), 1, {groups, shape[1]});
  Shape window = shape;
  window[0] = groups;
  window[1] = 1;
  const Value ones =
      broadcast(GraphBuilder::of(x).addConstant(int64_t{1}, DType::I32, false), window);
  const Value sums = convolution(select(wideSum(grouped, {2}), 2, 0), ones, {}, stride,
                                 zero_padding, dilation, groups);
  Shape repeated = sums.shape();
  repeated.insert(repeated.begin() + 2, shape[0] / groups);
  return product -
         for_each_filter(*filters.zero) * flatten(broadcast(unsqueeze(sums, 2), repeated), 1, 2);
}

}  // namespace fusewright
