#include <fmt/format.h>

#include "fusewright/builder.h"
#include "fuzz/random_case.h"
#include "harness/fixtures.h"

namespace fusewright::fuzz {
namespace {

class ProductMaker {
 public:
  ProductMaker(uint64_t seed, bool general) : dice_(seed), general_(general) {}

  Case make() {
    Value y = dice_.oneIn(3) ? randomConvolution() : randomMatrices();
    if (dice_.oneIn(4)) builder_.output("z", relu(y));
    if (dice_.oneIn(3)) y = y.rank() > 1 && dice_.oneIn(2) ? transpose(y, 0, -1) : flatten(y);
    builder_.output("y", y, dice_.oneIn(5) ? Layout::ColumnMajor : Layout::RowMajor);
    if (dice_.oneIn(8)) builder_.output("again", y);
    // A library may give a zero of either sign.
    Case test{.graph = builder_.build().graph(),
              .matches = std::vector(3, Match::Close),
              .seed = dice_.bits(),
              .random_strides = dice_.oneIn(2),
              .general = general_,
              .batch_invariant = dice_.oneIn(10)};
    test.matches.resize(test.graph.outputs.size());
    test.graph.default_sizes = sizes_;
    return test;
  }

 private:
  Extent extent(int64_t value) {
    if (!dice_.oneIn(general_ ? 2 : 6)) return value;
    const std::string name = fmt::format("n{}", sizes_.size());
    sizes_[name] = value;
    return Extent::named(name);
  }

  Extent length() {
    return extent(dice_.oneIn(40) ? 0
                                  : dice_.pick({1, 1, 2, 3, 5, 8, 16, 17, 24, 48, 64, 67, 130}));
  }

  Value source(const Shape& shape) {
    const std::string name = fmt::format("{}{}", whole_prefix, inputs_++);
    const auto is_fixed = [](const Extent& own) { return own.constant().has_value(); };
    if (!llvm::all_of(shape, is_fixed) || dice_.oneIn(2))
      return builder_.tensor(name, dtype_, shape);
    std::vector<int64_t> lengths;
    for (const Extent& own : shape) lengths.push_back(own.evaluate({}));
    return builder_.weight(
        name, tabulate(dtype_, lengths, [&](int64_t) { return dice_.between(-3, 3); }));
  }

  /// An input or a weight, behind a few views and ops.
  Value operand(Shape shape) {
    const int rank = static_cast<int>(shape.size());
    const int axis = dice_.below(rank);
    const Shape wanted = shape;
    switch (dice_.below(12)) {
      case 0: {
        const int other = dice_.below(rank);
        std::swap(shape[axis], shape[other]);
        return transpose(operand(shape), axis, other);
      }
      case 1: {
        const int step = dice_.pick({1, 1, 2});
        shape[axis] = shape[axis] * step + 8;
        return narrow(operand(shape), axis, dice_.pick({0, 1, 4, 8}), wanted[axis], step);
      }
      case 2: shape[axis] = 1; return broadcast(operand(shape), wanted);
      case 3:
        if (axis == 0) return flip(operand(shape), {axis});
        shape[axis - 1] = shape[axis - 1] * shape[axis];
        shape.erase(shape.begin() + axis);
        return reshape(operand(shape), wanted);
      case 4: return -operand(shape);
      default: return source(shape);
    }
  }

  OptionalValue maybeBias(const Extent& length) {
    return dice_.oneIn(2) ? OptionalValue(operand({length})) : std::nullopt;
  }

  Value randomMatrices() {
    const Extent depth = length();
    Shape a{length(), depth};
    Shape b{depth, length()};
    const bool has_one_b = dice_.oneIn(3);
    for (int axes = dice_.below(3); axes > 0; --axes) {
      const Extent count = extent(dice_.pick({1, 2, 3, 6}));
      a.insert(a.begin(), dice_.oneIn(6) ? 1 : count);
      if (!has_one_b) b.insert(b.begin(), dice_.oneIn(4) ? 1 : count);
    }
    const Value left = operand(dice_.oneIn(12) ? Shape{depth} : a);
    const Value right = operand(b);
    return matmul(left, right, maybeBias(b.back()));
  }

  Value randomConvolution() {
    const int groups = dice_.pick({1, 1, 2, 16});
    const int channels = groups > 2 ? 1 : dice_.pick({1, 3, 4, 16, 19});
    Shape x{extent(dice_.between(1, 5)), channels * groups};
    Shape filters{groups * (groups > 2 ? dice_.between(1, 2) : dice_.pick({1, 5, 16})), channels};
    std::array<std::vector<int>, 3> slides;
    auto& [strides, padding, dilations] = slides;
    const int axes = dice_.between(1, 3);
    for (int axis = 0; axis < axes; ++axis) {
      const int size = dice_.between(1, 3);
      strides.push_back(dice_.pick({1, 1, 2, 3}));
      padding.push_back(dice_.pick({0, 0, 1, 1, 3}));
      dilations.push_back(dice_.pick({1, 1, 2}));
      const int least = std::max((size - 1) * dilations.back() + 1 - 2 * padding.back(), 1);
      x.push_back(extent(least + dice_.below(18 / axes / axes)));
      filters.emplace_back(size);
    }
    const Value images = operand(x);
    const Value weight = operand(filters);
    // A GPU rounds a narrow float before it adds the bias.
    const OptionalValue bias = dtype_ == DType::BF16 ? std::nullopt : maybeBias(filters[0]);
    return convolution(images, weight, bias, strides, padding, dilations, groups);
  }

  Dice dice_;
  bool general_;
  DType dtype_ = dice_.pick({DType::F32, DType::F32, DType::F32, DType::F32, DType::F16,
                             DType::BF16, DType::F64, DType::I32});
  FusionBuilder builder_{"product"};
  Sizes sizes_;
  int inputs_ = 0;
};

}  // namespace

Case randomProduct(uint64_t seed, bool general) {
  return ProductMaker(seed, general).make();
}

}  // namespace fusewright::fuzz
