#include "indexing/index_expr.h"

#include <gtest/gtest.h>

#include "fuzz/dice.h"
#include "indexing/position.h"
#include "indexing/predicate.h"

namespace fusewright {
namespace {

class IndexExprTest : public testing::Test {
 protected:
  AtomPool pool;
  const Atom& lane_variable = pool.variable("lane", 8, bit(0));
  const IndexExpr lane{lane_variable};
  const IndexExpr thread{pool.variable("thread", 128, bit(1))};
};

TEST_F(IndexExprTest, KnowsItsRangeAndDivisor) {
  const IndexExpr expr = thread * 24 - lane * 8 + 16;
  EXPECT_EQ(expr.min(), -40);
  EXPECT_EQ(expr.max(), 3064);
  EXPECT_EQ(expr.divisor(), 8);
}

TEST_F(IndexExprTest, DivisionLeavesTheLaneOutside) {
  EXPECT_EQ((thread * 8 + lane) / 24, thread / 3);
  EXPECT_EQ((thread * 8 + lane) % 24, thread % 3 * 8 + lane);
}

TEST_F(IndexExprTest, RangesRemoveDivisions) {
  EXPECT_EQ(thread % 128, thread);
  EXPECT_EQ((thread + 256) / 128, IndexExpr(2));
}

TEST_F(IndexExprTest, UnflattenThenFlattenIsTheIdentity) {
  const IndexExpr flat(pool.variable("flat", int64_t{3} * 5 * 7 * 11, 0));
  const Quantities shape{3, 5, 7, 11};
  const Position position = unflatten(flat, shape);
  EXPECT_EQ(flatten(position, shape), flat);
  EXPECT_EQ(offsetOf(position, {0, 77, 11, 1}), flat % 385);
}

TEST_F(IndexExprTest, WidthNeedsUnitStepAndAlignedRest) {
  EXPECT_EQ(contiguousWidth(thread * 8 + lane, lane_variable, 8), 8);
  EXPECT_EQ(contiguousWidth(thread * 8 + lane, lane_variable, 2), 2);
  EXPECT_EQ(contiguousWidth(thread * 8 + lane + 6, lane_variable, 8), 2);
  EXPECT_EQ(contiguousWidth(thread * 12 + lane, lane_variable, 8), 4);
  EXPECT_EQ(contiguousWidth(thread * 16 + lane * 2, lane_variable, 8), 1);
  EXPECT_EQ(contiguousWidth((thread * 8 + lane) % 20, lane_variable, 8), 1);
}

TEST_F(IndexExprTest, PredicatesKeepOnlyWhatCanFail) {
  Predicate predicate;
  predicate.requireLess(thread, 128);
  EXPECT_TRUE(predicate.always());
  predicate.requireLess(thread, 100);
  predicate.requireLess(thread, 50);
  EXPECT_EQ(predicate.negatives(), llvm::ArrayRef(thread - 50));
  predicate.requireLess(lane, 0);
  EXPECT_TRUE(predicate.never());
}

TEST_F(IndexExprTest, OverflowIsAnError) {
  EXPECT_THROW((thread * (int64_t{1} << 60)).max(), UserError);
}

int64_t valueAt(const IndexExpr& expr, const std::array<int64_t, 3>& point) {
  int64_t sum = expr.constant().value;
  for (const auto& [atom, factor] : expr.terms()) {
    if (atom->kind == Atom::Kind::Variable) {
      sum += factor.value * point[atom->id];
      continue;
    }
    const int64_t dividend = valueAt(atom->dividend, point);
    EXPECT_GE(dividend, 0);
    sum += factor.value * (atom->kind == Atom::Kind::Quotient ? dividend / atom->denominator.value
                                                              : dividend % atom->denominator.value);
  }
  return sum;
}

TEST(IndexExprFuzz, SimplifyingKeepsValuesRangesAndDivisors) {
  for (int seed = 0; seed < 3000; ++seed) {
    fuzz::Dice dice(seed);
    AtomPool pool;
    std::array<int64_t, 3> point{};
    std::vector<std::pair<IndexExpr, int64_t>> known;
    for (int64_t& value : point) {
      const int count = dice.pick({2, 4, 8, 13, 96, 1000});
      value = dice.below(count);
      known.emplace_back(IndexExpr(pool.variable("v", count, 0)), value);
    }
    for (int step = 0; step < 12; ++step) {
      const auto [a, a_value] =
          known[dice.oneIn(2) ? known.size() - 1 : dice.below(std::ssize(known))];
      const auto [b, b_value] = known[dice.below(std::ssize(known))];
      const int64_t k = dice.pick({2, 3, 4, 8, 12, 16, 24, 96});
      switch (dice.below(6)) {
        case 0: known.emplace_back(a / k, floorDiv(a_value, k)); break;
        case 1: known.emplace_back(a % k, a_value - floorDiv(a_value, k) * k); break;
        case 2: known.emplace_back(IndexExpr(k) - a, k - a_value); break;
        case 3: known.emplace_back(recombine(a / k * k + a % k + b), a_value + b_value); break;
        default: known.emplace_back(recombine(a * k + b), a_value * k + b_value);
      }
      const auto& [expr, value] = known.back();
      ASSERT_EQ(valueAt(expr, point), value) << "seed " << seed;
      ASSERT_TRUE(expr.min() <= value && value <= expr.max()) << "seed " << seed;
      ASSERT_EQ(expr.divisor() == 0 ? value : value % expr.divisor(), 0) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace fusewright
