#include <fmt/format.h>

#include <cmath>

#include "execute/as_written.h"
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using testing::Not;

constexpr double infinity = HUGE_VAL;

/// `body` has the queries q, the keys k and the values v, and gives y.
Plan planOnCpu(const std::string& body) {
  const DeviceInfo cpu = typicalCpu("cpu", 32);
  return planOf(
      parseFusion("fusion f(q: bf16[2, 900, 64], k: bf16[2, 1000, 64], v: bf16[2, 1000, 32]) {\n" +
                  body + "\nreturn y }"),
      {}, cpu);
}

bool skipsTiles(const Plan& plan) {
  return llvm::StringRef(plan.steps.back().kernel.comment).contains("skipped");
}

/// One query for each row of the mask, and two keys that it likes equally, with the values 1 and 3.
std::vector<double> meanOfVisible(const std::string& y, DType dtype,
                                  const std::vector<double>& mask) {
  const int64_t rows = std::ssize(mask) / 2;
  const Trial trial = agreed(
      fmt::format(
          "fusion f(q: {0}[n, 1], k: {0}[2, 1], v: {0}[2, 1], mask: {0}[n, 2]) {{ return {1} }}",
          dtypeName(dtype), y),
      {tabulate(dtype, {rows, 1}, [](int64_t) { return 0; }), noise(dtype, {2, 1}),
       viewOf(tensorOf(dtype, {1, 3}), {2, 1}, {1, 1}),
       viewOf(tensorOf(dtype, mask), {rows, 2}, {2, 1})},
      closely());
  return elementsOf(trial.outputs()[0]);
}

TEST(Attention, GivesZeroForARowThatSeesNothingOnlyAsTheComposite) {
  const std::string written = "matmul(softmax(matmul(q, transpose(k, 0, 1)) + mask, -1), v)";
  const std::vector<double> mask{0, 0, -infinity, 0, -infinity, -infinity, NAN, 0, infinity, 0};
  for (const DType dtype : {F32, BF16}) {
    EXPECT_THAT(meanOfVisible("attention(q, k, v, mask)", dtype, mask),
                ElementsAre(2, 3, 0, IsNan(), IsNan()));
    EXPECT_THAT(meanOfVisible(written, dtype, mask), ElementsAre(2, 3, IsNan(), IsNan(), IsNan()));
  }
}

/// As `closely`, once for each skeleton that the test device has.
std::vector<TrialOptions> forEachSkeleton() {
  std::vector<TrialOptions> all(testsOnCpu() ? 1 : 2, closely());
  all.front().products = Products::Wgmma;
  all.back().products = Products::MmaSync;
  return all;
}

/// `logits` has the scores s, and a mask m for each row. The scores of the two keys are 0 and 2,
/// and their values 1 and 3. A row with equal weights thus gives 2.
std::string withMaskedRows(DType dtype, const std::string& logits) {
  return fmt::format(
      "fusion f(q: {0}[2, 64], k: {0}[2, 64], v: {0}[2, 1], m: {0}[2, 1]) {{\n"
      "s = matmul(q, transpose(k, 0, 1))\n return matmul({0}(softmax({1}, -1)), v) }}",
      dtypeName(dtype), logits);
}

std::vector<Argument> maskedRows(DType dtype, double mask) {
  return {tabulate(dtype, {2, 64}, [](int64_t) { return 1; }),
          tabulate(dtype, {2, 64}, [](int64_t place) { return place == 64 ? 2 : 0; }),
          viewOf(tensorOf(dtype, {1, 3}), {2, 1}, {1, 1}),
          viewOf(tensorOf(dtype, {mask, 0}), {2, 1}, {1, 1})};
}

