// What is fused of attention's backward pass. tests/fuzz/ checks the values far more widely.
#include <fmt/format.h>

#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* gradient = "attention_gradient";

/// `results` has the causal weights p and the gradient ds of the scores.
std::string backwardPass(const std::string& shape, const std::string& results,
                         const std::string& dtype = "bf16") {
  return fmt::format(
      "fusion f(q: {0}[{1}], k: {0}[{1}], v: {0}[{1}], dy: {0}[{1}], lse: f32[l, 1],"
      "         delta: f32[l, 1]) {{\n"
      "visible = unsqueeze(iota(l), 1) >= iota(l)\n"
      "weights = exp(where(visible, f32(q @ transpose(k, -2, -1)) * 0.015625, -inf) - lse)\n"
      "p = {0}(weights)\n"
      "ds = {0}(weights * (f32(dy @ transpose(v, -2, -1)) - delta))\n"
      "{2} }}",
      dtype, shape, results);
}

constexpr const char* all_gradients =
    "return transpose(p, -2, -1) @ dy, ds @ k, transpose(ds, -2, -1) @ q";

Plan planOfBackwardPass(int head_size, const std::string& results = all_gradients) {
  return planOf(parseFusion(backwardPass(fmt::format("32, l, {}", head_size), results)),
                {{"l", 2048}});
}

std::vector<size_t> productsOfEachKernel(const Plan& plan) {
  std::vector<size_t> counts;
  for (const Step& step : plan.steps)
    counts.push_back(step.runtime.tiles.value().contractions.size());
  return counts;
}

TEST(AttentionGradient, TakesOneKernelForTheQueriesAndOneForTheKeysAndValues) {
  const Plan plan = planOfBackwardPass(128);
  EXPECT_THAT(schedulersOf(plan), ElementsAre(gradient, gradient));
  EXPECT_THAT(productsOfEachKernel(plan), ElementsAre(3, 4));
  for (const Step& step : plan.steps) {
    const TileProgram& program = *step.kernel.tile_program;
    EXPECT_EQ(program.operands.size(), 4) << "each tile is loaded once";
    for (const OperandLoad& operand : program.operands) EXPECT_TRUE(operand.tma);
    EXPECT_TRUE(program.mask.value().hides_all);
  }
}

TEST(AttentionGradient, GivesWideKeysAndValuesAKernelEach) {
  EXPECT_THAT(productsOfEachKernel(planOfBackwardPass(256)), ElementsAre(2, 3, 3));
}

TEST(AttentionGradient, ComputesOnlyTheProductsThatItsResultsNeed) {
  EXPECT_THAT(productsOfEachKernel(planOfBackwardPass(64, "return transpose(p, 1, 2) @ dy")),
              ElementsAre(2));
}

TEST(AttentionGradient, KeepsTwoProductsApartIfOneNeedsTheOther) {
  const Plan plan = planOfBackwardPass(
      64, "dv = transpose(p, 1, 2) @ dy\n return dv, transpose(ds, 1, 2) @ (q + dv)");
  EXPECT_EQ(llvm::count(schedulersOf(plan), gradient), 2);
}

TEST(AttentionGradient, StoresATransposedGradientInWholeVectorsOfItsOwnDType) {
  const Plan plan = planOfBackwardPass(64, "return sum(f32(transpose(q, 1, 2) @ ds), axes=[0])");
  const auto is_store = [](const Statement& statement) {
    return does(statement, Operation::Kind::Store);
  };
  const Statement& store = *llvm::find_if(plan.steps.at(0).kernel.statements, is_store);
  EXPECT_EQ(store.width, 8);
  EXPECT_EQ(store.operation.dtype, BF16);
}

TEST(AttentionGradient, StoresACopyFromTheSameKernel) {
  EXPECT_THAT(schedulersOf(planOfBackwardPass(64, "dq = clone(ds @ k)\n return dq, clone(dq)")),
              ElementsAre(gradient));
}

/// How often the op occurs between the products of the plan's first kernel.
int countOf(const Plan& plan, Op op) {
  const Kernel& kernel = plan.steps.at(0).kernel;
  const auto& left = std::get<ComputedOperand>(kernel.tile_program->products.back().left);
  return llvm::count_if(left.general.statements(kernel),
                        [&](const Statement& statement) { return statement.operation.is(op); });
}

TEST(AttentionGradient, FoldsConstantFactorsIntoMultiplyAdds) {
  const Plan plan = planOfBackwardPass(64, "return bf16(f32(ds) * 0.125) @ k");
  EXPECT_EQ(countOf(plan, Op::Fma), 2);
  EXPECT_EQ(countOf(plan, Op::Sub), 0);
}

