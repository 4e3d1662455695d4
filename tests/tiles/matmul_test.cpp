// What is fused into generated matmuls, and when. tests/fuzz/ checks their values far more widely.
#include <fmt/format.h>

#include "explain/report.h"
#include "fusewright/executable.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "lower/matmul_program.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// A plan for an H100, in which `y` is a large linear layer.
Plan planWithLayer(const std::string& more_inputs, const std::string& body) {
  return planOf(
      fmt::format("fusion f(x: bf16[16384, 1024], w: bf16[3072, 1024]{}) {{\n"
                  "y = x @ transpose(w, 0, 1)\n{} }}",
                  more_inputs, body));
}

std::vector<std::string> cutsOf(const Plan& plan) {
  std::vector<std::string> reasons;
  for (const Cut& cut : plan.segmentation.cuts) reasons.push_back(cut.refusal.detail);
  return reasons;
}

const FusedMatmul& matmulOf(const Plan& plan) {
  return plan.steps.at(0).space.matmul.value();
}

TEST(MatmulFusion, LeavesABareProductToTheLibrary) {
  const Plan plan = planWithLayer("", "return y");
  EXPECT_THAT(plan.steps, IsEmpty());
  EXPECT_EQ(plan.library_steps.size(), 1);
}

TEST(MatmulFusion, NeverStoresAProductThatOnlyItsEpilogueUses) {
  const Plan plan = planWithLayer(", r: bf16[16384, 3072]", "return gelu(y) + r");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("matmul"));
  EXPECT_EQ(plan.actions.at(0).allocations.size(), 1);
}

TEST(MatmulFusion, NeverStoresTheDecodedWeightsOfAFewRows) {
  const auto plan_of = [](int rows, const char* result) {
    return planOf(fmt::format(
        "fusion f(x: bf16[{}, 1024], a: i8[4096, 1024], b: i8[4096, 1024], words: i32[4096, 128],\n"
        "         scales: bf16[4096, 1], experts: bf16[8, 1024, 512], chosen: i64[2]) {{\n"
        "fields = bf16((unsqueeze(words, 2) >> i32(iota(8) * 4)) & 15)\n"
        "return {} }}",
        rows, result));
  };
  for (const char* result : {"x @ transpose(bf16(a) * scales, 0, 1) + 1",
                             "silu(x @ transpose(bf16(a), 0, 1)) * (x @ transpose(bf16(b), 0, 1))",
                             "x @ transpose((reshape(fields, [4096, 1024]) - 8) * scales, 0, 1)",
                             "x @ index_select(experts, 0, chosen)"}) {
    for (const int rows : {2, 64})
      EXPECT_THAT(schedulersOf(plan_of(rows, result)), ElementsAre("thin_matmul")) << result;
    EXPECT_THAT(schedulersOf(plan_of(65, result)), testing::Not(Contains("thin_matmul")));
  }
}

TEST(MatmulFusion, SharesTheActivationsOfQuantizedWeightsWithinABlock) {
  const auto schedule_for = [](int rows, int outputs) {
    const Plan plan = planOf(fmt::format(
        "fusion f(x: bf16[{}, 4096], w: i8[{}, 4096]) {{ return x @ transpose(bf16(w), 0, 1) }}",
        rows, outputs));
    return std::get<TileSchedule>(plan.steps.at(0).schedule);
  };
  EXPECT_GT(schedule_for(32, 32000).row_parts, 1);
  EXPECT_GT(schedule_for(8, 32000).row_parts, 1);
  // Larger blocks would leave SMs idle.
  EXPECT_EQ(schedule_for(32, 2048).row_parts, 1);
}

TEST(MatmulFusion, CountsTheRowsOfAllBatchesThatShareTheWeights) {
  const auto schedulers = [](int batches) {
    return schedulersOf(
        planOf(fmt::format("fusion f(x: bf16[{}, 4, 1024], w: bf16[1, 1024, 1024]) {{ return x @ "
                           "transpose(w, 1, 2) }}",
                           batches)));
  };
  EXPECT_THAT(schedulers(4), ElementsAre("thin_matmul"));
  EXPECT_THAT(schedulers(5), IsEmpty());
}