TEST(Attention, LetsAFiniteMaskSwampTheScoresAsItDoesUnfused) {
  const std::vector<std::tuple<DType, const char*, double>> cases{
      {BF16, "s + m", -10000},
      {F16, "(s + m) * 0.5", -65504},
      {BF16, "bf16(f32(s) - f32(m))", 1e4}};
  std::vector<Trial> trials;
  for (const TrialOptions& options : forEachSkeleton()) {
    for (const auto& [dtype, logits, mask] : cases)
      trials.emplace_back(parseFusion(withMaskedRows(dtype, logits)).graph(),
                          maskedRows(dtype, mask), options);
  }
  for (Trial& trial : trials) {
    EXPECT_EQ(trial.run(), std::nullopt);
    EXPECT_EQ(schedulersOf(trial.plan()).back(), "attention");
    EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(2, testing::Gt(2.4)));
  }
}

TEST(Attention, RoundsItsScoresOnlyWhereThatCanMatter) {
  const auto rounds = [](const std::string& logits) {
    const Program program(parseFusion(withMaskedRows(BF16, logits)).graph());
    const auto is_scores = [](const Node& node) { return node.kind == NodeKind::Contract; };
    const auto scores = llvm::find_if(program.graph.nodes, is_scores) - program.graph.nodes.begin();
    EXPECT_LT(scores, program.graph.size()) << logits;
    return llvm::any_of(program.graph.nodes, [&](const Node& node) {
      return node.dtype == BF16 && llvm::is_contained(node.operands, scores);
    });
  };
  for (const char* logits :
       {"s / 11", "30 * tanh(s / 30)", "where(m < 0, -inf, s) * 0.1", "where(m < 0, -1e4, s * 0.1)",
        "s + bf16(where(m < 0, -inf, 0.0))", "s + log(bf16(m == 0))", "f32(s) - iota(2) * 0.1"})
    EXPECT_FALSE(rounds(logits)) << logits;
  for (const char* logits :
       {"s + m", "s - 10000", "f32(s) + f32(m)", "f32(s) + (m < 0) * -1e9", "s + bf16(iota(2))",
        "where(m < 0, -1e4, s) * 0.1", "exp(s)", "where(s > 1, s, -inf)"})
    EXPECT_TRUE(rounds(logits)) << logits;
}

TEST(Attention, IsCheckedAgainstTheGraphAsWritten) {
  const Fusion fusion = parseFusion(withMaskedRows(BF16, "s + m"));
  // What a rewrite makes of it that leaves out the roundings.
  const Program unrounded(parseFusion(withMaskedRows(BF16, "f32(s) + f32(m)")).graph(),
                          {.is_cpu = true});
  const auto differences = [&](double mask) {
    return valuesThatRewritesChange(fusion.graph(), unrounded.graph, {maskedRows(BF16, mask)});
  };
  EXPECT_THAT(differences(-1), testing::IsEmpty());
  EXPECT_THAT(differences(-10000), ElementsAre(testing::HasSubstr("but expected 2")));

  // Check mode must notice too, though each kernel agrees with its own segment.
  const Graph& graph = *unrounded.written;
  std::vector<Argument> arguments = maskedRows(BF16, -10000);
  for (Argument& argument : arguments) argument = upload(std::get<Tensor>(argument), testDevice());
  const Program program = programFor(graph, testDevice().info(), arguments, {});
  const Binding binding = bindArguments(program.graph, arguments, {});
  Plan plan = makePlan(program, binding, factsOf(program.graph, arguments, testDevice().place()),
                       testDevice().info());
  plan.written = std::make_shared<Graph>(fusion.graph());
  const BoundCall loaded(program, std::move(plan), binding, testDevice());
  EXPECT_THAT([&] { loaded.run(arguments, {.check = true}, nullptr); },
              throwsWith<InternalError>("rewrites of 'f' change"));
}

