// Matrix products and convolutions.
#include "ops/products.h"

#include "ir/contraction.h"
#include "llvm/ADT/Sequence.h"
#include "ops/operands.h"
#include "ops/promotion.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

constexpr int max_spatial_axes = 3;
/// Kernels count along the groups in i32, with room for a tile past the end.
constexpr int64_t max_grouped_extent = int64_t{1} << 30;

Shape joined(llvm::ArrayRef<Extent> first, const Shape& rest) {
  Shape shape = first.vec();
  llvm::append_range(shape, rest);
  return shape;
}

Shape batchOf(const Value& matrices) {
  return llvm::ArrayRef<Extent>(matrices.shape()).drop_back(2).vec();
}

Extent rowsOf(const Value& matrices) {
  return matrices.shape()[matrices.rank() - 2];
}

Value widened(const Value& x) {
  return isNarrowFloat(x.dtype()) ? cast(x, DType::F32) : x;
}

/// Whether the operands are those of a product of bytes, whose result is i32 even if it does not
/// widen.
bool areBytes(const Value& a, const Value& b) {
  return a.dtype() == DType::U8 && b.dtype() == DType::I8;
}

bool isLibraryFloat(DType dtype) {
  return llvm::is_contained({DType::F16, DType::BF16, DType::F32, DType::F64}, dtype);
}

/// The dtype of the sums of a product that widens.
DType widenedType(DType dtype) {
  if (dtype == DType::I8) return DType::I32;
  return isNarrowFloat(dtype) ? DType::F32 : dtype;
}

Extent reachOf(const Extent& size, Slide slide) {
  return (size - 1) * slide.dilation + 1;
}

Value writeOutConvolution(const Node& node, Value x, const Value& weight) {
  const Shape filters = weight.shape();
  // These become [N, groups, filters, channels, windows..., elements...].
  Shape arranged{node.groups, filters[0] / node.groups, filters[1]};
  arranged.insert(arranged.end(), node.slides.size(), 1);
  Axes axes{3};
  for (int axis = 2; const Slide slide : node.slides) {
    if (slide.padding > 0) x = pad(x, axis, slide.padding, slide.padding);
    x = narrow(unfold(x, axis, reachOf(filters[axis], slide), slide.stride), -1, 0, filters[axis],
               slide.dilation);
    arranged.push_back(filters[axis]);
    axes.push_back(1 - axis);
    ++axis;
  }
  return sum(unflatten(x, 1, {node.groups, 1, filters[1]}) * reshape(weight, arranged), axes);
}

void checkDTypes(const char* op, const Value& a, const Value& b, const OptionalValue& bias) {
  if (areBytes(a, b) && !bias) return;
  for (const Value& other : {b, bias.value_or(b)}) {
    if (other.dtype() != a.dtype())
      throwUserError("{} needs one dtype, but {} is {} and {} is {}; cast one of them", op,
                     labelOf(a), dtypeName(a.dtype()), labelOf(other), dtypeName(other.dtype()));
  }
  if (a.dtype() == DType::Bool || isQuantized(a.dtype()))
    throwUserError("{} does not take {}; cast its operands", op, dtypeName(a.dtype()));
}

/// Checks the dtypes of a matmul's operands, and the length of its sums.
void checkFactors(const char* op, const Value& a, const Value& b, const OptionalValue& bias,
                  bool widen) {
  const bool mixes_float8 = widen && isFloat8(a.dtype()) && isFloat8(b.dtype());
  if (!mixes_float8) checkDTypes(op, a, b, bias);
  GraphBuilder::of({a, b}).require(
      a.shape().back(), Relation::Equal, b.rank() == 1 ? b.shape()[0] : rowsOf(b),
      fmt::format("the rows of {} and the columns of {} differ in length", labelOf(a), labelOf(b)));
}

/// Adds a product, given its node without the operands. One that no library takes is written out as
/// a reduction.
Value addProduct(Node node, const Value& a, const Value& b, const OptionalValue& bias) {
  std::vector operands{a, b};
  if (bias) operands.push_back(*bias);
  if (areBytes(a, b)) node.dtype = DType::I32;
  const bool is_of_bytes = node.dtype == DType::I32 && b.dtype() == DType::I8;
  if (!is_of_bytes && !isLibraryFloat(node.dtype)) return writeOutProduct(node, operands);
  return GraphBuilder::of(operands).add(std::move(node), operands);
}

/// `a` and `b` are widened from `dtype`. If tensor cores take that, the sum says so.
Value writeOutMatmul(const Value& a, const Value& b, DType dtype) {
  Value total = sum(unsqueeze(a, -1) * unsqueeze(b, -3), {-2});
  Node node = *GraphBuilder::nodeOf(total);
  if (node.kind != NodeKind::Reduce || (dtype != DType::F16 && dtype != DType::BF16)) return total;
  node.multiplied_in = dtype;
  return GraphBuilder::of(total).add(std::move(node));
}