TEST(MatmulFusion, FinishesReductionsAcrossTilesInASecondLaunch) {
  for (const char* body : {"return logsumexp(f32(y), axes=[1])", "return amax(abs(y))",
                           "z = relu(y)\n return z, sum(z, axes=[0])"}) {
    const Plan plan = planWithLayer("", body);
    EXPECT_THAT(schedulersOf(plan), ElementsAre("matmul", "reduction")) << body;
    EXPECT_EQ(plan.segmentation.segments.size(), 1) << body;
  }
}

TEST(MatmulFusion, GivesTheTwoSidesOfAGateAPanelEach) {
  const Plan two =
      planWithLayer(", v: bf16[3072, 1024]", "return silu(y) * (x @ transpose(v, 0, 1))");
  EXPECT_THAT(schedulersOf(two), ElementsAre("matmul"));
  EXPECT_EQ(matmulOf(two).panels.size(), 2);

  const Plan halves = planWithLayer("", "return silu(y[:, :1536]) * y[:, 1536:]");
  ASSERT_EQ(matmulOf(halves).panels.size(), 2);
  EXPECT_EQ(
      std::abs((matmulOf(halves).panels[1].first_column - matmulOf(halves).panels[0].first_column)
                   .value),
      1536);

  const Plan interleaved = planWithLayer("", "return silu(y[:, 0::2]) * y[:, 1::2]");
  EXPECT_EQ(matmulOf(interleaved).panels.size(), 1);
  EXPECT_EQ(matmulOf(interleaved).spread, 2);
}

TEST(MatmulFusion, RotatesTheHeadsOfOneSliceAndCopiesAnother) {
  const Plan plan =
      planWithLayer(", c: bf16[16384, 1, 64]",
                    "heads = reshape(y, [16384, 48, 64])\n q = heads[:, :40]\n"
                    "return q * c + cat([-q[..., 32:], q[..., :32]], -1), heads[:, 40:]");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("matmul"));
  EXPECT_EQ(matmulOf(plan).column_group, 64);
}

TEST(MatmulFusion, NormalizesEachHeadWithinATile) {
  const Plan plan = planWithLayer("", "return rms_norm(reshape(y, [16384, 24, 128]), axes=[2])");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("matmul"));
}

TEST(MatmulFusion, WritesAnOddWidthWithoutACopyOfTheResult) {
  const Plan plan =
      planOf("fusion f(x: bf16[8192, 768], w: bf16[50257, 768]) { return x @ transpose(w, 0, 1) }");
  EXPECT_EQ(schedulersOf(plan).back(), "matmul");
  EXPECT_THAT(plan.library_steps, IsEmpty());
}

TEST(MatmulFusion, SaysWhyItKeepsAnEpilogueApart) {
  EXPECT_THAT(cutsOf(planWithLayer("", "return y + flip(y, axes=[0])")),
              Contains(HasSubstr("each row of its matmul, one at a time")));
  EXPECT_THAT(cutsOf(planWithLayer("", "return y + flip(y, axes=[1])")),
              Contains(HasSubstr("columns of the matmul that no one tile holds")));
  EXPECT_THAT(cutsOf(planWithLayer("", "return cumsum(y, 1)")), Contains(HasSubstr("cannot scan")));
  EXPECT_THAT(
      cutsOf(planOf("fusion f(x: bf16[64, 8192], w: bf16[8192, 512]) { return relu(x @ w) }")),
      Contains(HasSubstr("a generated matmul would take about")));
}

TEST(MatmulFusion, FusesOnlyInTheSizeClassesWhoseTilesFillTheChip) {
  const Fusion fusion =
      parseFusion("fusion f(x: bf16[n, 768], w: bf16[768, 3072]) { return gelu(x @ w) }");
  const auto schedulers_at = [&](int64_t rows) {
    const std::vector<Argument> arguments{
        Tensor(nullptr, BF16, {rows, 768}, {768, 1}, Place::cuda()),
        Tensor(nullptr, BF16, {768, 3072}, {3072, 1}, Place::cuda())};
    const Program program = programFor(fusion.graph(), {}, arguments, {});
    return schedulersOf(choosePlan(program, bindArguments(program.graph, arguments, {}),
                                   factsOf(program.graph, arguments, Place::cuda()), {}, {}));
  };
  EXPECT_THAT(schedulers_at(200), ElementsAre("pointwise"));
  EXPECT_THAT(schedulers_at(20000), ElementsAre("matmul"));
}

