// Writes through views: their values, and that they touch nothing else of the tensor.
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;

constexpr int64_t cache_elements = int64_t{4} * 3 * 40 * 8;
constexpr const char* cache_header =
    "fusion f(cache: f32[4, 3, n, 8], new: f32[3, 2, 8], at: i64[2]) {\n";

std::vector<Argument> arguments(const std::vector<int64_t>& strides = {960, 320, 8, 1}) {
  return {viewOf(wholeNumbers(F32, {cache_elements}), {4, 3, 40, 8}, strides),
          noise(F32, {3, 2, 8}), tensorOf(I64, {39, 3})};
}

/// The most points that any kernel of the plan has.
int64_t largestKernel(const Trial& trial) {
  int64_t largest = 0;
  for (const Step& step : trial.plan().steps)
    largest = std::max(largest, step.space.points(step.space.allAxes()));
  return largest;
}

struct Update {
  const char* name;
  const char* body;
  int64_t largest_kernel;
};

constexpr Update updates[] = {
    {"Slice", "return overwrite(cache, cache[3, :, 5:7], new) into cache", 48},
    {"FromTheEnd", "return overwrite(cache, cache[-1, :, n - 2:], new) into cache", 48},
    {"SteppedAndFlipped", "return overwrite(cache, cache[1, ::-1, 3:7:2], new) into cache", 48},
    {"Number", "return overwrite(cache, cache[:, 0, 0], 7) into cache", 32},
    {"Nested",
     "layer = cache[2]\n"
     "return overwrite(cache, cache[2], overwrite(layer, layer[:, 5:7], new)) into cache",
     48},
    {"IndexedInALayer",
     "return overwrite(cache, cache[2], index_copy(cache[2], 1, at, new)) into cache", 48},
    {"IndexedThroughAPermutation",
     "moved = permute(cache[1:2], [2, 0, 1, 3])\n"
     "written = index_copy(moved, 0, at, permute(new, [1, 0, 2])[:, None])\n"
     "return overwrite(cache, cache[1:2], permute(written, [1, 2, 0, 3])) into cache",
     48},
    {"AddedThroughAReshape",
     "flat = reshape(cache, [-1, 8])\n"
     "return reshape(overwrite(flat, flat[38:41], flat[38:41] + new[:, 0]), [4, 3, n, 8]) into "
     "cache",
     24},
    {"Shifted", "return overwrite(cache, cache[0, :, 1:9], cache[0, :, 0:8] * 2) into cache", 192},
    {"IndexedFromItself",
     "return overwrite(cache, cache[0], index_copy(cache[0], 1, at, cache[0, :, 2:4])) into cache",
     48},
    {"Swapped",
     "first = overwrite(cache, cache[0, 0], cache[1, 1])\n"
     "return overwrite(first, first[1, 1], cache[0, 0]) into cache",
     320},
    {"OldValuesReadLater",
     "return overwrite(cache, cache[3, :, 5:7], new) into cache, cache[3, :, 4:8], "
     "sum(cache[3], axes=[1])",
     960},
    {"ReadBetweenWrites",
     "a = overwrite(cache, cache[0, :, 5:7], new)\n"
     "seen = a[0, :, 4:6] * 2\n"
     "total = sum(a[0], axes=[1], keepdim=true)\n"
     "b = overwrite(a, a[0], index_copy(a[0], 1, at, new + total))\n"
     "c = overwrite(b, b[0, :, 4:6], -new)\n"
     "return c into cache, seen + c[0, :, 3:5] + total",
     960},
    // The sum would join the last kernel, and so move behind the write, if nothing held it.
    {"ReaderWithALaterUser",
     "before = sum(cache[0, :, 5:7], axes=[2])\n"
     "a = overwrite(cache, cache[0, :, 5:7], new)\n"
     "return a into cache, before + sum(a[0, :, 5:7], axes=[2])",
     48},
};

class WriteThroughViews : public testing::TestWithParam<Update> {
 protected:
  static std::string text() { return std::string(cache_header) + GetParam().body + "\n}"; }
};