/// The batch axes that both operands broadcast to.
Shape commonBatch(const Value& a, const Value& b) {
  GraphBuilder& builder = GraphBuilder::of({a, b});
  const Value zero = builder.addConstant(false, a.dtype(), false);
  ValueList batches{broadcast(zero, batchOf(a)), broadcast(zero, batchOf(b))};
  try {
    checkShapesFit(batches);
  } catch (const UserError&) {
    throwUserError("the batch axes of {} and {} do not broadcast: {} and {}", labelOf(a),
                   labelOf(b), extentsText(batchOf(a)), extentsText(batchOf(b)));
  }
  broadcastTogether(batches);
  return batches[batches[0].rank() > 0 ? 0 : 1].shape();
}

/// The matmul of operands that have two axes or more. The bias has one.
Value multiply(const Value& a, const Value& b, const OptionalValue& bias, DType dtype,
               MatmulOptions options) {
  const Extent depth = a.shape().back();
  const Extent columns = b.shape().back();
  // One tall matrix is faster than a batch of them.
  if (a.rank() > 2 && b.rank() == 2) {
    const Value tall = reshape(a, {productOf(batchOf(a)) * rowsOf(a), depth});
    return reshape(multiply(tall, b, bias, dtype, options),
                   joined(batchOf(a), {rowsOf(a), columns}));
  }
  const Shape batch = batchOf(a) == batchOf(b) ? batchOf(a) : commonBatch(a, b);
  Node node{.kind = NodeKind::Matmul, .dtype = dtype, .shape = joined(batch, {rowsOf(a), columns})};
  node.matmul = {.tf32 = options.tf32 && a.dtype() == DType::F32, .pad = options.pad};
  return addProduct(std::move(node), broadcast(a, joined(batch, {rowsOf(a), depth})),
                    broadcast(b, joined(batch, {rowsOf(b), columns})), bias);
}

void requireScales(const Value& scales, const Value& matrix, const Shape& shape) {
  const std::string reason =
      fmt::format("the scales of {} must be f32{}", labelOf(matrix), extentsText(shape));
  if (scales.dtype() != DType::F32 || scales.rank() != 2)
    throwUserError("{}, but {} is {}{}", reason, labelOf(scales), dtypeName(scales.dtype()),
                   extentsText(scales.shape()));
  for (const int axis : {0, 1})
    GraphBuilder::of({scales, matrix})
        .require(scales.shape()[axis], Relation::Equal, shape[axis], reason);
}

void requireChannels(const Value& x, const Value& weight, const OptionalValue& bias, int groups) {
  if (groups < 1) throwUserError("a convolution needs at least one group, but has {}", groups);
  GraphBuilder& builder = GraphBuilder::of({x, weight});
  const Extent filters = weight.shape()[0];
  builder.require(x.shape()[1], Relation::Equal, weight.shape()[1] * groups,
                  fmt::format("{} lacks the channels that {} takes", labelOf(x), labelOf(weight)));
  builder.require(filters, Relation::Equal, filters / groups * groups,
                  fmt::format("the filters of {} make no {} groups", labelOf(weight), groups));
  if (!bias) return;
  if (bias->rank() != 1) throwUserError("the bias {} must have one axis", labelOf(*bias));
  builder.require(bias->shape()[0], Relation::Equal, filters,
                  fmt::format("{} needs an element for each filter", labelOf(*bias)));
}

}  // namespace

Value alignedBias(const Node& product, const Value& bias) {
  return withTrailingAxes(bias, static_cast<int>(product.slides.size()));
}

Value writeOutProduct(const Node& product, llvm::ArrayRef<Value> operands) {
  const Value a = isByteProduct(product) ? cast(operands[0], DType::I32) : widened(operands[0]);
  const Value b = widened(operands[1]);
  Value total =
      reshape(product.kind == NodeKind::Convolution ? writeOutConvolution(product, a, b)
                                                    : writeOutMatmul(a, b, operands[0].dtype()),
              product.shape);
  if (operands.size() > 2) total = total + alignedBias(product, widened(operands[2]));
  return cast(total, product.dtype);
}

Value matmul(const Value& a, const Value& b, const OptionalValue& bias) {
  return matmulWith(a, b, bias, {});
}

Value matmulWith(const Value& a, const Value& b, const OptionalValue& bias, MatmulOptions options,
                 bool widen) {
  if (a.rank() == 0 || b.rank() == 0)
    throwUserError("matmul needs axes, and {} has none; use * for it",
                   labelOf(a.rank() == 0 ? a : b));
  const DType dtype = widen ? widenedType(a.dtype()) : a.dtype();
  const bool widens = dtype != a.dtype();
  checkFactors("matmul", a, b, widens ? std::nullopt : bias, widen);
  if (isFloat8(a.dtype()) && !widen) return cast(matmulWith(a, b, bias, options, true), a.dtype());
  if (bias && (widens || b.rank() == 1 || bias->shape() != Shape{b.shape().back()})) {
    const Value product = matmulWith(a, b, {}, options, widen);
    return product + broadcast(*bias, product.shape());
  }
  if (b.rank() == 1) return select(matmulWith(a, unsqueeze(b, 1), {}, options, widen), -1, 0);
  if (a.rank() == 1) return select(multiply(unsqueeze(a, 0), b, bias, dtype, options), -2, 0);
  return multiply(a, b, bias, dtype, options);
}

