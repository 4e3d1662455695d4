// Random matmuls of a few rows with quantized weights. All operands are whole numbers, so that
// every sum is exact in any order, and the results must have the reference's bits.
#include <fmt/format.h>

#include "fuzz/matmul_maker_base.h"

namespace fusewright::fuzz {
namespace {

class ThinMaker : MatmulMakerBase {
 public:
  ThinMaker(uint64_t seed, bool general) : MatmulMakerBase("thin", seed, general) {}

  Case make() {
    const int format = dice.below(7);
    Value y = productWith(weights(format));
    if (dice.oneIn(4)) y = relu(y) - productWith(weights(format));
    if (dice.oneIn(2)) y = y * whole({columns_}, dtype_);
    if (dice.oneIn(3)) y = y + whole(y.shape(), dtype_);
    // A sum that is zero may have either sign.
    builder.output("y", y + 0.0, dice.oneIn(6) ? Layout::ColumnMajor : Layout::RowMajor);
    Case test{.graph = builder.build().graph(),
              .matches = {Match::Exact},
              .seed = dice.bits(),
              .random_strides = dice.oneIn(4),
              .random_schedules = !dice.oneIn(3),
              .general = general,
              .sm_count = dice.between(1, 4)};
    test.graph.default_sizes = sizes;
    return test;
  }

 private:
  /// A row of `length` stored elements for each column of the result, along either axis of memory.
  Value codes(const Extent& length, DType dtype) {
    const std::string name = fmt::format(
        "{}{}", categoryOf(dtype) == Category::Integer ? "codes" : whole_prefix, inputs++);
    if (dice.oneIn(4) && !isPacked(dtype))
      return transpose(builder.tensor(name, dtype, {length, columns_}), 0, 1);
    return builder.tensor(name, dtype, {columns_, length});
  }

  Value nibbles(bool are_interleaved) {
    const Value bytes = codes(depth_ / 2, dice.pick({DType::U8, DType::U8, DType::I8}));
    const std::vector halves{bytes & 15, bytes >> 4};
    return are_interleaved ? flatten(stack(halves, -1), 1) : cat(halves, -1);
  }

  Value fieldsOfWords() {
    const Value shifts = cast(builder.iota(8) * 4, DType::I32);
    return flatten((unsqueeze(codes(depth_ / 8, DType::I32), -1) >> shifts) & 15, 1);
  }

  Value unpacked(int format) {
    switch (format) {
      case 0: return nibbles(true);
      case 1: return nibbles(false);
      case 2: return fieldsOfWords();
      case 3: return codes(depth_, DType::I4);
      case 4: return codes(depth_, DType::F8E4M3);
      default: return codes(depth_, dice.pick({DType::I8, DType::U8}));
    }
  }

  Value weights(int format) {
    Value values = cast(unpacked(format), dtype_);
    if (dice.oneIn(2)) values = values - 8;
    if (dice.oneIn(4)) {
      const Value stored = whole({columns_, 1}, dice.pick({dtype_, DType::I8}));
      values = values - (stored.dtype() == dtype_ ? stored : cast(stored & 15, dtype_));
    }
    if (dice.oneIn(2)) {
      const Value grouped = unflatten(values, 1, {groups_, group_size_});
      values = flatten(grouped * whole({columns_, groups_, 1}, dtype_), 1);
    }
    return transpose(values, 0, 1);
  }

  Value productWith(const Value& right) {
    return matmul(left_, right,
                  dice.oneIn(3) ? OptionalValue(whole({columns_}, dtype_)) : std::nullopt);
  }

  Value randomLeft() {
    Shape shape{maybeNamed(dice.pick({1, 2, 5, 8, 9, 16, 21, 32, 40})), depth_};
    if (dice.oneIn(5)) shape = {2, dice.between(2, 9), depth_};
    const Value x = whole(shape, dtype_);
    return dice.oneIn(4) ? x * whole({depth_}, dtype_) : x;
  }

  DType dtype_ = dice.pick({DType::F16, DType::BF16});
  int64_t group_size_ = dice.pick({8, 24, 32, 128});
  Extent groups_ = maybeNamed(dice.between(1, 5));
  Extent depth_ = groups_ * group_size_;
  Extent columns_ = maybeNamed(dice.pick({3, 16, 50, 64, 100}));
  Value left_ = randomLeft();
};

}  // namespace

Case randomThinMatmul(uint64_t seed, bool general) {
  return ThinMaker(seed, general).make();
}

TileSchedule randomThinSchedule(Dice& dice) {
  const int row_parts = dice.pick({1, 1, 2, 3});
  return {.main_loop = MainLoop::ThinMatmul,
          .vector = dice.pick({1, 2, 4, 8, 16}),
          .rows = row_parts * dice.pick({16, 32, 64}),
          .columns = dice.pick({8, 16, 32}),
          .blocks_per_sm = 1,
          .warps = row_parts * dice.between(1, 5),
          .row_parts = row_parts,
          .unroll = dice.pick({1, 1, 2, 4})};
}

}  // namespace fusewright::fuzz