TEST(Attention, SkipsNoKeyWhoseAddedMaskMeetsAnInfinity) {
  // Both masks hide the last 200 of 328 keys. A GPU judges the first by spans, and the second key
  // by key.
  for (const char* mask : {"where(iota(328) < 128, 0.0, -inf)", "m"}) {
    const Fusion fusion = parseFusion(fmt::format(
        "fusion f(q: f16[17, 64], k: f16[328, 64], v: f16[328, 8], m: f32[328], b: f32[328]) {{\n"
        "s = f32(matmul(q, transpose(k, 0, 1))) * 0.01 + {} + b * 2\n"
        "return matmul(f16(softmax(s, -1)), v), logsumexp(s, [-1]) }}",
        mask));
    for (const TrialOptions& options : forEachSkeleton()) {
      const auto lse_with = [&](double last_key, double last_bias) {
        Trial trial(
            fusion.graph(),
            {wholeNumbers(F16, {17, 64}),
             tabulate(F16, {328, 64}, [&](int64_t at) { return at < 327 * 64 ? 1 : last_key; }),
             noise(F16, {328, 8}),
             tabulate(F32, {328}, [](int64_t key) { return key < 128 ? 0 : -infinity; }),
             tabulate(F32, {328}, [&](int64_t key) { return key < 327 ? 0 : last_bias; })},
            options);
        EXPECT_EQ(trial.run(), std::nullopt);
        EXPECT_THAT(schedulersOf(trial.plan()), Contains("attention"));
        return elementsOf(trial.outputs()[1]);
      };
      EXPECT_THAT(lse_with(1, 0), Each(Not(IsNan())));
      EXPECT_THAT(lse_with(infinity, 0), Each(IsNan()));
      EXPECT_THAT(lse_with(1, infinity), Each(IsNan()));
    }
  }
}

/// `mask` has the positions i and j, their documents, and a bool for each block of 128 by 128.
std::string withLabels(const std::string& mask) {
  return "fusion f(q: f16[640, 64], document: i32[640], blocks: bool[5, 5]) {\n"
         "i = unsqueeze(iota(640), 1)\n j = iota(640)\n own = unsqueeze(document, 1)\n"
         "repeated = reshape(broadcast(reshape(blocks, [5, 1, 5, 1]), [5, 128, 5, 128]), "
         "[640, 640])\n"
         "return attention(q, q, q[:, :8], " +
         mask + ") }";
}

TEST(Attention, JudgesAWholeTileByItsLabelsOrByATableOfBlocks) {
  const auto tests_of = [](const std::string& mask) {
    const Plan plan = planOf(withLabels(mask));
    const auto step =
        llvm::find_if(plan.steps, [](const Step& own) { return own.runtime.tiles.has_value(); });
    const TileMask& tests = step->kernel.tile_program->mask.value();
    return std::vector{tests.hides_all.has_value(), tests.sorted.is_in_order.has_value(),
                       tests.sorted.hides_all.has_value(), tests.sorted.shows_all.has_value()};
  };
  EXPECT_THAT(tests_of("repeated"), ElementsAre(true, false, false, true));
  EXPECT_THAT(tests_of("own == document"), ElementsAre(false, true, true, true));
  EXPECT_THAT(tests_of("(j <= i) & (document > 0)"), ElementsAre(true, true, true, true));
  EXPECT_THAT(tests_of("own + document == 3"), ElementsAre(false, true, true, true));
  EXPECT_THAT(tests_of("j <= i"), ElementsAre(true, false, false, false));
  // This mask is the same for all rows.
  EXPECT_THAT(tests_of("(i >= 0) & (document > 0)"), ElementsAre(false, false, false, false));
}

TEST(Attention, SkipsNoKeyWhoseLabelIsOutOfOrder) {
  // Keys 200 and 500 belong to the first and the last document, but lie inside tiles of others.
  const auto document_of = [](int64_t key) -> int64_t {
    if (key == 200 || key == 500) return key == 200 ? 4 : 0;
    return key / 128;
  };
  for (const char* mask :
       {"own == document", "own > document", "(own != document) & repeated", "own + document == 4",
        "(j <= i) & (document != 4)",
        "gather(index_select(blocks, 0, own[:, 0]), 1, broadcast(document, [640, 640]))"}) {
    for (const TrialOptions& options : forEachSkeleton()) {
      const Trial trial =
          agreed(withLabels(mask),
                 {noise(F16, {640, 64}), tabulate(I32, {640}, document_of),
                  tabulate(Bool, {5, 5}, [](int64_t block) { return block % 3 != 0; })},
                 options);
      EXPECT_THAT(schedulersOf(trial.plan()), Contains("attention")) << mask;
    }
  }
}