class GeneratedMatmul : public testing::TestWithParam<Products> {
 protected:
  void SetUp() override {
    if (testsOnCpu()) GTEST_SKIP() << "a CPU generates no matmuls";
    options.products = GetParam();
  }

  TrialOptions options;
};

TEST_P(GeneratedMatmul, AddsItsBiasBeforeItRoundsAndRoundsBeforeItsEpilogue) {
  // The sum is 257, which bf16 rounds to 256. With the bias it is 259, which rounds to 260.
  const Trial trial = agreed(
      "fusion f(x: bf16[2, 8], w: bf16[8, 8], b: bf16[8]) { return f32(matmul(x, w, b)) + 0.5 }",
      {tabulate(BF16, {2, 8}, [](int64_t place) { return place % 8 == 0 ? 250 : 1; }),
       tabulate(BF16, {8, 8}, [](int64_t) { return 1; }),
       tabulate(BF16, {8}, [](int64_t) { return 2; })},
      options);
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("matmul"));
  EXPECT_THAT(elementsOf(trial.outputs()[0]), testing::Each(260.5));
}

TEST_P(GeneratedMatmul, UpdatesAnInputInPlaceUnlessItIsAnOperand) {
  const auto launches = [&](const char* product) {
    const Trial trial = agreed(
        fmt::format(
            "fusion f(total: f16[136, 136], a: f16[136, 136]) {{ return total + {} into total }}",
            product),
        {wholeNumbers(F16, {136, 136}), wholeNumbers(F16, {136, 136})}, options);
    return trial.plan().actions.size();
  };
  EXPECT_EQ(launches("a @ a"), 1);
  EXPECT_EQ(launches("a @ total"), 2);
}

TEST_P(GeneratedMatmul, ReadsNoNanFromBeyondTheEdgesOfItsOperands) {
  const auto framed = [](int64_t rows, int64_t columns) {
    const Tensor whole = tabulate(BF16, {40, 40}, [&](int64_t place) {
      return place / 40 < rows && place % 40 < columns ? 1.0 : NAN;
    });
    return viewOf(whole, {rows, columns}, {40, 1});
  };
  const Trial trial = agreed("fusion f(a: bf16[5, 13], b: bf16[13, 11]) { return sum(f32(a @ b)) }",
                             {framed(5, 13), framed(13, 11)}, options);
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(5 * 13 * 11));
}

TEST_P(GeneratedMatmul, GivesARowTheSameBitsAtAnyBatchSize) {
  options = closely();
  options.products = GetParam();
  options.batch_invariant = true;
  const Tensor x = noise(BF16, {140, 203});
  const Tensor w = noise(BF16, {203, 70});
  const auto first_row = [&](int64_t rows) {
    const Trial trial = agreed("fusion f(x: bf16[n, 203], w: bf16[203, 70]) { return x @ w }",
                               {viewOf(x, {rows, 203}, {203, 1}), w}, options);
    EXPECT_THAT(schedulersOf(trial.plan()), Contains("matmul"));
    std::vector<double> elements = elementsOf(trial.outputs()[0]);
    elements.resize(70);
    return elements;
  };
  EXPECT_EQ(first_row(1), first_row(140));
  EXPECT_EQ(first_row(1), first_row(7));
}

TEST_P(GeneratedMatmul, SplitsALongSumInTheSameWayForAnyBatch) {
  options.batch_invariant = true;
  const auto parts = [&](int64_t rows, int64_t depth, int64_t columns) {
    const Trial trial =
        agreed("fusion f(x: f16[m, k], w: f16[k, n], b: f16[n]) { return matmul(x, w, b) }",
               {wholeNumbers(F16, {rows, depth}), wholeNumbers(F16, {depth, columns}),
                wholeNumbers(F16, {columns})},
               options);
    const auto& steps = trial.plan().steps;
    const auto is_matmul = [](const Step& step) { return step.runtime.matmul.has_value(); };
    return llvm::find_if(steps, is_matmul)->runtime.matmul.value().batches;
  };
  EXPECT_EQ(parts(1, 16384, 8), 2);
  EXPECT_EQ(parts(9, 16384, 8), 2);
  EXPECT_EQ(parts(1, 16384, 72), 2);
  EXPECT_EQ(parts(9, 16392, 8), 1);
}

