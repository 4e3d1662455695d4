#include <fmt/format.h>

#include <cmath>

#include "fusewright/attention_steps.h"
#include "fuzz/random_case.h"
#include "harness/test_device.h"

namespace fusewright::fuzz {
namespace {

class AttentionMaker {
 public:
  AttentionMaker(uint64_t seed, bool general) : dice_(seed), general_(general) {}

  Case make() {
    const Value y = dice_.oneIn(3)   ? (dice_.oneIn(2) ? paged() : sparse())
                    : dice_.oneIn(2) ? composite()
                                     : writtenOut();
    builder_.output("y", epilogue(y));
    return finish();
  }

  Case makeGradient() {
    addGradients();
    return finish();
  }

 private:
  Case finish() {
    Case test{.graph = builder_.build().graph(),
              .seed = dice_.bits(),
              .random_strides = dice_.oneIn(2),
              .general = general_};
    test.products = dice_.oneIn(3) ? Products::MmaSync : Products::Wgmma;
    test.sm_count = dice_.pick({0, 0, 5, 24});
    test.random_schedules = dice_.oneIn(2);
    test.matches.resize(test.graph.outputs.size(), Match::Close);
    test.graph.default_sizes = sizes_;
    return test;
  }

  Extent extent(int64_t value) {
    if (!dice_.oneIn(general_ ? 2 : 8)) return value;
    const std::string name = fmt::format("n{}", sizes_.size());
    sizes_[name] = value;
    return Extent::named(name);
  }

  /// Around the edges of vectors, tiles and blocks.
  Extent length() { return extent(dice_.pick({1, 1, 2, 7, 16, 17, 31, 33, 64, 65, 129, 300})); }
  Extent headSize() {
    const int size = dice_.pick({1, 5, 16, 32, 37, 40, 64, 64, 128, 136, 264, 384});
    return dice_.oneIn(4) ? extent(size) : size;
  }

  Value input(const Shape& shape, DType dtype) {
    return builder_.tensor(fmt::format("{}{}", whole_prefix, inputs_++), dtype, shape);
  }

  /// [batch, heads, length, size], as models lay it out and prepare it.
  Value heads(const Extent& count, const Extent& length, const Extent& size) {
    switch (dice_.below(6)) {
      case 0:
        return transpose(
            unflatten(input({batch_, length, count * size}, dtype_), -1, {count, size}), 1, 2);
      case 1: return heads(count, length, size) * 0.5;
      case 2:
        return indexSelect(input({batch_, count, 7, size}, dtype_), 2,
                           input({length}, DType::I32) + 3);
      case 3: return cast(input({batch_, count, length, size}, DType::F8E4M3), dtype_);
      default: return input({batch_, count, length, size}, dtype_);
    }
  }

  /// Numbers of documents, along axis -`place` of the scores. They are in order, but for a few.
  Value documentsOf(const Extent& length, int place) {
    const Value positions = builder_.iota(length);
    const Value is_stray = (positions > 300) & (input({batch_, 1, length}, DType::I32) > 2);
    const Value numbers = cumsum(where(is_stray, -1, cast(positions % 150 == 0, DType::I32)), -1);
    return unsqueeze(numbers, place == 1 ? -2 : -1);
  }

  /// A mask with one bool for each square of `side` queries and keys.
  Value blocksOf(int side) {
    const Extent rows = queries_ / side + 1;
    const Extent columns = keys_ / side + 1;
    const Value squares =
        broadcast(input({rows, 1, columns, 1}, DType::Bool), {rows, side, columns, side});
    const Value all = reshape(squares, {rows * side, columns * side});
    return slice(slice(all, 0, 0, queries_), 1, 0, keys_);
  }

  Value visible() {
    const DType dtype = dice_.oneIn(3) ? DType::I32 : DType::I64;
    const Value i = cast(unsqueeze(builder_.iota(queries_), 1), dtype);
    const Value j = cast(builder_.iota(keys_), dtype);
    switch (dice_.below(11)) {
      case 0: return j <= i;
      case 8: return documentsOf(queries_, 2) == documentsOf(keys_, 1);
      case 9: return (documentsOf(queries_, 2) >= documentsOf(keys_, 1)) & (i != j);
      case 10: return (i == j) | blocksOf(dice_.oneIn(2) ? 128 : 48);
      case 4: return (j <= i) & input({batch_, 1, 1, keys_}, DType::Bool);
      case 5: return (j < 3) | ~(i + 100 > j);
      case 6: return where(i < 20, j > 140, abs(i - j) < 70);
      case 1: return (j <= i + (keys_ - queries_)) & (i - j < 40);
      case 2: return input({batch_, 1, 1, keys_}, DType::Bool);
      case 3: return j < input({batch_, 1, 1, 1}, DType::I32) * 25;
      default: return input({queries_, keys_}, DType::Bool);
    }
  }