TEST(Attention, TakesAScaleOfAnySignAndSize) {
  for (const double scale : {0.05, -0.05, 0.0, 40.0}) {
    agreed(
        "fusion f(q: bf16[3, 64], k: bf16[300, 64], s: f64) {\n"
        "y, lse = attention_with_lse(q, k, k, scale=s)\n return y, lse }",
        {wholeNumbers(BF16, {3, 64}), noise(BF16, {300, 64}), Scalar(scale)}, closely());
  }
}

/// `logits` has the scores s, a weight w for each, a weight r for each row, and a number c.
std::string withLogits(const std::string& logits) {
  return "fusion f(q: f16[3, 64], k: f16[256, 64], w: f32[3, 256], r: f32[3, 1], c: f64) {\n"
         "s = f32(matmul(q, transpose(k, 0, 1)))\n return matmul(f16(softmax(" +
         logits + ", -1)), k) }";
}

TEST(Attention, KeepsBothFactorsOfAProductInItsLogits) {
  for (const char* logits : {"(s + 1) * w", "r * sigmoid(s)", "tanh(s) * c", "(s * w + r) * c"}) {
    const Trial trial = agreed(withLogits(logits),
                               {wholeNumbers(F16, {3, 64}), wholeNumbers(F16, {256, 64}),
                                noise(F32, {3, 256}), noise(F32, {3, 1}), Scalar(0.25)},
                               closely());
    EXPECT_EQ(schedulersOf(trial.plan())[0], "attention") << logits;
  }
}

TEST(Attention, LeavesALastFactorToTheExponentialOnlyIfAllScoresShareIt) {
  const auto leaves = [](const std::string& logits) {
    const Plan plan = planOf(parseFusion(withLogits(logits)), {}, DeviceInfo());
    const TileProduct& second = plan.steps[0].kernel.tile_program->products[1];
    return std::get<ComputedOperand>(second.left).factor.has_value();
  };
  EXPECT_TRUE(leaves("s * 0.125"));
  EXPECT_TRUE(leaves("30 * tanh(s)"));
  EXPECT_TRUE(leaves("(s + w) * 0.125"));
  EXPECT_FALSE(leaves("(s + 1) * w"));
  EXPECT_FALSE(leaves("s * r"));
}

TEST(Attention, HasTheLogSumExpOfItsLogits) {
  const Trial trial = agreed(
      "fusion f(q: f32[3, 1]) {\n y, lse = attention_with_lse(q, q, q, causal=true)\n return "
      "exp(lse) }",
      {tabulate(F32, {3, 1}, [](int64_t) { return 0; })}, closely());
  EXPECT_THAT(elementsOf(trial.outputs()[0]),
              testing::Pointwise(testing::DoubleNear(1e-5), {1, 2, 3}));
}

TEST(Attention, IsOneKernelWithItsScoreFunctionItsLoadsAndItsEpilogue) {
  const Plan plan = planOnCpu(R"(
    i = unsqueeze(iota(900), 1)
    j = iota(1000)
    s = 30 * tanh(f32(matmul(q * 0.5, transpose(k, 1, 2))) / 30) + (j - i) * 0.01
    p = softmax(where((j <= i) & (i - j < 100), s, -inf), -1)
    y = sigmoid(matmul(bf16(p), v)))");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("attention"));
  EXPECT_EQ(plan.actions.size(), 1);
  EXPECT_THAT(plan.steps[0].kernel.comment, testing::HasSubstr("skipped where they are masked"));
}

TEST(Attention, SkipsTilesForAnAddedMaskButTestsNoFiniteBias) {
  const auto skips = [](const std::string& added) {
    const Plan plan = planOnCpu(
        "d = iota(1000) - unsqueeze(iota(900), 1)\n y = attention(q, k, v, " + added + ")");
    return skipsTiles(plan);
  };
  EXPECT_TRUE(skips("log(f32(d <= 0))"));
  EXPECT_TRUE(skips("f32(d) - where(d > 0, inf, 0.0)"));
  EXPECT_FALSE(skips("f32(d) * 0.1"));
}

