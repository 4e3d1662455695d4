#include "harness/fixtures.h"

namespace fusewright {
namespace {

using testing::ElementsAre;

int64_t bytesMoved(const Plan& plan) {
  int64_t bytes = 0;
  for (const Step& step : plan.steps) bytes += step.runtime.bytes;
  return bytes;
}

std::vector<RefusalKind> reasonsForCuts(const Plan& plan) {
  std::vector<RefusalKind> kinds;
  for (const Cut& cut : plan.segmentation.cuts) kinds.push_back(cut.refusal.kind);
  return kinds;
}

TEST(Segmenter, MergesSiblingsThatReadOneInput) {
  const Plan plan =
      planOf("fusion f(x: f32[4096, 512]) { return sum(x, axes=[1]), amax(x, axes=[1]), exp(x) }");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("reduction"));
  EXPECT_EQ(bytesMoved(plan), (2 * 4096 * 512 + 2 * 4096) * 4);
}

TEST(Segmenter, FusesWrittenOutNormsAndReshapedOnes) {
  EXPECT_THAT(schedulersOf(planOf(R"(fusion f(x: f32[4096, 512]) {
    e = exp(x - amax(x, axes=[1], keepdim=true))
    return e / sum(e, axes=[1], keepdim=true)
  })")),
              ElementsAre("normalization"));
  EXPECT_THAT(schedulersOf(planOf("fusion f(x: f16[32, 64, 16, 16], w: f16[64]) { return "
                                  "silu(group_norm(x, 8, weight=w)) }")),
              ElementsAre("normalization"));
}

TEST(Segmenter, CutsBetweenRowsAndColumnsThatAreBothWaitedFor) {
  const Plan plan =
      planOf("fusion f(x: f32[4096, 4096]) { return softmax(softmax(x, axis=1), axis=0) }");
  EXPECT_EQ(plan.segmentation.segments.size(), 2);
  EXPECT_THAT(reasonsForCuts(plan), testing::Not(testing::IsEmpty()));
}

TEST(Segmenter, NestedAndTrailingReductionsReadTheirOperandOnce) {
  for (const char* body :
       {"return sum(softmax(x, axis=1), axes=[0])", "return sum(x, axes=[0]), sum(x, axes=[1])",
        "return mean(logsumexp(x, axes=[1]))", "return amax(x + permute(x, [1, 0])), amin(x)",
        "g = reshape(rms_norm(x), [8192, 64, 128])\n return amax(g / amax(g, [2], true), [2])"}) {
    const Plan plan = planOf(fmt::format("fusion f(x: f32[8192, 8192]) {{ {} }}", body));
    EXPECT_EQ(plan.segmentation.segments.size(), 1) << body;
    EXPECT_LT(bytesMoved(plan), 8192 * 8192 * 4.4) << body;
  }
}

TEST(Segmenter, RecomputesACheapProducerInsteadOfStoringIt) {
  const Plan plan = planOf(R"(fusion f(a: f32[4096, 1], b: f32[512]) {
    big = a * b
    return sum(big, axes=[0]), amax(big, axes=[1])
  })");
  EXPECT_LT(bytesMoved(plan), 4096 * 512);
}

TEST(Segmenter, StoresAnExpensiveValueRatherThanRepeatIt) {
  const Plan plan =
      planOf("fusion f(w: f32[8192], x: bf16[16384, 8192]) { return x * bf16(lgamma(pow(w, w))) }");
  EXPECT_THAT(reasonsForCuts(plan), ElementsAre(RefusalKind::Slower));
}

TEST(Segmenter, CutsWhereTheTensorIsNarrowest) {
  const Plan plan = planOf(R"(fusion f(x: f32[4096, 512]) {
    wide = f64(bf16(exp(x)))
    return amax(cumsum(wide, axis=0), axes=[0]), amax(cumsum(wide, axis=1), axes=[1])
  })");
  // One read of x, and one write and one read of the bf16 value.
  EXPECT_NEAR(bytesMoved(plan), 4096 * 512 * 8, 4096 * 512);
}

TEST(Segmenter, IntermediatesKeepTheLayoutOfTheInputs) {
  const Plan plan = planOf(R"(fusion f(nhwc: f16[256, 32, 32, 64]) {
    y = unflatten(lgamma(permute(nhwc, [0, 3, 1, 2])), 1, [4, 16])
    return permute(flatten(y[:, :, :, 1:] + y[:, :, :, :-1], 1, 2), [0, 2, 3, 1])
  })");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("pointwise", "pointwise"));
}

TEST(Segmenter, AFewOpsOnAReductionsResultJoinItAtAnySize) {
  const Plan plan =
      planOf("fusion f(a: f32[1 << 20, 1], b: f32[1 << 20]) { return bf16(log(sum(a * b))) }");
  EXPECT_EQ(plan.segmentation.segments.size(), 1);
}

TEST(Segmenter, WalksNodesNotPaths) {
  std::string text = "fusion f(a: f32[16, 24], b: f32[16, 24]) {\n";
  for (int layer = 0; layer < 36; ++layer) {
    text += "a, b = abs(a + b), (a - b) * 0.5\n";
    if (layer % 12 == 11)
      text += fmt::format("a = a - amax(a, axes=[{}], keepdim=true)\n", layer / 12 % 2);
  }
  const Trial trial = agreed(text + "return a, b }",
                             {noise(DType::F32, {16, 24}), wholeNumbers(DType::F32, {16, 24})});
  EXPECT_LE(trial.plan().steps.size(), 4);
}

TEST(Segmenter, BoundsStencilsWhoseOperationsWouldMultiply) {
  std::string text = "fusion f(x: i32[40, 40]) {\n";
  for (int layer = 0; layer < 14; ++layer)
    text += "x = x[1:, :-1] + x[:-1, 1:] - pad(x[2:, 1:], [0, 0, 1, 0])\n";
  const Trial trial = agreed(text + "return x }", {wholeNumbers(DType::I32, {40, 40})});
  EXPECT_GT(trial.plan().steps.size(), 1);
}

TEST(Segmenter, SplitsHundredsOfInputsBeforeParametersRunOut) {
  std::string inputs;
  std::string names;
  std::string total = "x0";
  std::vector<Argument> arguments;
  for (int i = 0; i < 300; ++i) {
    inputs += fmt::format("x{}: i32[5], ", i);
    names += fmt::format("x{}, ", i);
    total += fmt::format(" + x{}", i);
    arguments.emplace_back(
        tabulate(DType::I32, {5}, [&](int64_t k) { return static_cast<double>(k * 1000 + i); }));
  }
  const Trial trial = agreed(
      fmt::format("fusion f({}) {{ return {}, cat([{}]) }}", inputs, total, names), arguments);
  for (const Step& step : trial.plan().steps) EXPECT_LE(step.kernel.parameters.size(), 64);
}

TEST(Segmenter, TakesAChainTooDeepForRecursion) {
  std::string text = "fusion f(x: f32[64, 64]) {\n";
  for (int i = 0; i < 3000; ++i)
    text += i < 1500 ? "x = flip(permute(x, [1, 0]), [0])\n" : "x = x + 1\n";
  const Plan plan = planOf(text + "return x }");
  EXPECT_THAT(plan.steps.size(), testing::AllOf(testing::Gt(1), testing::Lt(40)));
}

}  // namespace
}  // namespace fusewright
