#include <numeric>

#include "fusewright/scatters.h"
#include "fusewright/sorting.h"
#include "fuzz/random_case.h"
#include "ops/graph_builder.h"
#include "support/dtype.h"

namespace fusewright::fuzz {
namespace {

constexpr int64_t max_elements = 12'000;

class Generator {
 public:
  Generator(uint64_t seed, bool general)
      : dice_(seed), builder_("random"), test_{.general = general} {}

  Case run() {
    values_.push_back(input(randomShape()));
    for (int steps = dice_.between(1, 12); steps > 0; --steps) {
      const Value made = step(recent());
      if (elementsOf(made.shape()) <= max_elements && made.rank() <= 5) values_.push_back(made);
    }
    output(values_.back());
    while (dice_.oneIn(2)) output(recent());
    test_.graph = builder_.build().graph();
    test_.graph.default_sizes = sizes_;
    test_.seed = dice_.bits();
    test_.random_strides = dice_.oneIn(3) == test_.general;
    test_.random_schedules = !dice_.oneIn(3);
    test_.batch_invariant = !test_.random_schedules && dice_.oneIn(4);
    return std::move(test_);
  }

 private:
  int64_t lengthOf(const Extent& extent) const { return extent.evaluate(sizes_); }
  int64_t lengthOf(const Value& x, int axis) const { return lengthOf(x.shape()[axis]); }
  int64_t elementsOf(const Shape& shape) const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                           [&](int64_t n, const Extent& e) { return n * lengthOf(e); });
  }

  Extent extentOf(int64_t length) {
    if (dice_.oneIn(3) == test_.general) return length;
    const std::string name = fmt::format("n{}", sizes_.size());
    sizes_[name] = length;
    builder_.size(Extent::named(name));
    return Extent::named(name);
  }

  Shape randomShape() {
    std::vector<int64_t> lengths;
    int64_t elements = 1;
    for (int rank = dice_.pick({0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4}); rank > 0; --rank) {
      int64_t length = dice_.pick(
          {1, 2, 3, 4, 5, 6, 8, 8, 12, 16, 16, 24, 31, 32, 33, 64, 72, 128, 197, 256, 1000, 2056});
      while (elements * length > max_elements / 2) length /= 2;
      elements *= length;
      lengths.push_back(dice_.oneIn(60) ? 0 : length);
    }
    dice_.shuffle(lengths);
    Shape shape;
    for (const int64_t length : lengths) shape.push_back(extentOf(length));
    return shape;
  }

  DType randomDType() {
    using enum DType;
    return dice_.pick(
        {F32, F32, F32, F32, BF16, BF16, BF16, F16, F64, I64, I32, I16, I8, U8, Bool});
  }

  DType packedDType() {
    using enum DType;
    return dice_.pick({F4E2M1, F6E2M3, F6E3M2, I4, U4});
  }

  Value input(const Shape& shape) {
    if (dice_.oneIn(12))
      return cast(builder_.tensor(fmt::format("x{}", input_count_++), packedDType(), shape),
                  DType::F32);
    return input(shape, randomDType());
  }
  Value input(const Shape& shape, DType dtype) {
    return inputs_.emplace_back(builder_.tensor(fmt::format("x{}", input_count_++), dtype, shape));
  }

  Value recent() {
    return values_[values_.size() - 1 -
                   std::min(dice_.below(std::ssize(values_)), dice_.pick({0, 0, 1, 99}))];
  }