TEST(Attention, SkipsTilesIfAPositiveFactorFollowsTheMaskOnEitherSide) {
  const auto skips = [](const std::string& logits) {
    const Plan plan = planOnCpu(
        "s = where(iota(1000) < 9, matmul(q, transpose(k, 1, 2)), -inf)\n y = matmul(softmax(" +
        logits + ", -1), v)");
    return skipsTiles(plan);
  };
  for (const char* logits : {"s * 0.125", "0.125 * s", "s / 8"}) EXPECT_TRUE(skips(logits));
  for (const char* logits : {"-0.125 * s", "0 * s", "8 / s"}) EXPECT_FALSE(skips(logits));
}

TEST(Attention, IsFoundThroughViewsThatKeepTheOrderOfItsScores) {
  const auto schedulers = [](const std::string& view) {
    return schedulersOf(
        planOnCpu("s = matmul(k, transpose(k, 1, 2))\n y = matmul(softmax(" + view + ", -1), v)"));
  };
  EXPECT_THAT(schedulers("squeeze(transpose(unsqueeze(s, 2), 2, 3), 3)"), ElementsAre("attention"));
  EXPECT_THAT(schedulers("permute(permute(s, [1, 2, 0]), [2, 0, 1])"), ElementsAre("attention"));
  EXPECT_THAT(schedulers("transpose(s, 1, 2)"), Not(Contains("attention")));
}

TEST(Attention, IsNotFusedIfItsWeightsHaveAnotherUserOrAnotherAxis) {
  for (const char* y : {"matmul(p, v) + sum(p * p, [-1], true)", "matmul(softmax(s, 1), v)"}) {
    const Plan plan =
        planOnCpu(std::string("s = matmul(q, transpose(k, 1, 2))\n p = softmax(s, -1)\n y = ") + y);
    EXPECT_THAT(schedulersOf(plan), Not(Contains("attention"))) << y;
  }
}

TEST(Attention, IsFusedIn16BitsForAnyAlignmentAndOverSeveralTiles) {
  for (const auto& [dtype, size, offset] : {std::tuple(BF16, 64, 0), {F16, 40, 1}, {F16, 256, 0}}) {
    const auto heads = [&](int64_t count, int64_t length) {
      return viewOf(noise(dtype, {count * length * size + offset}), {count, length, size},
                    {length * size, size, 1}, offset);
    };
    const Trial trial = agreed(
        fmt::format(
            "fusion f(q: {0}[2, n, {1}], k: {0}[1, m, {1}]) {{\n"
            "return attention(q, k, k, iota(m) <= unsqueeze(iota(n), 1) + 60, scale=0.02) }}",
            dtypeName(dtype), size),
        {heads(2, 70), heads(1, 200)}, closely());
    EXPECT_EQ(schedulersOf(trial.plan())[0], "attention");
    EXPECT_EQ(trial.plan().segmentation.segments.size(), 1);
  }
}

TEST(Attention, SharesItsKeysAmongBlocksOnlyIfItsQueriesLeaveTheChipIdle) {
  const DeviceInfo h100;
  const auto plan_for = [&](int batch, int keys) {
    return planOf(parseFusion(fmt::format("fusion f(q: bf16[{0}, 32, 1, 128], k: bf16[{0}, 8, {1}, "
                                          "128]) {{ return attention(q, k, k) }}",
                                          batch, keys)),
                  {}, h100);
  };
  const Plan few = plan_for(1, 100000);
  ASSERT_THAT(schedulersOf(few), ElementsAre("attention", "reduction"));
  // 16 for each head of keys, which leaves 4 of its 132 SMs idle.
  EXPECT_EQ(few.steps[0].kernel.blocks.value, 128);
  EXPECT_THAT(schedulersOf(plan_for(64, 100000)), ElementsAre("attention"));
  EXPECT_THAT(schedulersOf(plan_for(1, 100)), ElementsAre("attention"));
}