Value groupedMatmul(const Value& a, const Value& b, const Value& ends, bool widen) {
  const auto is_matrices = [](const Value& x) { return x.rank() == 2 || x.rank() == 3; };
  if (!is_matrices(a) || !is_matrices(b) || (a.rank() == 3 && b.rank() == 3))
    throwUserError(
        "grouped_matmul needs a matrix, and a matrix or a batch of them, but {} has rank {} and {} "
        "has rank {}",
        labelOf(a), a.rank(), labelOf(b), b.rank());
  if (ends.rank() != 1 || categoryOf(ends.dtype()) != Category::Integer)
    throwUserError("the ends of the groups must be a list of integers, but {} is {}{}",
                   labelOf(ends), dtypeName(ends.dtype()), extentsText(ends.shape()));
  checkFactors("grouped_matmul", a, b, {}, widen);
  if (!isLibraryFloat(a.dtype()) && !isFloat8(a.dtype()))
    throwUserError("grouped_matmul does not take {}; cast its operands", dtypeName(a.dtype()));
  GraphBuilder& builder = GraphBuilder::of({a, b, ends});
  const Extent groups = ends.shape()[0];
  if (const Value& batch = a.rank() == 3 ? a : b; batch.rank() == 3)
    builder.require(
        batch.shape()[0], Relation::Equal, groups,
        fmt::format("{} needs a matrix for each end in {}", labelOf(batch), labelOf(ends)));
  if (a.rank() == 3)
    return transpose(groupedMatmul(transpose(b, 0, 1), transpose(a, 1, 2), ends, widen), 0, 1);
  if (isFloat8(a.dtype()) && !widen) return cast(groupedMatmul(a, b, ends, true), a.dtype());

  const bool groups_rows = b.rank() == 3;
  builder.require(a.shape()[groups_rows ? 0 : 1], Relation::AtMost, max_grouped_extent,
                  fmt::format("{} is too long to be cut into groups", labelOf(a)));
  Node node{.kind = groups_rows ? NodeKind::RowGroupedMatmul : NodeKind::DepthGroupedMatmul,
            .dtype = widen ? widenedType(a.dtype()) : a.dtype(),
            .shape = {a.shape()[0], b.shape().back()}};
  if (!groups_rows) node.shape.insert(node.shape.begin(), groups);
  return builder.add(std::move(node), {a, b, ends});
}

Value blockScaledMatmul(const Value& a, const Value& b, const Value& a_scales,
                        const Value& b_scales) {
  for (const Value& matrix : {a, b}) {
    if (matrix.rank() != 2 || !isFloat8(matrix.dtype()))
      throwUserError("block_scaled_matmul needs matrices of 8-bit floats, but {} is {}{}",
                     labelOf(matrix), dtypeName(matrix.dtype()), extentsText(matrix.shape()));
  }
  checkFactors("block_scaled_matmul", a, b, {}, /*widen=*/true);
  const Shape shape{a.shape()[0], b.shape()[1]};
  const Extent blocks = scaleBlocksOf(a.shape()[1]);
  requireScales(a_scales, a, {shape[0], blocks});
  requireScales(b_scales, b, {blocks, scaleBlocksOf(shape[1])});
  return GraphBuilder::of(a).add({.kind = NodeKind::BlockScaledMatmul, .shape = shape},
                                 {a, b, a_scales, b_scales});
}

Value convolution(const Value& x, const Value& weight, const OptionalValue& bias,
                  const std::vector<int>& stride, const std::vector<int>& padding,
                  const std::vector<int>& dilation, int groups) {
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > max_spatial_axes || weight.rank() != x.rank())
    throwUserError("a convolution needs two tensors of rank 3, 4 or 5, but {} has {} and {} has {}",
                   labelOf(x), x.rank(), labelOf(weight), weight.rank());
  checkDTypes("a convolution", x, weight, bias);
  requireChannels(x, weight, bias, groups);
  GraphBuilder& builder = GraphBuilder::of(x);
  Node node{.kind = NodeKind::Convolution,
            .dtype = x.dtype(),
            .shape = {x.shape()[0], weight.shape()[0]},
            .groups = groups};
  for (const int axis : llvm::seq(axes)) {
    const Slide slide{numberForAxis("stride", stride, axis, axes, 1),
                      numberForAxis("padding", padding, axis, axes, 0),
                      numberForAxis("dilation", dilation, axis, axes, 1)};
    const Extent length = x.shape()[2 + axis];
    const Extent size = weight.shape()[2 + axis];
    builder.require(1, Relation::AtMost, size, fmt::format("{} is empty", labelOf(weight)));
    builder.require(reachOf(size, slide), Relation::AtMost, length + int64_t{2} * slide.padding,
                    fmt::format("the filters reach outside {} and its padding", labelOf(x)));
    node.shape.push_back(slidExtent(length, size, slide));
    node.slides.push_back(slide);
  }
  return addProduct(std::move(node), x, weight, bias);
}

}  // namespace fusewright