TEST_P(GeneratedMatmul, KeepsTheReductionsOfSuccessiveTilesApart) {
  agreed(
      "fusion f(x: f16[3, 128, 24], w: f16[3, 24, 256], r: f32[3, 128, 256], s: f32[3, 128, 256],"
      "         t: f32[3, 128, 256], u: f32[3, 128, 256]) {\n"
      "return x @ w + sum(r * s + t * u, axes=[1], keepdim=true) }",
      {wholeNumbers(F16, {3, 128, 24}), wholeNumbers(F16, {3, 24, 256}),
       wholeNumbers(F32, {3, 128, 256}), wholeNumbers(F32, {3, 128, 256}),
       wholeNumbers(F32, {3, 128, 256}), wholeNumbers(F32, {3, 128, 256})},
      options);
}

TEST_P(GeneratedMatmul, TakesProductsWithResultsOfDifferentDTypes) {
  agreed(
      "fusion f(x: f16[70, 24], w: f16[24, 40], v: f16[24, 40]) {\n"
      "return f32(x @ w) + matmul(x, v, widen=true) }",
      {wholeNumbers(F16, {70, 24}), wholeNumbers(F16, {24, 40}), wholeNumbers(F16, {24, 40})},
      options);
}

TEST_P(GeneratedMatmul, SumsBytesExactlyOnTensorCores) {
  const auto bytes = [](DType dtype, const Lengths& shape) {
    const int lowest = dtype == I8 ? -128 : 0;
    return tabulate(dtype, shape,
                    [&](int64_t i) { return lowest + static_cast<int>(i * i % 256); });
  };
  for (const DType left : {I8, U8}) {
    const Trial trial =
        agreed(fmt::format(
                   "fusion f(a: {}[70, 300], b: i8[300, 24]) {{ return matmul(a, b, widen=true) }}",
                   dtypeName(left)),
               {bytes(left, {70, 300}), bytes(I8, {300, 24})}, options);
    EXPECT_EQ(trial.outputs()[0].dtype(), I32);
    EXPECT_THAT(schedulersOf(trial.plan()), Contains("matmul"));
  }
}

TEST(Float8Matmul, RoundsItsSumsUnlessItWidens) {
  const Trial trial = agreed(
      "fusion f(a: f8e4m3[70, 32], b: f8e4m3[32, 24], c: f8e4m3[24]) { return matmul(a, b, c) }",
      {wholeNumbers(F8E4M3, {70, 32}), wholeNumbers(F8E4M3, {32, 24}), wholeNumbers(F8E4M3, {24})});
  EXPECT_EQ(trial.outputs()[0].dtype(), F8E4M3);
  EXPECT_EQ(llvm::is_contained(schedulersOf(trial.plan()), "matmul"), !testsOnCpu());
}

TEST(Float8Matmul, GivesF32ForItsScalesToFollow) {
  const auto product = [&](int depth) {
    return agreed(fmt::format("fusion f(a: f8e4m3[70, {0}], b: f8e5m2[{0}, 24], s: f32[70, 1]) {{\n"
                              "y = matmul(a, b, widen=true)\n return y, bf16(y * s) }}",
                              depth),
                  {wholeNumbers(F8E4M3, {70, depth}), wholeNumbers(F8E5M2, {depth, 24}),
                   noise(F32, {70, 1})});
  };
  const Trial even = product(300);
  EXPECT_EQ(even.outputs()[0].dtype(), F32);
  EXPECT_EQ(llvm::is_contained(schedulersOf(even.plan()), "matmul"), !testsOnCpu());
  EXPECT_THAT(schedulersOf(product(33).plan()), testing::Not(Contains("matmul")));
}