TEST_P(WriteThroughViews, TouchesOnlyItsPart) {
  const std::vector matches(3, Match::Close);
  EXPECT_EQ(largestKernel(agreed(text(), arguments(), {.matches = matches, .exact = true})),
            GetParam().largest_kernel);
  // In a layout that makes a reshape more than a change of strides, and for a class of sizes.
  EXPECT_EQ(
      largestKernel(agreed(text(), arguments({8, 32, 96, 1}), {.matches = matches, .exact = true})),
      GetParam().largest_kernel);
  agreed(text(), arguments(), {.matches = matches, .generalize = [](SizeClass&) {}});
}

TEST_P(WriteThroughViews, GivesTheSameValuesAsAFreshOutput) {
  std::string fresh = text();
  fresh.erase(fresh.find(" into cache"), std::strlen(" into cache"));
  agreed(fresh, arguments(), {.matches = std::vector(3, Match::Close)});
}

INSTANTIATE_TEST_SUITE_P(, WriteThroughViews, testing::ValuesIn(updates),
                         [](const auto& info) { return info.param.name; });

TEST(Overwrite, AnUpdateOfTheElementsThatItReadsIsOneKernel) {
  const Trial trial = agreed(std::string(cache_header) +
                                 "return overwrite(cache, cache[1], cache[1] * 2 + 1) into cache }",
                             arguments());
  EXPECT_EQ(trial.plan().steps.size(), 1);
}

TEST(Overwrite, AChangedCopyOfAnotherPartIsNoUpdateOfThisOne) {
  agreed(std::string(cache_header) +
             "return overwrite(cache, cache[1], index_copy(cache[2], 1, at, new)) into cache }",
         arguments());
  // The view is the right one, but of a version that also differs outside it.
  agreed(std::string(cache_header) +
             "other = overwrite(cache, cache[:2, :, 5:7], new)\n"
             "return overwrite(cache, cache[1], other[1]) into cache }",
         arguments());
}

TEST(Overwrite, ArgumentsThatOverlapAreAllReadFirst) {
  const Tensor memory = noise(F32, {101});
  agreed("fusion f(a: f32[100], b: f32[100]) { return overwrite(a, a[:60], b[:60]) into a }",
         {viewOf(memory, {100}, {1}, 1), viewOf(memory, {100}, {1})});
}

TEST(Overwrite, AttentionReadsEachLayerOfOneCacheBetweenTheWrites) {
  const Trial trial = agreed(
      R"(fusion f(cache: f16[3, 1, 2, 64, 16], x: f16[1, 2, 1, 16], at: i64[1]) {
        a = overwrite(cache, cache[0], index_copy(cache[0], 2, at, x))
        y = x + attention(x, a[0], a[0])
        b = overwrite(a, a[1], index_copy(a[1], 2, at, x * 2))
        c = overwrite(b, b[0, :, :, :8], 0)
        return c into cache, y + attention(x, c[1], c[1])
      })",
      {noise(F16, {3, 1, 2, 64, 16}), noise(F16, {1, 2, 1, 16}), tensorOf(I64, {5})},
      {.matches = {Match::Exact, Match::Close}});
  int attentions = 0;
  for (const Step& step : trial.plan().steps) {
    attentions += step.scheduler == "attention";
    if (step.scheduler != "attention") EXPECT_LT(step.space.points(step.space.allAxes()), 2048);
  }
  EXPECT_EQ(attentions, 2);
}

TEST(Overwrite, NeedsAViewThatShowsNoElementTwice) {
  for (const char* view : {"new", "broadcast(cache[0, 0, 0], [2, 8])", "cache[0] * 1"}) {
    EXPECT_THAT(
        [&] {
          parseFusion(fmt::format("{}return overwrite(cache, {}, 0) }}", cache_header, view));
        },
        throwsWith<UserError>("overwrite needs a view of 'cache'"));
  }
}

}  // namespace
}  // namespace fusewright
