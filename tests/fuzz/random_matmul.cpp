// Random matmuls with epilogues. Their operands are small whole numbers, so that every sum is exact
// in any order, and the results must have the reference's bits.
#include <fmt/format.h>

#include "fuzz/matmul_maker_base.h"
#include "ir/contraction.h"
#include "ops/products.h"

namespace fusewright::fuzz {
namespace {

enum class Groups : uint8_t { None, OfRows, OfTerms };

class MatmulMaker : MatmulMakerBase {
 public:
  MatmulMaker(uint64_t seed, bool general, bool has_groups)
      : MatmulMakerBase("matmul", seed, general),
        groups_(has_groups ? dice.pick({Groups::OfRows, Groups::OfRows, Groups::OfTerms})
                           : Groups::None) {}

  Case make() {
    switch (dice.below(9)) {
      case 0: gateOfProducts(); break;
      case 1: gateOfHalves(); break;
      case 2: rotatedHeads(); break;
      case 3: reducedGroups(); break;
      case 4:
      case 5: reduced(); break;
      default: output(pointwise(productWith(anyColumns())));
    }
    Case test{.graph = builder.build().graph(),
              .matches = matches_,
              .seed = dice.bits(),
              .random_strides = dice.oneIn(4),
              .random_schedules = !dice.oneIn(4),
              .general = general,
              .batch_invariant = dice.oneIn(8),
              .products = dice.oneIn(3) ? Products::MmaSync : Products::Wgmma,
              .sm_count = dice.between(1, 4)};
    test.graph.default_sizes = sizes;
    return test;
  }

 private:
  Extent anyColumns() { return maybeNamed(dice.pick({1, 7, 24, 64, 72, 130, 200, 264, 333})); }

  /// Row-major or column-major, and perhaps a part of a wider matrix.
  Value matrix(const Shape& batch, const Extent& rows, const Extent& columns, DType dtype) {
    const bool is_transposed = dice.oneIn(2);
    const Extent inner = is_transposed ? rows : columns;
    const int skipped = dice.oneIn(5) ? 8 : 0;
    Shape shape = batch;
    shape.insert(shape.end(), {is_transposed ? columns : rows, inner + skipped});
    const Value stored = narrow(whole(shape, dtype), -1, skipped, inner);
    return is_transposed ? transpose(stored, -1, -2) : stored;
  }

  /// All products have the same left operand.
  Value productWith(const Extent& columns) {
    if (ends_) {
      const Shape batch = groups_ == Groups::OfRows ? ends_->shape() : Shape();
      return groupedMatmul(left_, matrix(batch, depth_, columns, right_dtype_), *ends_, widens_);
    }
    if (left_scales_) {
      return blockScaledMatmul(
          left_, matrix({}, depth_, columns, right_dtype_), *left_scales_,
          matrix({}, scaleBlocksOf(depth_), scaleBlocksOf(columns), DType::F32));
    }
    const Value right =
        matrix(dice.oneIn(3) ? Shape(batch_.size(), 1) : batch_, depth_, columns, right_dtype_);
    if (right_dtype_ == DType::I8) return cast(matmulWith(left_, right, {}, {}, true), DType::F32);
    const bool has_bias = dice.oneIn(2);
    return matmulWith(
        left_, right,
        has_bias ? OptionalValue(whole({columns}, widens_ ? DType::F32 : dtype_)) : std::nullopt,
        {}, widens_);
  }

  /// An operand with some of the axes of `x`.
  Value partner(const Value& x) {
    Shape shape = x.shape();
    for (Extent& extent : shape) extent = dice.oneIn(4) ? 1 : extent;
    if (!dice.oneIn(6)) return whole(shape, dice.oneIn(4) ? DType::F32 : x.dtype());
    std::swap(shape.front(), shape.back());
    return transpose(whole(shape, x.dtype()), 0, -1);
  }

  Value pointwise(Value x) {
    for (int ops = dice.below(4); ops > 0; --ops) {
      if (dice.oneIn(8)) output(x);
      switch (dice.below(6)) {
        case 0: x = relu(x); break;
        case 1: x = x * partner(x); break;
        case 2: x = cast(x, DType::F32); break;
        case 3: x = dropout(x); break;
        default: x = x + partner(x);
      }
    }
    return x;
  }

  void output(const Value& x, Match match = Match::Exact) {
    const Layout layout = dice.oneIn(6) ? Layout::ColumnMajor : Layout::RowMajor;
    // A sum that is zero may have either sign.
    builder.output(fmt::format("y{}", matches_.size()),
                   categoryOf(x.dtype()) == Category::Float ? x + 0.0 : x, layout);
    matches_.push_back(match);
  }

  void gateOfProducts() {
    const Extent columns = anyColumns();
    Value x = relu(productWith(columns));
    for (int more = dice.pick({1, 1, 1, 2, 3}); more > 0; --more) {
      const Value other = productWith(columns);
      if (dice.oneIn(4)) output(other);
      x = x - other;
    }
    output(pointwise(x));
  }