  Value composite() {
    const int count = dice_.between(1, 3);
    const Value q = heads(count * dice_.pick({1, 1, 4}), queries_, depth_);
    const Value k = heads(count, keys_, depth_);
    const Value v = dice_.oneIn(4) ? firstColumns(k) : heads(count, keys_, headSize());
    const OptionalValue mask = dice_.oneIn(3)   ? OptionalValue(visible())
                               : dice_.oneIn(3) ? OptionalValue(input({queries_, keys_}, dtype_))
                                                : std::nullopt;
    const auto [y, lse] = attentionWithLse(q, k, v, mask, dice_.oneIn(3));
    maybeOutput(lse);
    return y;
  }

  Value firstColumns(const Value& keys) {
    if (dice_.oneIn(2)) return keys;
    return slice(keys, -1, {}, dice_.pick({1, 8, 30, 260, 999}));
  }

  void maybeOutput(const Value& lse) {
    if (dice_.oneIn(2)) return;
    builder_.output("lse", dice_.oneIn(2) ? lse : transpose(lse, 0, 1) * 2);
  }

  /// Keys and values of the shape `tokens` and a size.
  std::pair<Value, Value> caches(const Shape& tokens) {
    const auto cache = [&](const Extent& size, DType dtype) {
      Shape shape = tokens;
      shape.push_back(size);
      return cast(input(shape, dtype), dtype_);
    };
    const Value k = dice_.oneIn(3) && depth_.constant() > 8
                        ? cat({cache(depth_ - 8, DType::F8E4M3) * 0.5, cache(8, dtype_)}, -1)
                        : cache(depth_, dtype_);
    return {k, dice_.oneIn(2) ? firstColumns(k) : cache(headSize(), dtype_)};
  }

  Value paged() {
    const int count = dice_.between(1, 2);
    const int page = dice_.pick({1, 16, 24, 64});
    const int pages = dice_.pick({1, 2, 3, 4, 6, 20});
    const auto [k, v] = caches({extent(7), extent(page), count});
    const int all = count * dice_.pick({1, 4, 20});
    PagedAttentionOptions options{.causal = dice_.oneIn(2)};
    if (dice_.oneIn(3)) options.window = extent(dice_.pick({1, 5, 64, 150}));
    if (dice_.oneIn(4)) options.softcap = 3;
    if (dice_.oneIn(4)) options.sink = input({all}, DType::F32);
    const auto [y, lse] =
        pagedAttention(heads(all, extent(dice_.between(1, 3)), depth_), k, v,
                       input({batch_, extent(pages)}, DType::I32) + 3,
                       minimum(input({batch_}, DType::I32) * 90 + 250, pages * page), options);
    maybeOutput(lse);
    return y;
  }

  Value sparse() {
    const int count = dice_.between(1, 2);
    const Extent all = count * dice_.pick({1, 4, 20});
    const auto [k, v] = caches({extent(dice_.between(1, 5)), count});
    const auto [y, lse, max] = sparseAttention(
        input({batch_, all, depth_}, dtype_), k, v, input({batch_, count, keys_}, DType::I32) + 1,
        dice_.oneIn(2) ? OptionalValue(input({batch_}, DType::I32) * 40 + 60) : std::nullopt,
        dice_.oneIn(2) ? OptionalValue(input({all}, DType::F32)) : std::nullopt);
    maybeOutput(lse);
    if (dice_.oneIn(2)) builder_.output("max", max);
    return y;
  }