TEST(AttentionGradient, SubtractsALargeFillValueExactly) {
  const std::string text =
      "fusion f(q: bf16[l, 64], k: bf16[l, 64], dy: bf16[l, 64], shown: bool[l], top: f32[l, 1]) "
      "{\n"
      "logits = where(shown, f32(q @ transpose(k, 0, 1)), -1e9) * 0.3\n"
      "return transpose(bf16(exp(logits - top)), 0, 1) @ dy }";
  const Trial trial = agreed(text,
                             {noise(BF16, {70, 64}), noise(BF16, {70, 64}),
                              tabulate(BF16, {70, 64}, [](int64_t) { return 1; }),
                              tabulate(Bool, {70}, [](int64_t) { return 0; }),
                              tabulate(F32, {70, 1}, [](int64_t) { return -1e9F * 0.3F; })},
                             closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Each(70));
}

TEST(AttentionGradient, SubtractsALargeBiasExactly) {
  const std::string text =
      "fusion f(q: bf16[l, 64], k: bf16[l, 64], dy: bf16[l, 64], hidden: bool[l], top: f32[l, 1]) "
      "{\n"
      "logits = f32(q @ transpose(k, 0, 1)) * 0.001 + f32(hidden) * -1000 * 1000 * 1000\n"
      "return transpose(bf16(exp(logits - top)), 0, 1) @ dy }";
  const Trial trial = agreed(text,
                             {noise(BF16, {70, 64}), noise(BF16, {70, 64}),
                              tabulate(BF16, {70, 64}, [](int64_t) { return 1; }),
                              tabulate(Bool, {70}, [](int64_t) { return 1; }),
                              tabulate(F32, {70, 1}, [](int64_t) { return -1e9; })},
                             closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Each(70));
}

TEST(AttentionGradient, ComputesTheScoresOnceIfTheyAreStored) {
  const Plan plan = planOfBackwardPass(
      64, "dbias = sum(ds, axes=[0])\n" + std::string(all_gradients) + ", dbias");
  EXPECT_EQ(llvm::count(schedulersOf(plan), gradient), 1);
  const Step& first = plan.steps.at(0);
  EXPECT_EQ(first.runtime.tiles.value().contractions.size(), 4);
  EXPECT_TRUE(first.kernel.tile_program->score_stores);
}

TEST(AttentionGradient, StaysUnfusedIfAProductNeedsAWholeRowOfScores) {
  EXPECT_THAT(
      schedulersOf(planOfBackwardPass(64, "return (ds - sum(ds, axes=[2], keepdim=true)) @ k")),
      Not(Contains(gradient)));
}

TEST(AttentionGradient, SaysWhatItsKernelsLack) {
  const auto slow_paths = [](int head_size, const char* dtype) {
    const Fusion fusion =
        parseFusion(backwardPass(fmt::format("l, {}", head_size), all_gradients, dtype));
    return Program(fusion.graph(), {}, SizeGuards({{"l", 256}})).slow_paths;
  };
  EXPECT_THAT(slow_paths(320, "bf16"), Contains(HasSubstr("lacks heads of more than 256")));
  EXPECT_THAT(slow_paths(64, "f32"), Contains(HasSubstr("lacks f32")));
}

class GeneratedGradient : public testing::TestWithParam<Products> {
 protected:
  Trial run(int64_t length, int64_t head_size, const std::string& results) const {
    TrialOptions options = closely();
    options.products = GetParam();
    const Tensor zeros = tabulate(BF16, {length, head_size}, [](int64_t) { return 0; });
    const auto column = [&](auto element) { return tabulate(F32, {length, 1}, element); };
    return agreed(backwardPass(fmt::format("l, {}", head_size), results),
                  {zeros, noise(BF16, {length, head_size}), noise(BF16, {length, head_size}),
                   tabulate(BF16, {length, head_size}, [](int64_t) { return 1; }),
                   column([](int64_t) { return 0; }), column([](int64_t) { return 1; })},
                  options);
  }
};

TEST_P(GeneratedGradient, SumsOverJustTheQueriesThatSeeAKey) {
  // Every visible weight is 1, and so is dy.
  const std::vector<double> dv = elementsOf(run(200, 64, all_gradients).outputs()[0]);
  for (int key = 0; key < 200; ++key)
    EXPECT_THAT(llvm::ArrayRef(dv).slice(key * size_t{64}, 64).vec(), Each(200 - key));
}

TEST_P(GeneratedGradient, StoresTheWeightsOfHiddenTilesToo) {
  const std::vector<double> weights = elementsOf(run(200, 64, "return p, ds @ k").outputs()[0]);
  for (int place = 0; place < 200 * 200; ++place)
    ASSERT_EQ(weights[place], place / 200 >= place % 200 ? 1 : 0) << place;
}

TEST_P(GeneratedGradient, AddsTwoProductsOfOneKernel) {
  for (const int head_size : {1, 40})
    run(70, head_size, "return transpose(p, 0, 1) @ dy + transpose(ds, 0, 1) @ k");
}

INSTANTIATE_TEST_SUITE_P(MainLoops, GeneratedGradient,
                         testing::Values(Products::MmaSync, Products::Wgmma));

}  // namespace
}  // namespace fusewright