  void gateOfHalves() {
    const Extent half = maybeNamed(dice.pick({8, 40, 64, 136, 200}));
    if (dice.oneIn(4)) {
      // A gate's backward pass joins two gradients.
      const Value gradient = productWith(half);
      return output(cat({gradient * partner(gradient), relu(gradient)}, -1));
    }
    const Value both = productWith(half * 2);
    if (dice.oneIn(3)) output(both);
    if (dice.oneIn(2))
      return output(relu(narrow(both, -1, 0, half)) * narrow(both, -1, half, half));
    const Value pairs = unflatten(both, -1, {half, 2});
    output(relu(select(pairs, -1, 0)) * select(pairs, -1, 1));
  }

  void rotatedHeads() {
    const int64_t size = dice.pick({16, 48, 64, 128});
    const int64_t heads = dice.between(2, 4);
    const Value all = unflatten(productWith(heads * size), -1, {heads, size});
    const int64_t plain = dice.below(2);
    if (plain > 0) output(narrow(all, -2, heads - plain, plain));
    const Value x = narrow(all, -2, 0, heads - plain);
    const Value swapped = cat({-narrow(x, -1, size / 2, size / 2), narrow(x, -1, 0, size / 2)}, -1);
    const Value rotated = x * partner(x) + swapped;
    output(dice.oneIn(2) ? transpose(rotated, -2, -3) : rotated);
  }

  /// As a block quantization does.
  void reducedGroups() {
    const int64_t size = dice.pick({4, 32, 64, 128});
    const int64_t groups = dice.between(2, 5);
    const Value x = unflatten(productWith(groups * size), -1, {groups, size});
    const Value largest = amax(abs(x), {-1}, true);
    output(largest);
    if (!dice.oneIn(4)) output(cast(x - largest, dice.pick({DType::F8E5M2, DType::F32})));
  }

  void reduced() {
    const Value x = cast(productWith(anyColumns()), DType::F32);
    if (dice.oneIn(3)) output(pointwise(x));
    const int axis = dice.pick({-1, -2});
    switch (dice.below(6)) {
      case 0: return output(amax(x));
      case 1: return output(argmax(x, axis));
      case 2: return output(logsumexp(x, {axis}), Match::Close);
      case 3: return output(x - amax(x, {axis}, true));
      default: return output(sum(x, {axis}));
    }
  }

  DType anyFloat8() { return dice.pick({DType::F8E4M3, DType::F8E5M2}); }

  DType anyOperandType() {
    if (groups_ == Groups::None && dice.oneIn(6)) return dice.pick({DType::I8, DType::U8});
    if (groups_ != Groups::None && dice.oneIn(10)) return dice.pick({DType::F32, DType::F64});
    return dice.oneIn(4) ? anyFloat8() : dice.pick({DType::F16, DType::BF16});
  }

  DType rightType() {
    if (dtype_ == DType::U8) return DType::I8;
    return isFloat8(dtype_) ? anyFloat8() : dtype_;
  }

  /// The rows of a grouped matmul may be picked from a smaller matrix.
  Value leftOperand() {
    const Extent rows = maybeNamed(dice.pick({2, 8, 33, 64, 72, 129, 200, 264}) *
                                   (groups_ == Groups::OfRows ? dice.between(1, 2) : 1));
    if (groups_ != Groups::OfRows || !dice.oneIn(3)) return matrix(batch_, rows, depth_, dtype_);
    const Value picked = abs(whole({rows}, DType::I32)) + builder.iota(rows) % 3;
    return indexSelect(matrix({}, 6, depth_, dtype_), 0, picked);
  }

  /// The groups differ in size. Some are empty, and they may end early or be cut off.
  OptionalValue randomEnds() {
    if (groups_ == Groups::None) return std::nullopt;
    const Extent count = maybeNamed(dice.pick({1, 2, 3, 3, 5, groups_ == Groups::OfRows ? 35 : 9}));
    const Extent total = left_.shape()[groups_ == Groups::OfRows ? 0 : 1];
    const Value shares = cumsum(abs(whole({count}, DType::I32)), 0);
    const Value ends = minimum(floorDivide(shares * total, count * 2), total);
    return cast(ends, dice.pick({DType::I32, DType::I64}));
  }

  OptionalValue randomLeftScales() {
    if (!isFloat8(dtype_) || ends_ || !batch_.empty() || dice.oneIn(2)) return std::nullopt;
    return matrix({}, left_.shape()[0], scaleBlocksOf(depth_), DType::F32);
  }

  Shape randomBatch() {
    Shape batch;
    if (groups_ != Groups::None) return batch;
    for (int axes = dice.pick({0, 0, 0, 1, 2}); axes > 0; --axes)
      batch.push_back(maybeNamed(dice.between(1, 2)));
    return batch;
  }

  std::vector<Match> matches_;
  Groups groups_;
  DType dtype_ = anyOperandType();
  DType right_dtype_ = rightType();
  bool widens_ = isFloat8(dtype_) || dice.oneIn(8);
  Shape batch_ = randomBatch();
  Extent depth_ = maybeNamed(dice.pick({3, 8, 40, 64, 72, 136, 200}));
  Value left_ = leftOperand();
  OptionalValue ends_ = randomEnds();
  OptionalValue left_scales_ = randomLeftScales();
};

}  // namespace

Case randomMatmul(uint64_t seed, bool general) {
  return MatmulMaker(seed, general, /*has_groups=*/false).make();
}

Case randomGroupedMatmul(uint64_t seed, bool general) {
  return MatmulMaker(seed, general, /*has_groups=*/true).make();
}

}  // namespace fusewright::fuzz