TEST(Attention, MergesStretchesOfKeysOfWhichARowSeesAllOrSomeOrNone) {
  const std::vector<double> first_visible{0, 300, 899, 900};
  const Trial trial = agreed(
      "fusion f(q: f16[4, 32], k: f16[m, 32], v: f16[m, 24], first: i64[4, 1]) {\n"
      "y, lse = attention_with_lse(q, k, v, iota(m) >= first)\n return tanh(y), lse }",
      {noise(F16, {4, 32}), noise(F16, {900, 32}), noise(F16, {900, 24}),
       viewOf(tensorOf(I64, first_visible), {4, 1}, {1, 1})},
      closely());
  EXPECT_EQ(elementsOf(trial.outputs()[0]).back(), 0);
  EXPECT_EQ(elementsOf(trial.outputs()[1]).back(), -infinity);
  EXPECT_EQ(trial.plan().steps.size(), testsOnCpu() ? 1 : 2);
}

TEST(Attention, StoresItsLogSumExpItselfAndCanBeMergedWithAnotherByIt) {
  const std::string start =
      "fusion f(q: f16[5, 16], k: f16[2, 40, 16]) {\n"
      "a, la = attention_with_lse(q, k[0], k[0])\n";
  const auto trial_of = [&](const std::string& rest) {
    return agreed(start + rest, {noise(F16, {5, 16}), noise(F16, {2, 40, 16})}, closely());
  };
  EXPECT_THAT(schedulersOf(trial_of("return tanh(a), la * 2 }").plan()), ElementsAre("attention"));
  // The second needs a result of the first, whose epilogue needs one of the second.
  const Trial merged = trial_of(R"(b, lb = attention_with_lse(q, k[1], k[1], la[:, None] > -1e9)
    all = logaddexp(la, lb)
    return f16(a * exp(la - all)[:, None] + b * exp(lb - all)[:, None]), all })");
  EXPECT_EQ(llvm::count(schedulersOf(merged.plan()), "attention"), 2);
}

TEST(Attention, IsFusedForEachNamedHeadSizeThatFits) {
  const Fusion fusion =
      parseFusion("fusion f(q: f16[n, d], k: f16[m, d]) { return attention(q, k, k, scale=0.01) }");
  Executor executor(fusion.graph());
  for (const int size : {24, 32, 600, 40}) {
    const std::vector<Argument> arguments{noise(F16, {3, size}), noise(F16, {70, size})};
    Trial trial(fusion.graph(), arguments, closely());
    EXPECT_EQ(trial.run(), std::nullopt);
    EXPECT_EQ(schedulersOf(trial.plan()).at(0) == "attention", size <= 576);
    // One executor must tell the sizes apart too.
    const Tensor y = executor.run(testDevice(),
                                  {upload(std::get<Tensor>(arguments[0]), testDevice()),
                                   upload(std::get<Tensor>(arguments[1]), testDevice())},
                                  {})[0];
    EXPECT_THAT(elementsOf(y),
                testing::Pointwise(testing::DoubleNear(0.01), elementsOf(trial.outputs()[0])));
  }
}

TEST(Attention, TakesNoKeysAndNoQueries) {
  const std::string text = "fusion f(q: f32[n, 4], k: f32[m, 4]) { return attention(q, k, k) }";
  EXPECT_THAT(elementsOf(agreed(text, {noise(F32, {3, 4}), noise(F32, {0, 4})}).outputs()[0]),
              Each(0));
  EXPECT_EQ(agreed(text, {noise(F32, {0, 4}), noise(F32, {3, 4})}).outputs()[0].numel(), 0);
}

TEST(Attention, RefusesOperandsThatDoNotFit) {
  const auto building = [](const std::string& call) {
    return [=] {
      parseFusion(
          "fusion f(a: f32[3, 5, 4], b: f32[2, 5, 4], c: f32[3, 4, 5], h: f16[3, 5, 4]) { return " +
          call + " }");
    };
  };
  EXPECT_THAT(building("attention(a, b, b)"), throwsWith<UserError>("must divide those"));
  EXPECT_THAT(building("attention(a, c, c)"), throwsWith<UserError>("differ in their head size"));
  EXPECT_THAT(building("attention(a, a, c)"), throwsWith<UserError>("differ in their length"));
  EXPECT_THAT(building("attention(a, h, h)"), throwsWith<UserError>("of one dtype and rank"));
}

}  // namespace
}  // namespace fusewright
