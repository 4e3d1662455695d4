// Grouped matmuls: their values, their bad ends, and what is fused with them. tests/fuzz/ checks
// their values far more widely.
#include <fmt/ranges.h>

#include "fusewright/executable.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Contains;
using testing::ElementsAre;

constexpr const char* of_rows =
    "fusion f(a: {0}[m, 24], b: {0}[g, 24, 40], ends: i32[g]) {{\n"
    "return grouped_matmul(a, b, ends) }}";
constexpr const char* of_terms =
    "fusion f(a: {0}[40, k], b: {0}[k, 24], ends: i32[g]) {{\n"
    "return grouped_matmul(a, b, ends) }}";

std::string withDType(const char* text, DType dtype) {
  return fmt::format(fmt::runtime(text), dtypeName(dtype));
}

Tensor counting(const Lengths& shape) {
  return tabulate(BF16, shape, [](int64_t place) { return static_cast<double>(place + 1); });
}

std::vector<double> groupedProduct(const Lengths& a, const Lengths& b,
                                   const std::vector<double>& ends) {
  const Trial trial = agreed(fmt::format("fusion f(a: bf16[{}], b: bf16[{}], ends: i32[{}]) {{\n"
                                         "return grouped_matmul(a, b, ends) }}",
                                         fmt::join(a, ", "), fmt::join(b, ", "), ends.size()),
                             {counting(a), counting(b), tensorOf(I32, ends)});
  return elementsOf(trial.outputs()[0]);
}

TEST(GroupedMatmul, GetsEvenGroupsWhereItsInputsAreMadeUp) {
  const Call call =
      makeCall(parseFusion(withDType(of_rows, BF16)), {.sizes = {{"m", 10}, {"g", 4}}});
  EXPECT_THAT(elementsOf(std::get<Tensor>(call.arguments[2])), ElementsAre(2, 5, 7, 10));
}

TEST(GroupedMatmul, CutsRowsColumnsOrTerms) {
  EXPECT_THAT(groupedProduct({4, 2}, {3, 2, 1}, {1, 1, 3}), ElementsAre(5, 39, 61, 0));
  EXPECT_THAT(groupedProduct({2, 1, 2}, {2, 4}, {1, 3}), ElementsAre(11, 30, 37, 0));
  EXPECT_THAT(groupedProduct({1, 4}, {4, 1}, {1, 1, 3}), ElementsAre(1, 0, 13));
}

TEST(GroupedMatmul, GivesZerosForEmptyOperands) {
  EXPECT_THAT(groupedProduct({2, 0}, {1, 0, 1}, {2}), ElementsAre(0, 0));
  EXPECT_THAT(groupedProduct({2, 3}, {0, 3, 1}, {}), ElementsAre(0, 0));
  EXPECT_THAT(groupedProduct({1, 0}, {0, 1}, {0, 0}), ElementsAre(0, 0));
  EXPECT_THAT(groupedProduct({0, 3}, {1, 3, 1}, {0}), ElementsAre());
}

TEST(GroupedMatmul, SaysWhatIsWrongWithItsOperands) {
  const auto parsing = [](const char* inputs) {
    return [=] {
      parseFusion(fmt::format("fusion f({}) {{ return grouped_matmul(a, b, ends) }}", inputs));
    };
  };
  EXPECT_THAT(parsing("a: f16[2, 4, 8], b: f16[2, 8, 8], ends: i32[2]"),
              throwsWith<UserError>("'a' has rank 3 and 'b' has rank 3"));
  EXPECT_THAT(parsing("a: f16[4, 8], b: f16[2, 8, 8], ends: f32[2]"),
              throwsWith<UserError>("must be a list of integers"));
  EXPECT_THAT(parsing("a: f16[4, 8], b: f16[2, 8, 8], ends: i32[3]"),
              throwsWith<UserError>("'b' needs a matrix for each end in 'ends'"));
  EXPECT_THAT(parsing("a: i32[4, 8], b: i32[2, 8, 8], ends: i32[2]"),
              throwsWith<UserError>("does not take i32"));
}

TEST(GroupedMatmul, ReportsBadEnds) {
  const Executable executable(parseFusion(withDType(of_rows, F32)));
  const auto run = [&] {
    executable.run({noise(F32, {9, 24}), noise(F32, {2, 24, 40}), tensorOf(I32, {5, 4})});
  };
  EXPECT_THAT(run, throwsWith<IndexError>("the ends of the groups in 'ends' must not fall"));
}

TEST(GroupedMatmul, GivesARowTheSameBitsInAnyGroupOfABatchInvariantCall) {
  TrialOptions options = closely();
  options.batch_invariant = true;
  const Tensor a = noise(BF16, {140, 24});
  const auto first_row = [&](int64_t rows, const std::vector<double>& ends) {
    const Trial trial = agreed(
        withDType(of_rows, BF16),
        {viewOf(a, {rows, 24}, {24, 1}), noise(BF16, {2, 24, 40}), tensorOf(I32, ends)}, options);
    std::vector<double> elements = elementsOf(trial.outputs()[0]);
    elements.resize(40);
    return elements;
  };
  EXPECT_EQ(first_row(1, {1, 1}), first_row(140, {90, 140}));
}

/// The parameter chooses a main loop. Without one, the operands are f32, which no main loop takes.
class GroupsOnEachPath : public testing::TestWithParam<std::optional<Products>> {
 protected:
  TrialOptions options{.products = GetParam(), .sm_count = 2};
  DType dtype = GetParam() ? BF16 : F32;
};