  Axes someAxes(const Value& x) {
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (dice_.oneIn(3)) axes.push_back(axis);
    }
    // Often the last, so that several reductions agree and fuse.
    return axes.empty() && x.rank() > 0 ? Axes{x.rank() - 1} : axes;
  }

  /// A value that broadcasts to the shape of x.
  Value partner(const Value& x) {
    Shape shape = x.shape();
    switch (dice_.below(10)) {
      case 0:
        return dice_.oneIn(2) ? Value(dice_.between(-3, 5)) : Value(dice_.between(-20, 20) / 7.0);
      case 1:
        return builder_.scalar(fmt::format("s{}", input_count_++),
                               dice_.pick({DType::F64, DType::I64}));
      case 2: return shape.empty() ? builder_.size(3) : builder_.iota(shape.back());
      case 3: return builder_.randomBits(shape, dice_.pick({DType::I16, DType::I32, DType::I64}));
      case 4:
      case 5:
        for (Extent& extent : shape) extent = dice_.oneIn(2) ? 1 : extent;
        return input({shape.begin() + dice_.below(x.rank() + 1) / 2, shape.end()}, x.dtype());
      case 6: return input(shape);
      default: {
        const auto same = llvm::to_vector(
            llvm::make_filter_range(values_, [&](const Value& v) { return v.shape() == shape; }));
        return same.empty() ? x : same[dice_.below(std::ssize(same))];
      }
    }
  }

  static Value number(const Value& x) { return x.dtype() == DType::Bool ? cast(x, DType::U8) : x; }
  static Value integer(const Value& x) {
    return categoryOf(x.dtype()) == Category::Integer ? x : cast(x, DType::I32);
  }
  /// Whole numbers in [-8, 8].
  static Value whole(const Value& x) {
    return cast(clamp(cast(x, DType::I32), -8, 8),
                isNarrowFloat(x.dtype()) ? x.dtype() : DType::F32);
  }

  Value elementwise(const Value& x) {
    using enum Op;
    switch (dice_.below(10)) {
      case 0:
        return apply(dice_.pick({Neg, Abs, Floor, Ceil, Round, Trunc, Sqrt, Relu, Clone}),
                     {number(x)});
      case 1: return cast(x, randomDType());
      case 2: {
        const DType fp8 = dice_.pick({DType::F8E4M3, DType::F8E5M2});
        return cast(
            dice_.oneIn(2) ? saturatingCast(x, fp8) : cast(x, dice_.oneIn(2) ? fp8 : packedDType()),
            DType::BF16);
      }
      case 3: {
        const Value condition = apply(dice_.pick({Eq, Ne, Lt, Le, Gt, Ge}), {x, partner(x)});
        return where(condition, x, partner(x));
      }
      case 4:
        return apply(dice_.pick({BitwiseAnd, BitwiseOr, BitwiseXor, ShiftLeft, ShiftRight, Pow}),
                     {integer(x), integer(builder_.full({}, 0, DType::I8) + partner(x))});
      case 5:
        return apply(dice_.pick({Div, Div, FloorDivide, TruncDivide, Remainder, Fmod}),
                     {number(x), number(partner(x))});
      default:
        return apply(dice_.pick({Add, Add, Sub, Mul, Mul, Maximum, Minimum}),
                     {number(x), number(partner(x))});
    }
  }

  Value randomReshape(const Value& x) {
    int64_t rest = elementsOf(x.shape());
    Shape shape;
    while (rest > 1 && shape.size() < 3 && !dice_.oneIn(4)) {
      const int64_t factor =
          std::gcd<int64_t>(rest, dice_.pick({2, 3, 4, 5, 6, 8, 16, 31, 32, 72}));
      shape.emplace_back(factor);
      rest /= factor;
    }
    shape.insert(shape.begin() + dice_.below(std::ssize(shape) + 1), extentOf(rest));
    return reshape(x, shape);
  }

  Value view(const Value& x) {
    if (x.rank() == 0) return broadcast(x, randomShape());
    const int axis = dice_.below(x.rank());
    const int64_t length = lengthOf(x, axis);
    switch (dice_.below(8)) {
      case 0: return flip(x, someAxes(x));
      case 1: return randomReshape(x);
      case 2: return axis + 1 < x.rank() ? flatten(x, axis, axis + 1) : randomReshape(x);
      case 3: {
        Shape shape = x.shape();
        shape.insert(shape.begin() + axis, extentOf(dice_.pick({2, 3, 8})));
        return broadcast(unsqueeze(x, axis), shape);
      }
      case 4:
        return slice(x, axis, dice_.pick({0, 1, 4, 8}) % (length + 1),
                     dice_.oneIn(2) ? length : length - length / 4, dice_.pick({1, 1, 1, 2, 3}));
      case 5:
        return length == 0 ? x
                           : unfold(x, axis, dice_.between(1, std::min<int64_t>(length, 4)),
                                    dice_.between(1, 3));
      default: {
        Axes order(x.rank());
        std::iota(order.begin(), order.end(), 0);
        dice_.shuffle(order);
        return permute(x, order);
      }
    }
  }

  Value predicatedRead(const Value& x) {
    if (x.rank() == 0) return stack({x, x});
    const int axis = dice_.below(x.rank());
    Shape other = x.shape();
    other[axis] = extentOf(dice_.pick({0, 1, 3, 8, 16}));
    if (dice_.oneIn(3))
      return pad(x, axis, dice_.pick({0, 1, 2, 8}), dice_.pick({0, 1, 3, 8}),
                 dice_.pick({0, 0, 1}));
    if (dice_.oneIn(3))
      return cat(
          {x, input(other, x.dtype()), x, cast(sqrt(number(x)), x.dtype()), flip(x, {axis}), x},
          axis);
    if (dice_.oneIn(2))
      return cat({x, input(other, x.dtype()), dice_.oneIn(2) ? x : flip(x, {axis})}, axis);
    const bool per_element = dice_.oneIn(2);
    Value index =
        input(per_element ? other : Shape{other[axis]}, dice_.pick({DType::I32, DType::I64}));
    if (!dice_.oneIn(4)) index = index % x.shape()[axis];
    return per_element ? gather(x, axis, index) : indexSelect(x, axis, index);
  }

  Value indexedWrite(const Value& x) {
    if (x.rank() == 0) return x;
    const int axis = dice_.below(x.rank());
    const int64_t length = lengthOf(x, axis);
    Shape shape = x.shape();
    shape[axis] = extentOf(std::min<int64_t>(length, dice_.pick({0, 1, 3, 8, 16})));
    // No position repeats, since then any of its elements may win. Some are out of range.
    Value index = builder_.iota(shape[axis]) + remainder(input({}, DType::I32), 9);
    if (!dice_.oneIn(4) && length > 0) index = index % x.shape()[axis];
    return indexCopy(x, axis, index,
                     dice_.oneIn(2) ? input(shape, x.dtype()) : narrow(x, axis, 0, shape[axis]));
  }

  /// Numbers `count` rows by the run that each is in, as a bag of embeddings does. Many runs are
  /// empty.
  Value numbersOfRuns(const Extent& runs, const Extent& count) {
    const Value ends = cummax(input({runs - 1}, DType::I64), 0).first;
    return searchsorted(ends, builder_.iota(count), /*right=*/true);
  }

  /// x is the source. Most indices repeat, and some are out of range.
  Value accumulation(const Value& x) {
    if (x.rank() == 0) return x;
    using enum ScatterReduction;
    const ScatterReduction how = dice_.pick({Sum, Sum, Sum, Prod, Mean, Amax, Amin});
    const auto exact = [&](const Value& y) {
      if (categoryOf(y.dtype()) != Category::Float || how == Amax || how == Amin) return y;
      // No order changes what infinities and NaNs make of a sum or a product either.
      return where(isFinite(y), how == Prod ? sign(whole(y)) : whole(y), y);
    };
    const Value source = exact(x);
    const int any_axis = dice_.below(x.rank());
    const bool per_element = dice_.oneIn(2);
    // Whole rows mostly go along the first axis, and only then does a CPU sort their indices.
    const int axis = per_element || any_axis == 2 ? any_axis : 0;
    Shape shape = x.shape();
    if (per_element && dice_.oneIn(4)) shape.back() = shape.back() + 2;
    shape[axis] = extentOf(dice_.pick({0, 1, 2, 3, 3, 8, 8, 33, 33}));
    Value index = input(per_element ? x.shape() : Shape{x.shape()[axis]},
                        dice_.pick({DType::I32, DType::I64}));
    if (!dice_.oneIn(4)) index = index % shape[axis];
    if (!per_element && lengthOf(shape[axis]) > 1 && dice_.oneIn(3))
      index = numbersOfRuns(shape[axis], x.shape()[axis]);
    const Value target = exact(input(shape, source.dtype()));
    return (per_element ? scatterReduce : indexReduce)(target, axis, index, source, how,
                                                       !dice_.oneIn(4));
  }

  Value reduction(const Value& x, bool keepdim) {
    const Axes axes = someAxes(x);
    const bool is_float = categoryOf(x.dtype()) == Category::Float;
    switch (elementsOf(x.shape()) == 0 ? dice_.below(4) : dice_.below(9)) {
      case 0: return prod(is_float ? sign(whole(x)) : x, axes, keepdim);
      case 1: return dice_.oneIn(2) ? any(x > 3, axes, keepdim) : all(x < 3, axes, keepdim);
      case 2:
      case 3: return sum(is_float ? whole(x) : x, axes, keepdim);
      case 4: return amin(x, axes, keepdim);
      case 5:
      case 6: return amax(x, axes, keepdim);
      default: {
        const std::optional<int> axis = axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
        return dice_.oneIn(2) ? argmax(number(x), axis, keepdim) : argmin(number(x), axis, keepdim);
      }
    }
  }

  /// One of an op's two results. The other may be used later.
  Value eitherOf(std::pair<Value, Value> results) {
    if (dice_.oneIn(2)) std::swap(results.first, results.second);
    if (dice_.oneIn(2)) values_.push_back(results.second);
    return results.first;
  }

  Value sorted(const Value& source) {
    // Rounding makes many ties, also between the two zeros, and keeps infinities and NaNs.
    const bool ties = categoryOf(source.dtype()) == Category::Float && dice_.oneIn(2);
    const Value x = ties ? round(source) : source;
    if (x.rank() == 0) return eitherOf(sort(x));
    const int axis = someAxes(x).back();
    const bool descending = dice_.oneIn(2);
    const bool stable = !dice_.oneIn(3);
    if (dice_.oneIn(2)) return eitherOf(sort(x, axis, descending, stable));
    const int64_t k = std::min<int64_t>(lengthOf(x, axis), dice_.pick({0, 1, 2, 3, 8, 8, 20, 50}));
    return eitherOf(topk(x, extentOf(k), axis, descending, stable));
  }

  /// The rows need not be sorted, since the probes of the search are defined.
  Value search(const Value& x) {
    Shape shape = x.rank() == 0 || dice_.oneIn(2) ? Shape{1} : x.shape();
    shape.back() = extentOf(dice_.pick({0, 1, 2, 7, 8, 33}));
    return searchsorted(input(shape, x.dtype()), x, dice_.oneIn(2));
  }

  Value scan(const Value& x) {
    const int axis = x.rank() == 0 ? 0 : someAxes(x).back();
    const bool is_float = categoryOf(x.dtype()) == Category::Float;
    if (dice_.oneIn(4)) return eitherOf(dice_.oneIn(2) ? cummax(x, axis) : cummin(x, axis));
    return dice_.oneIn(4) ? cumprod(is_float ? sign(whole(x)) : x, axis)
                          : cumsum(is_float ? whole(x) : x, axis);
  }

  /// Normalizes rows, and then reduces the columns or normalizes pieces of the rows.
  Value twoDirections(const Value& source) {
    if (source.rank() < 2 || elementsOf(source.shape()) == 0) return source;
    const Value x = cast(whole(source), dice_.pick({DType::BF16, DType::F32}));
    const Value wide = cast(x, DType::F32);
    Value y =
        wide - amax(wide, source.rank() > 2 && dice_.oneIn(2) ? Axes{-2, -1} : Axes{-1}, true);
    if (dice_.oneIn(2)) return y / (1 + amax(abs(y), {dice_.pick({-1, -2})}, true));
    builder_.output(fmt::format("y{}", test_.matches.size()),
                    sum(y * wide, dice_.oneIn(4) ? Axes{} : Axes{0}));
    test_.matches.push_back(Match::Exact);
    return y;
  }

  Value step(const Value& x) {
    switch (dice_.below(20)) {
      case 19: return predicatedRead(x);
      case 10:
      case 18: return accumulation(x);
      case 16:
      case 17: return sorted(x);
      case 15: return search(x);
      case 13:
      case 14: return twoDirections(x);
      case 12: return scan(x);
      case 0:
      case 1:
      case 2: return view(x);
      case 3: return dice_.oneIn(4) ? indexedWrite(x) : predicatedRead(x);
      case 4: return reduction(x, dice_.oneIn(2));
      case 5:
      case 6: return number(x) - number(values_.emplace_back(reduction(x, true)));
      default: return elementwise(x);
    }
  }

  /// Well conditioned, so that honest rounding stays within the tolerance.
  Value inexact(const Value& source) {
    const Value x = whole(source) * 0.25;
    const Axes axes = someAxes(x);
    switch (x.rank() == 0 ? 0 : dice_.below(7)) {
      case 6: return logcumsumexp(x + 3, axes[0]);
      case 0: return apply(dice_.pick({Op::Exp, Op::Tanh, Op::Sin, Op::Erf, Op::Silu}), {x});
      case 1: return softmax(x, axes[0]);
      case 2: return logSoftmax(x, axes[0]);
      case 3: return logsumexp(x + 3, axes);
      case 4: return layerNorm(x, axes, {}, {}, 0.5);
      default: return var(x, axes, false, 0);
    }
  }

  void output(const Value& source) {
    const bool exact = !dice_.oneIn(5);
    const Value value = exact ? source : inexact(source);
    const std::string name = fmt::format("y{}", test_.matches.size());
    test_.matches.push_back(exact ? Match::Exact : Match::Close);
    const auto target =
        llvm::find_if(inputs_, [&](const Value& x) { return x.shape() == value.shape(); });
    if (exact && target != inputs_.end() && dice_.oneIn(3)) {
      builder_.outputInPlace(name, cast(value, target->dtype()), *target);
      inputs_.erase(target);
    } else if (exact && value.rank() > 0 && lengthOf(value, value.rank() - 1) % 4 == 0 &&
               dice_.oneIn(4)) {
      builder_.output(name, cast(value, packedDType()));
    } else if (dice_.oneIn(4)) {
      builder_.output(name, value,
                      value.rank() == 4   ? Layout::NHWC
                      : value.rank() == 3 ? Layout::NWC
                                          : Layout::ColumnMajor);
    } else {
      builder_.output(name, value);
    }
  }

  Dice dice_;
  FusionBuilder builder_;
  Sizes sizes_;
  std::vector<Value> values_;
  /// Those that no output is written into yet.
  std::vector<Value> inputs_;
  int input_count_ = 0;
  Case test_;
};

}  // namespace

Case randomCase(uint64_t seed, bool general) {
  return Generator(seed, general).run();
}

}  // namespace fusewright::fuzz
