#include <random>

#include "sizes/extent_algebra.h"
#include "sizes/named_sizes.h"
#include "support/checked_math.h"
#include "support/tensors.h"

namespace fusewright {
namespace {

using testing::HasSubstr;

TEST(Extent, PolynomialsHaveOneForm) {
  EXPECT_EQ(2 * (n + 1), n + n + 2);
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ((n * m - m * n + 3).constant(), 3);
  EXPECT_NE(n, m);
  EXPECT_EQ(hash_value(n * m + 1), hash_value(1 + m * n));
}

TEST(Extent, TextHasPythonsPrecedence) {
  EXPECT_EQ((2 * n * m + n - 1).str(), "2 * m * n + n - 1");
  EXPECT_EQ((3 - n).str(), "3 - n");
  EXPECT_EQ((0 - n / 2).str(), "-(n // 2)");
  EXPECT_EQ((m * ((n + 1) / 2)).str(), "((n + 1) // 2) * m");
  EXPECT_EQ((n / (2 * m)).str(), "n // (2 * m)");
}

TEST(Extent, DivisionRoundsDownAndSimplifies) {
  EXPECT_EQ(Extent(-7) / 2, -4);
  EXPECT_EQ(Extent(7) / -2, -4);
  EXPECT_EQ((4 * n + 3) / 2, 2 * n + 1);
  EXPECT_EQ((2 * n + 1) / 4, n / 2);
  EXPECT_EQ(n / 2 / 3, n / 6);
  EXPECT_EQ((n * m + 2 * m + n + 2) / (m + 1), n + 2);
  EXPECT_EQ(divideExactly(n * m + 1, m), std::nullopt);
}

TEST(Extent, MinAndMaxUseThatSizesAreNotNegative) {
  EXPECT_EQ(max(n, 0), n);
  EXPECT_EQ(min(n / 2, n), n / 2);
  EXPECT_EQ(max(n - n / 2, 0), n - n / 2);
  EXPECT_EQ(min(n * m, n * m + n), n * m);
  EXPECT_EQ(max(max(n - 1, 0) - 1, 0), max(n - 2, 0));
  EXPECT_EQ(min(n, m), min(m, n));
  EXPECT_TRUE(provablyEqual(min(n, 1) + max(n - 1, 0), n));
  EXPECT_FALSE(provablyAtMost(n, n * m));
}

TEST(Extent, MistakesAreUserErrors) {
  EXPECT_THAT(errorOf([] { Extent(INT64_MAX) + 1; }), HasSubstr("overflows"));
  EXPECT_THAT(errorOf([] { Extent(INT64_MIN) / -1; }), HasSubstr("overflows"));
  EXPECT_THAT(errorOf([] { (n * n).evaluate({{"n", INT64_MAX}}); }), HasSubstr("overflows"));
  EXPECT_THAT(errorOf([] { n / 0; }), HasSubstr("by zero"));
  EXPECT_THAT(errorOf([] { (n / m).evaluate({{"n", 1}, {"m", 0}}); }), HasSubstr("by zero"));
  EXPECT_THAT(errorOf([] { n.evaluate({}); }), HasSubstr("'n' has no value"));
  EXPECT_THAT(errorOf([] { Extent::named("n + 1"); }), HasSubstr("cannot name a size"));
  const auto square_for_ever = [] {
    for (Extent e = n * m;;) e = e * e;
  };
  EXPECT_THAT(errorOf(square_for_ever), HasSubstr("too complex"));
}

constexpr int64_t grid = 7;

/// An extent, and its plainly computed value for each n and m below `grid`.
struct Sample {
  Extent extent;
  Numbers values;
};

Sample leaf(const Extent& extent) {
  Sample sample{extent};
  for (int64_t i = 0; i < grid * grid; ++i)
    sample.values.push_back(extent.evaluate({{"n", i / grid}, {"m", i % grid}}));
  return sample;
}

int64_t operate(int op, int64_t a, int64_t b) {
  if (op == 5) return floorDiv(a, b);
  return std::array{a + b, a - b, a * b, std::min(a, b), std::max(a, b)}.at(op);
}

Extent operate(int op, const Extent& a, const Extent& b) {
  switch (op) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * b;
    case 3: return min(a, b);
    case 4: return max(a, b);
    default: return a / b;
  }
}

Sample randomSample(std::mt19937& random, int depth) {
  const std::array<Extent, 8> leaves = {n, m, n, m, 0, 1, 3, -2};
  const std::array<Extent, 6> divisors = {2, 3, 4, 6, -2, m + 1};
  if (depth == 0) return leaf(leaves.at(random() % leaves.size()));
  const auto op = static_cast<int>(random() % 6);
  Sample a = randomSample(random, depth - 1);
  const Sample b = op == 5 ? leaf(divisors.at(random() % divisors.size()))
                           : randomSample(random, static_cast<int>(random() % depth));
  a.extent = operate(op, a.extent, b.extent);
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] = operate(op, a.values[i], b.values[i]);
  return a;
}

TEST(Extent, RandomExpressionsKeepTheirValuesAndProofsAreSound) {
  std::mt19937 random(1);
  int proofs = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const Sample sample = randomSample(random, 1 + trial % 5);
    ASSERT_EQ(leaf(sample.extent).values, sample.values) << sample.extent.str();
    if (!provablyAtMost(0, sample.extent)) continue;
    ++proofs;
    ASSERT_THAT(sample.values, testing::Each(testing::Ge(0))) << sample.extent.str();
  }
  EXPECT_GT(proofs, 1000);
}

}  // namespace
}  // namespace fusewright