  /// The kernel and the reference get the same logits, as the scores are exact or both round them.
  Value writtenOut() {
    const Extent count = extent(dice_.between(1, 3));
    const Value q = heads(count, queries_, depth_);
    const Value k = heads(dice_.oneIn(4) ? 1 : count, keys_, depth_);
    const Value v = heads(count, keys_, headSize());
    // Longer sums pass 256, from where bf16 lacks the odd numbers.
    const DType exact = depth_.constant().value_or(INT64_MAX) <= 64 ? dtype_ : DType::F32;
    const auto scores = [&](DType dtype) {
      return matmul(cast(q, dtype), cast(transpose(k, -2, -1), dtype));
    };
    const Value x = dice_.oneIn(3) ? withFiniteMask(scores(dtype_)) : logitsInF32(scores(exact));
    if (dice_.oneIn(6)) builder_.output("lse", logsumexp(x, {-1}));
    if (dice_.oneIn(12)) builder_.output("logits", x);
    if (dice_.oneIn(3)) return withAnotherSoftmax(cast(x, DType::F32), v);
    Value p = cast(weightsOf(cast(x, DType::F32)), dtype_);
    if (dice_.oneIn(4)) p = where(isNan(p), 0, p);
    return matmul(p, v);
  }

  /// In the dtype of the scores, where the mask swamps them. Some rows see no key.
  Value withFiniteMask(const Value& scores) {
    const double least = dtype_ == DType::F16 ? -65504 : -3e38;
    const Value fill = builder_.full({}, dice_.pick({-1000.0, -10000.0, least}), dtype_);
    const Value is_visible = visible() & input({queries_, 1}, DType::Bool);
    const Value mask = where(is_visible, builder_.full({}, 0, dtype_), fill);
    switch (dice_.below(3)) {
      case 0: return scores / 11 + mask;
      case 1: return (scores + mask) * 0.125;
      default: return where(is_visible, scores, fill) * 0.125;
    }
  }

  Value logitsInF32(const Value& scores) {
    const Extent count = scores.shape()[1];
    Value x = cast(scores, DType::F32) * 0.125;
    while (dice_.oneIn(2)) x = changed(x);
    if (dice_.oneIn(4))
      x = x + (builder_.iota(keys_) - unsqueeze(builder_.iota(queries_), 1)) *
                  exp2(-reshape(builder_.iota(count), {count, 1, 1}) - 4);
    if (dice_.oneIn(2))
      x = dice_.oneIn(2) ? where(visible(), x, -HUGE_VAL) : x + where(visible(), 0.0, -HUGE_VAL);
    return x;
  }

  /// A step of a score function. Its operand varies along any of the scores' axes.
  Value changed(const Value& x) {
    const auto operand = [&] {
      Shape shape = x.shape();
      for (Extent& own : shape) own = dice_.oneIn(2) ? own : 1;
      return input(shape, DType::F32) * 0.25;
    };
    switch (dice_.below(5)) {
      case 0: return 3 * tanh(x / 3);
      case 1: return x + operand();
      case 2: return (x + 1) * operand();
      case 3: return operand() * sigmoid(x);
      default: return x * dice_.pick({0.5, -0.5});
    }
  }

  Value weightsOf(const Value& x) {
    if (!dice_.oneIn(3)) return softmax(x, -1);
    const Value e = exp(shifted(x));
    return e / sum(e, {-1}, true);
  }

  /// The forms that are normalized before they are fused.
  Value withAnotherSoftmax(const Value& x, const Value& v) {
    const auto product = [&](const Value& weights) { return matmul(cast(weights, dtype_), v); };
    switch (dice_.below(4)) {
      case 0: return product(exp(x - logsumexp(x, {-1}, true)));
      case 1: return product(softmax(shifted(x), -1));
      case 2: return product(weightsBesideSink(x));
      default: {
        const Value e = exp(shifted(x));
        return cast(product(e) / sum(e, {-1}, true), dtype_);
      }
    }
  }

  static Value shifted(const Value& x) { return x - amax(x, {-1}, true); }

  Value weightsBesideSink(const Value& x) {
    Shape column = x.shape();
    column.back() = 1;
    const Value sink = broadcast(input({column[1], 1, 1}, DType::F32), column);
    const bool is_first = dice_.oneIn(3);
    const Value all = is_first ? cat({sink, x}, -1) : cat({x, sink}, -1);
    return narrow(softmax(dice_.oneIn(2) ? shifted(all) : all, -1), -1, is_first ? 1 : 0, keys_);
  }

