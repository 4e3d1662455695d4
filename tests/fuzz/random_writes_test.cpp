// Random sequences of writes through views of one input, with reads of every version between them.
#include <numeric>

#include "fusewright/builder.h"
#include "fuzz/dice.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "ir/graph.h"

namespace fusewright::fuzz {
namespace {

int64_t lengthOf(const Value& x, int axis) {
  return x.shape()[axis].constant().value();
}

int64_t countOf(const Value& x) {
  return lengthOf(flatten(x), 0);
}

/// Its values are small integers, so that every result is exact.
class WriteGenerator {
 public:
  explicit WriteGenerator(uint64_t seed) : dice_(seed), builder_("writes") {}

  Fusion run() {
    const Value cache = builder_.tensor("cache", DType::I32, {4, 6, 8});
    shift_ = builder_.tensor("shift", DType::I64, {});
    versions_ = {cache};
    for (int writes = dice_.between(1, 4); writes > 0; --writes) {
      while (dice_.oneIn(2)) reads_.push_back(read(dice_.between(1, 9)));
      versions_.push_back(update(versions_.back(), dice_.between(0, 3)));
    }
    builder_.outputInPlace("updated", versions_.back(), cache);
    for (const auto& [number, value] : llvm::enumerate(reads_))
      builder_.output(fmt::format("read{}", number), dice_.oneIn(2) ? value : value + read(1));
    return builder_.build();
  }

 private:
  Value slicedAtRandom(const Value& x) {
    const int axis = dice_.below(x.rank());
    const int64_t start = dice_.below(lengthOf(x, axis));
    const int64_t stop = dice_.between(start + 1, lengthOf(x, axis));
    return slice(x, axis, start, stop, dice_.pick({1, 1, 1, 2}));
  }

  Value viewOf(const Value& x) {
    if (x.rank() == 0) return flatten(x);
    const int axis = dice_.below(x.rank());
    switch (dice_.below(7)) {
      case 0: return transpose(x, axis, dice_.below(x.rank()));
      case 1: return flatten(x, axis);
      case 2: return flip(x, {axis});
      case 3: return select(x, axis, dice_.below(lengthOf(x, axis)));
      default: return slicedAtRandom(x);
    }
  }

  /// A vector that is computed from some version, mostly the newest.
  Value read(int64_t count) {
    const Value version =
        dice_.oneIn(3) ? versions_[dice_.below(std::ssize(versions_))] : versions_.back();
    Value part = flatten(viewOf(viewOf(version)));
    if (dice_.oneIn(3)) part = cast(sum(part, {}, true), DType::I32) % 100;
    if (dice_.oneIn(2)) part = part * 2 + 1;
    return narrow(pad(part, 0, 0, std::max<int64_t>(count - countOf(part), 0), 7), 0, 0, count);
  }

  /// A changed copy of x, made through `depth` more views.
  Value update(const Value& x, int depth) {
    if (depth > 0) {
      const Value view = viewOf(x);
      return overwrite(x, view, update(view, depth - 1));
    }
    if (x.rank() > 0 && dice_.oneIn(3)) {
      const int axis = dice_.below(x.rank());
      Shape shape = x.shape();
      shape[axis] = dice_.between(1, lengthOf(x, axis));
      const Value index = (builder_.iota(shape[axis]) + *shift_) % lengthOf(x, axis);
      return indexCopy(x, axis, index, sourceLike(narrow(x, axis, 0, shape[axis])));
    }
    const Value view = viewOf(x);
    return overwrite(x, view, sourceLike(view));
  }

  Value sourceLike(const Value& view) {
    if (dice_.oneIn(3)) return view * 3 - 1;
    const Value other = reshape(read(countOf(view)), view.shape());
    return dice_.oneIn(2) ? other : other + view;
  }

  Dice dice_;
  FusionBuilder builder_;
  std::optional<Value> shift_;
  std::vector<Value> versions_;
  std::vector<Value> reads_;
};

TEST(RandomWrites, AgreeWithTheReference) {
  const char* wanted = std::getenv("FUSEWRIGHT_FUZZ_CASES");
  const int cases = wanted != nullptr ? std::stoi(wanted) : testsOnCpu() ? 40 : 10;
  std::vector<std::pair<Fusion, Trial>> trials;
  for (int seed = 0; seed < cases; ++seed) {
    const Fusion fusion = WriteGenerator(seed).run();
    const Tensor memory =
        tabulate(DType::I32, {192}, [](int64_t i) { return static_cast<double>(i); });
    const Tensor cache =
        viewOf(memory, {4, 6, 8}, seed % 2 == 0 ? Lengths{48, 8, 1} : Lengths{1, 32, 4});
    trials.emplace_back(fusion,
                        Trial(fusion.graph(), {cache, viewOf(tensorOf(DType::I64, {5}), {}, {})}));
  }
  for (auto& [fusion, trial] : trials) EXPECT_EQ(trial.run(), std::nullopt) << printFusion(fusion);
}

}  // namespace
}  // namespace fusewright::fuzz
