// Random matmuls with epilogues. Their operands are small whole numbers, so that every sum is exact
// in any order, and the results must have the reference's bits.
#include <fmt/format.h>

#include "fusewright/builder.h"
#include "fuzz/random_case.h"
#include "ir/contraction.h"
#include "ops/products.h"

namespace fusewright::fuzz {
namespace {

class MatmulMaker {
 public:
  MatmulMaker(uint64_t seed, bool general) : dice_(seed), general_(general) {}

  Case make() {
    switch (dice_.below(9)) {
      case 0: gateOfProducts(); break;
      case 1: gateOfHalves(); break;
      case 2: rotatedHeads(); break;
      case 3: reducedGroups(); break;
      case 4:
      case 5: reduced(); break;
      default: output(pointwise(productWith(anyColumns())));
    }
    Case test{.graph = builder_.build().graph(),
              .matches = matches_,
              .seed = dice_.bits(),
              .random_strides = dice_.oneIn(4),
              .random_schedules = !dice_.oneIn(4),
              .general = general_,
              .batch_invariant = dice_.oneIn(8),
              .products = dice_.oneIn(3) ? Products::MmaSync : Products::Wgmma,
              .sm_count = dice_.between(1, 4)};
    test.graph.default_sizes = sizes_;
    return test;
  }

 private:
  Extent maybeNamed(int64_t value) {
    if (!dice_.oneIn(general_ ? 2 : 8)) return value;
    const std::string name = fmt::format("n{}", sizes_.size());
    sizes_[name] = value;
    return Extent::named(name);
  }

  Extent anyColumns() { return maybeNamed(dice_.pick({1, 7, 24, 64, 72, 130, 200, 264, 333})); }

  Value input(const Shape& shape, DType dtype) {
    return builder_.tensor(fmt::format("{}{}", whole_prefix, inputs_++), dtype, shape);
  }

  /// Row-major or column-major, and perhaps a part of a wider matrix.
  Value matrix(const Shape& batch, const Extent& rows, const Extent& columns, DType dtype) {
    const bool is_transposed = dice_.oneIn(2);
    const Extent inner = is_transposed ? rows : columns;
    const int skipped = dice_.oneIn(5) ? 8 : 0;
    Shape shape = batch;
    shape.insert(shape.end(), {is_transposed ? columns : rows, inner + skipped});
    const Value stored = narrow(input(shape, dtype), -1, skipped, inner);
    return is_transposed ? transpose(stored, -1, -2) : stored;
  }

  /// All products have the same left operand.
  Value productWith(const Extent& columns) {
    const Value right =
        matrix(dice_.oneIn(3) ? Shape(batch_.size(), 1) : batch_, depth_, columns, right_dtype_);
    const bool has_bias = dice_.oneIn(2);
    return matmulWith(
        left_, right,
        has_bias ? OptionalValue(input({columns}, widens_ ? DType::F32 : dtype_)) : std::nullopt,
        {}, widens_);
  }

  /// An operand with some of the axes of `x`.
  Value partner(const Value& x) {
    Shape shape = x.shape();
    for (Extent& extent : shape) extent = dice_.oneIn(4) ? 1 : extent;
    if (!dice_.oneIn(6)) return input(shape, dice_.oneIn(4) ? DType::F32 : x.dtype());
    std::swap(shape.front(), shape.back());
    return transpose(input(shape, x.dtype()), 0, -1);
  }

  Value pointwise(Value x) {
    for (int ops = dice_.below(4); ops > 0; --ops) {
      if (dice_.oneIn(8)) output(x);
      switch (dice_.below(6)) {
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
    const Layout layout = dice_.oneIn(6) ? Layout::ColumnMajor : Layout::RowMajor;
    // A sum that is zero may have either sign.
    builder_.output(fmt::format("y{}", matches_.size()),
                    categoryOf(x.dtype()) == Category::Float ? x + 0.0 : x, layout);
    matches_.push_back(match);
  }

  void gateOfProducts() {
    const Extent columns = anyColumns();
    Value x = relu(productWith(columns));
    for (int more = dice_.pick({1, 1, 1, 2, 3}); more > 0; --more) {
      const Value other = productWith(columns);
      if (dice_.oneIn(4)) output(other);
      x = x - other;
    }
    output(pointwise(x));
  }

  void gateOfHalves() {
    const Extent half = maybeNamed(dice_.pick({8, 40, 64, 136, 200}));
    const Value both = productWith(half * 2);
    if (dice_.oneIn(2))
      return output(relu(narrow(both, -1, 0, half)) * narrow(both, -1, half, half));
    const Value pairs = unflatten(both, -1, {half, 2});
    output(relu(select(pairs, -1, 0)) * select(pairs, -1, 1));
  }

  void rotatedHeads() {
    const int64_t size = dice_.pick({16, 48, 64, 128});
    const int64_t heads = dice_.between(2, 4);
    const Value all = unflatten(productWith(heads * size), -1, {heads, size});
    const int64_t plain = dice_.below(2);
    if (plain > 0) output(narrow(all, -2, heads - plain, plain));
    const Value x = narrow(all, -2, 0, heads - plain);
    const Value swapped = cat({-narrow(x, -1, size / 2, size / 2), narrow(x, -1, 0, size / 2)}, -1);
    const Value rotated = x * partner(x) + swapped;
    output(dice_.oneIn(2) ? transpose(rotated, -2, -3) : rotated);
  }

  /// As a block quantization does.
  void reducedGroups() {
    const int64_t size = dice_.pick({4, 32, 64, 128});
    const int64_t groups = dice_.between(2, 5);
    const Value x = unflatten(productWith(groups * size), -1, {groups, size});
    const Value largest = amax(abs(x), {-1}, true);
    output(largest);
    if (!dice_.oneIn(4)) output(cast(x - largest, dice_.pick({DType::F8E5M2, DType::F32})));
  }

  void reduced() {
    const Value x = cast(productWith(anyColumns()), DType::F32);
    if (dice_.oneIn(3)) output(pointwise(x));
    const int axis = dice_.pick({-1, -2});
    switch (dice_.below(6)) {
      case 0: return output(amax(x));
      case 1: return output(argmax(x, axis));
      case 2: return output(logsumexp(x, {axis}), Match::Close);
      case 3: return output(x - amax(x, {axis}, true));
      default: return output(sum(x, {axis}));
    }
  }

  DType anyFloat8() { return dice_.pick({DType::F8E4M3, DType::F8E5M2}); }

  Shape randomBatch() {
    Shape batch;
    for (int axes = dice_.pick({0, 0, 0, 1, 2}); axes > 0; --axes)
      batch.push_back(maybeNamed(dice_.between(1, 2)));
    return batch;
  }

  Dice dice_;
  bool general_;
  FusionBuilder builder_{"matmul"};
  Sizes sizes_;
  int inputs_ = 0;
  std::vector<Match> matches_;
  DType dtype_ = dice_.oneIn(4) ? anyFloat8() : dice_.pick({DType::F16, DType::BF16});
  DType right_dtype_ = isFloat8(dtype_) ? anyFloat8() : dtype_;
  bool widens_ = isFloat8(dtype_) || dice_.oneIn(8);
  Shape batch_ = randomBatch();
  Extent depth_ = maybeNamed(dice_.pick({3, 8, 40, 64, 72, 136, 200}));
  Value left_ =
      matrix(batch_, maybeNamed(dice_.pick({2, 8, 33, 64, 72, 129, 200, 264})), depth_, dtype_);
};

}  // namespace

Case randomMatmul(uint64_t seed, bool general) {
  return MatmulMaker(seed, general).make();
}

}  // namespace fusewright::fuzz