  /// The backward pass, with a shift for each row that keeps the weights small.
  void addGradients() {
    const Extent count = extent(dice_.between(1, 3));
    const Extent key_count = dice_.oneIn(4) ? 1 : count;
    const Extent depth = gradientHeadSize();
    const Extent width = dice_.oneIn(3) ? gradientHeadSize() : depth;
    const Value q = heads(count, queries_, depth);
    const Value k = heads(key_count, keys_, depth);
    const Value v = heads(key_count, keys_, width);
    const Value dy = heads(count, queries_, width);
    const auto per_row = [&] { return input({batch_, count, queries_, 1}, DType::F32); };
    const auto transposed = [](const Value& x) { return transpose(x, -2, -1); };

    Value x = cast(matmul(q, transposed(k)), DType::F32) * 0.015625;
    const OptionalValue capped = dice_.oneIn(4) ? OptionalValue(tanh(x)) : std::nullopt;
    if (capped) x = *capped;
    if (dice_.oneIn(4)) x = x + input({count, 1, keys_}, DType::F32) * 0.25;
    const OptionalValue mask = dice_.oneIn(3) ? std::nullopt : OptionalValue(visible());
    const bool adds_mask = dice_.oneIn(3);
    if (mask) x = adds_mask ? x + where(*mask, 0.0, -HUGE_VAL) : where(*mask, x, -HUGE_VAL);
    Value p = exp(x - (per_row() * 0.25 + 3));
    if (dice_.oneIn(3)) p = p * (per_row() * 0.125 + 1);

    Value ds = p * (cast(matmul(dy, transposed(v)), DType::F32) - per_row());
    if (mask && !adds_mask) ds = where(*mask, ds, 0);
    if (capped) ds = ds * (1 - *capped * *capped);
    // These are as the gradients of a learned bias or scale, and weights that a model returns.
    if (dice_.oneIn(8)) builder_.output("dbias", sum(ds, {0}));
    if (dice_.oneIn(16)) builder_.output("dscale", sum(ds * capped.value_or(ds), {2, 3}));
    if (dice_.oneIn(16)) builder_.output("p", transposed(cast(p, dtype_)));
    ds = cast(ds * 0.125, dtype_);
    const auto for_keys = [&](const Value& scores, const Value& other) {
      return dice_.oneIn(2) ? matmul(transposed(scores), other)
                            : transposed(matmul(transposed(other), scores));
    };
    // Each bit stands for one gradient.
    const int wanted = dice_.oneIn(2) ? 7 : dice_.between(1, 7);
    if ((wanted & 1) != 0) builder_.output("dv", epilogue(for_keys(cast(p, dtype_), dy), "dv"));
    if ((wanted & 2) != 0) builder_.output("dq", epilogue(matmul(ds, k), "dq"));
    if ((wanted & 4) != 0) builder_.output("dk", epilogue(for_keys(ds, q), "dk"));
    if (dice_.oneIn(16)) builder_.output("ds", ds * 2);
  }

  Extent gradientHeadSize() {
    const int size = dice_.pick({1, 5, 32, 40, 64, 64, 64, 128, 128, 136, 256});
    return dice_.oneIn(4) ? extent(size) : size;
  }

  Value epilogue(const Value& y, const std::string& name = "y") {
    switch (dice_.below(5)) {
      case 0: return flatten(transpose(y, 1, 2), 2);
      case 1: return y * sigmoid(input(y.shape(), dtype_));
      case 2: builder_.output("twice_" + name, y * 2); return y;
      default: return y;
    }
  }

  Dice dice_;
  bool general_;
  FusionBuilder builder_{"attention"};
  Sizes sizes_;
  int inputs_ = 0;
  // A GPU does not fuse f32.
  DType dtype_ =
      dice_.oneIn(testsOnCpu() ? 3 : 12) ? DType::F32 : dice_.pick({DType::F16, DType::BF16});
  Extent batch_ = extent(dice_.between(1, 2));
  Extent queries_ = length();
  // Many are shared among blocks.
  Extent keys_ = dice_.oneIn(4) ? extent(dice_.between(250, 600)) : length();
  Extent depth_ = headSize();
};

}  // namespace

Case randomAttention(uint64_t seed, bool general) {
  return AttentionMaker(seed, general).make();
}

Case randomAttentionGradient(uint64_t seed, bool general) {
  return AttentionMaker(seed, general).makeGradient();
}

}  // namespace fusewright::fuzz