/// Checks a gate of the halves of a block-scaled product, and returns its kernels' schedulers.
std::vector<std::string> schedulersOfScaledGate(int depth, int half, const TrialOptions& options) {
  const int blocks = (depth + 127) / 128;
  const Trial trial = agreed(
      fmt::format(
          "fusion f(a: f8e4m3[m, {0}], b: f8e5m2[{0}, {1}], s: f32[{2}, m], t: f32[{2}, 3]) {{\n"
          "y = block_scaled_matmul(a, b, transpose(s, 0, 1), t)\n"
          "return relu(y[:, :{3}]) - y[:, {3}:] + 0.0 }}",
          depth, 2 * half, blocks, half),
      {wholeNumbers(F8E4M3, {150, depth}), wholeNumbers(F8E5M2, {depth, 2 * half}),
       wholeNumbers(F32, {blocks, 150}), wholeNumbers(F32, {blocks, 3})},
      options);
  return schedulersOf(trial.plan());
}

TEST_P(GeneratedMatmul, ScalesEachBlockOfItsSums) {
  EXPECT_EQ(schedulersOfScaledGate(300, 192, options).back(), "matmul");
  // The second half would start in the middle of a chunk, so the gate is a kernel of its own.
  EXPECT_EQ(schedulersOfScaledGate(300, 160, options).back(), "pointwise");
}

TEST(Float8Matmul, ScalesItsOperandsWhereNoMainLoopApplies) {
  EXPECT_THAT(schedulersOfScaledGate(129, 192, {}), testing::Not(Contains("matmul")));
}

TEST(Float8Matmul, SaysWhatIsWrongWithItsBlockScales) {
  const auto error = [](const char* a, const char* scales) {
    try {
      parseFusion(
          fmt::format("fusion f(a: {}, b: f8e4m3[300, 200], s: {}, t: f32[3, 2]) {{\n"
                      "return block_scaled_matmul(a, b, s, t) }}",
                      a, scales));
    } catch (const UserError& refusal) {
      return std::string(refusal.what());
    }
    return std::string();
  };
  EXPECT_EQ(error("f8e4m3[8, 300]", "f32[8, 3]"), "");
  EXPECT_THAT(error("bf16[8, 300]", "f32[8, 3]"), testing::HasSubstr("but 'a' is bf16[8, 300]"));
  for (const char* scales : {"f32[8, 2]", "f32[8]", "bf16[8, 3]"})
    EXPECT_THAT(error("f8e4m3[8, 300]", scales),
                testing::HasSubstr("the scales of 'a' must be f32[8, 3]"));
}

// It takes 4.3 GB, and the reference evaluator would need hours.
TEST(HugeMatmul, ReadsAnOperandOfMoreThanTwoToThe31Elements) {
  if (!testsOnGpu()) GTEST_SKIP() << "needs a GPU";
  const Fusion fusion = parseFusion(
      "fusion f() {\n"
      "rows = unsqueeze(iota(2100000), 1)\n k = iota(1024)\n"
      "x = bf16((rows + k) % 1024 == 0) * bf16(rows % 7 + 1)\n"
      "w = bf16((unsqueeze(k, 1) + iota(64)) % 5)\n"
      "wanted = ((-rows % 1024 + iota(64)) % 5) * (rows % 7 + 1)\n"
      "return sum(x @ w + 1 != bf16(wanted + 1)) }");
  for (const bool batch_invariant : {false, true}) {
    const Report report =
        explainRun(fusion, {}, {.place = Place::cuda(), .batch_invariant = batch_invariant});
    EXPECT_THAT(report.kernels, Contains(testing::Field(&KernelReport::scheduler, "matmul")));
    const auto outputs =
        Executable(fusion).run({}, {.place = Place::cuda(), .batch_invariant = batch_invariant});
    EXPECT_THAT(elementsOf(outputs[0]), ElementsAre(0));
  }
}

INSTANTIATE_TEST_SUITE_P(MainLoops, GeneratedMatmul,
                         testing::Values(Products::MmaSync, Products::Wgmma));

}  // namespace
}  // namespace fusewright