// A trial checks that the fault is reported, and that nothing is written out of bounds.
TEST_P(GroupsOnEachPath, StayInBoundsWithBadEnds) {
  for (const std::vector<double>& ends :
       {std::vector<double>{90, 20, 100}, {-70, -5, 60}, {30, 2e9, 150}, {10, 20, 151}}) {
    agreed(withDType(of_rows, dtype),
           {wholeNumbers(dtype, {150, 24}), wholeNumbers(dtype, {3, 24, 40}), tensorOf(I32, ends)},
           options);
    agreed(withDType(of_terms, dtype),
           {wholeNumbers(dtype, {40, 150}), wholeNumbers(dtype, {150, 24}), tensorOf(I32, ends)},
           options);
  }
}

TEST_P(GroupsOnEachPath, KeepTheNansOfOtherGroupsOut) {
  const auto is_spoilt = [](int64_t term) { return term < 3 || term >= 73; };
  const Trial trial =
      agreed(withDType(of_terms, dtype),
             {tabulate(dtype, {40, 150}, [&](int64_t i) { return is_spoilt(i % 150) ? NAN : 1; }),
              tabulate(dtype, {150, 24}, [&](int64_t i) { return is_spoilt(i / 24) ? NAN : 1; }),
              tensorOf(I32, {3, 73, 100})},
             options);
  EXPECT_EQ(elementsOf(trial.outputs()[0]).at(size_t{40} * 24), 70);
}

TEST_P(GroupsOnEachPath, ReportABadIndexOfTheGatherBeforeThem) {
  const auto index = [](int64_t row) { return row == 50 ? 1e6 : static_cast<double>(row % 20); };
  agreed(
      fmt::format("fusion f(a: {0}[20, 24], rows: i64[70], b: {0}[2, 24, 40], ends: i32[2]) {{\n"
                  "return narrow(grouped_matmul(index_select(a, 0, rows), b, ends), 0, 0, 50) }}",
                  dtypeName(dtype)),
      {wholeNumbers(dtype, {20, 24}), tabulate(I64, {70}, index), wholeNumbers(dtype, {2, 24, 40}),
       tensorOf(I32, {33, 70})},
      options);
}

INSTANTIATE_TEST_SUITE_P(Paths, GroupsOnEachPath,
                         testing::Values(Products::MmaSync, Products::Wgmma, std::nullopt));

/// The schedulers of a plan for an H100, after the kernels that prepare the lists of indices.
std::vector<std::string> largeKernelsOf(const std::string& body) {
  const Plan plan = planOf(fmt::format(
      "fusion f(x: bf16[4096, 1024], tokens: i64[32768], up: bf16[32, 1024, 1024],\n"
      "         down: bf16[32, 512, 1024], codes: i8[32, 1024, 1024], ends: i32[32]) {{\n{} }}",
      body));
  std::vector<std::string> schedulers = schedulersOf(plan);
  std::vector<std::string> large;
  for (const auto& [step, scheduler] : llvm::zip_equal(plan.steps, schedulers)) {
    if (step.runtime.bytes > 1 << 20) large.push_back(scheduler);
  }
  return large;
}

TEST(GroupedMatmul, TakesInTheGatherBeforeItAndTheGateAfterIt) {
  EXPECT_THAT(
      largeKernelsOf("y = grouped_matmul(index_select(x, 0, tokens), transpose(up, 1, 2), ends)\n"
                     "gated = silu(narrow(y, 1, 0, 512)) * narrow(y, 1, 512, 512)\n"
                     "return grouped_matmul(gated, down, ends)"),
      ElementsAre("matmul", "matmul"));
}

TEST(GroupedMatmul, TakesInTheGateOfATrainingStepAndItsGradient) {
  EXPECT_THAT(largeKernelsOf("y = grouped_matmul(x, up, ends)\n"
                             "return y, silu(narrow(y, 1, 0, 512)) * narrow(y, 1, 512, 512)"),
              ElementsAre("matmul"));
  EXPECT_THAT(
      largeKernelsOf("dy = grouped_matmul(x, transpose(down, 1, 2), ends)\n"
                     "return cat([dy * narrow(x, 1, 0, 512), dy * narrow(x, 1, 512, 512)], 1)"),
      ElementsAre("matmul"));
}

TEST(GroupedMatmul, IsFollowedByOneKernelThatPutsItsRowsBackAndSumsThem) {
  const auto kernels = largeKernelsOf(
      "y = grouped_matmul(index_select(x, 0, tokens), up, ends)\n"
      "back = index_copy(broadcast(bf16(0), [32768, 1024]), 0, tokens, y)\n"
      "return sum(reshape(back, [4096, 8, 1024]), axes=[1])");
  EXPECT_THAT(kernels, ElementsAre("matmul", testing::_));
}

TEST(GroupedMatmul, ReadsTheOperandsOfAWeightsGradientWhereTheyLie) {
  EXPECT_THAT(largeKernelsOf("return grouped_matmul(transpose(x, 0, 1), x, ends) * 0.5"),
              ElementsAre("matmul"));
}

TEST(GroupedMatmul, LeavesASumOverItsRowsToAnotherKernel) {
  const auto kernels = largeKernelsOf("return sum(grouped_matmul(x, up, ends), axes=[0])");
  EXPECT_THAT(kernels, ElementsAre("matmul", "reduction"));
}

TEST(GroupedMatmul, DecodesOnlyTheWeightsThatAFewRowsNeed) {
  const auto kernels = largeKernelsOf(
      "return grouped_matmul(narrow(x, 0, 0, 8), transpose(bf16(codes), 1, 2), ends)");
  EXPECT_THAT(kernels, testing::SizeIs(1));
  EXPECT_THAT(kernels, testing::Not(Contains("matmul")));
}

}  // namespace
}  // namespace fusewright
