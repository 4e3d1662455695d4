// One plan must be right at every size of its class.
#include "execute/executor.h"
#include "explain/report.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using enum DType;

TEST(SizeClasses, TheClassesOfARangeHoldEachOfItsSizes) {
  const Fusion fusion = parseFusion("fusion f(x: bf16[n, d]) { return softmax(x, axis=1) }");
  const SizeClassifier classifier(fusion.graph(), false);
  const std::vector<SizeClass> classes =
      classifier.classesIn({{"n", {0, 300}}, {"d", {3, 300}}}, 1000);
  EXPECT_LT(classes.size(), 60);
  for (int64_t n = 0; n <= 300; n += n < 140 ? 1 : 20) {
    for (int64_t d = 3; d <= 300; ++d) {
      const auto holds = [&](const SizeClass& sizes) {
        return sizes.ranges.at("n").contains(n) && sizes.ranges.at("d").contains(d);
      };
      const auto first = llvm::find_if(classes, holds);
      ASSERT_NE(first, classes.end()) << n << " x " << d;
      ASSERT_EQ(first->ranges.at("d").unit, d % 8 == 0 ? 8 : 1) << n << " x " << d;
      ASSERT_TRUE(holds(classifier.classOf({{"n", n}, {"d", d}}))) << n << " x " << d;
    }
  }
}

/// The classes that a call passes through as the size `m` grows from 1 to `last`.
std::vector<SizeClass> classesAsItGrows(const char* text, Sizes sizes, int64_t last) {
  const Program program(parseFusion(text).graph(), {}, SizeGuards({{"b", 1}, {"m", 1}}));
  std::vector<SizeClass> classes;
  for (sizes["m"] = 1; sizes["m"] <= last; ++sizes["m"]) {
    const SizeClass size_class = program.classifier.classOf(sizes);
    if (!llvm::is_contained(classes, size_class)) classes.push_back(size_class);
  }
  return classes;
}

TEST(SizeClasses, AContractedSizeHasFewClassesThatArePlannedForNearbySizes) {
  for (const char* text :
       {"fusion f(q: bf16[2, 1, 64], k: bf16[2, m, 64]) { return attention(q, k, k) }",
        "fusion f(q: bf16[b, 1, 64], k: bf16[b, m, 64]) { return attention(q, k, k) }",
        "fusion f(x: f32[m, 64]) { return matmul(permute(x, [1, 0]), x) }"}) {
    std::vector<int64_t> typical;
    for (const SizeClass& size_class : classesAsItGrows(text, {{"b", 2}}, 3000))
      typical.push_back(size_class.typical.at("m"));
    EXPECT_THAT(typical, testing::ElementsAre(128, 512, 2048, 8192)) << text;
  }
}

TEST(SizeGuards, AProgramServesTheCallsThatWouldGiveTheSameAnswers) {
  const Fusion fusion =
      parseFusion("fusion f(q: f16[n, d], k: f16[m, d]) { return attention(q, k, k, scale=0.1) }");
  const Program fused(fusion.graph(), {}, SizeGuards({{"n", 3}, {"m", 70}, {"d", 64}}));
  EXPECT_THAT(fused.slow_paths, testing::IsEmpty());
  EXPECT_THAT(fused.guards.specializedSizes(), testing::ElementsAre("d"));
  EXPECT_TRUE(fused.serves({}, {{"n", 0}, {"m", 1}, {"d", 576}}));
  EXPECT_FALSE(fused.serves({}, {{"n", 3}, {"m", 70}, {"d", 577}}));
  EXPECT_FALSE(fused.serves({}, {{"n", 3}, {"m", 0}, {"d", 64}}));
  EXPECT_FALSE(fused.serves({.is_cpu = true}, {{"n", 3}, {"m", 70}, {"d", 64}}));

  const Program unfused(fusion.graph(), {}, SizeGuards({{"n", 3}, {"m", 70}, {"d", 600}}));
  EXPECT_THAT(unfused.slow_paths, testing::ElementsAre(testing::HasSubstr("more than 576")));
  EXPECT_TRUE(unfused.serves({}, {{"n", 3}, {"m", 70}, {"d", 577}}));
  EXPECT_FALSE(unfused.serves({}, {{"n", 3}, {"m", 70}, {"d", 576}}));
}

TEST(SizeClasses, APlanIsRightAtBothEndsOfItsClass) {
  const Fusion fusion = parseFusion(R"(fusion f(x: f32[n, d]) {
    y = x - amax(x, axes=[1], keepdim=true)
    return y, columns = sum(y, axes=[0]), turned = permute(x, [1, 0]) + 1 })");
  Executor executor(fusion.graph());
  for (const int64_t n : {0, 1, 2, 128, 129}) {
    for (const int64_t d : {33, 36, 63, 64}) {
      const Tensor x = wholeNumbers(F32, {n, d});
      const std::vector<Tensor> got = executor.run(testDevice(), {upload(x, testDevice())}, {});
      for (const auto& [ours, theirs] : llvm::zip_equal(got, runReference(fusion.graph(), {x}, {})))
        EXPECT_EQ(elementsOf(ours), elementsOf(theirs)) << n << " x " << d;
    }
  }
}

TEST(SizeClasses, AClassHasAPlanEvenIfItsLargestSizesBreakARequirement) {
  const Fusion fusion =
      parseFusion("fusion f(x: f32[100], a: f32[p], b: f32[q]) { return narrow(x, 0, p, q) + b }");
  const Tensor x = noise(F32, {100});
  const std::vector<Argument> arguments{x, noise(F32, {70}), noise(F32, {20})};
  const Report report = explain(fusion, {arguments}, {.is_cpu = testsOnCpu()});
  EXPECT_THAT(asText(report), testing::HasSubstr("the plan serves p from"));
}

TEST(SizeClasses, ASlackBoundsASumOfSizesAndItsMultiples) {
  const Extent total = Extent::named("past") + Extent::named("length");
  SizeAlgebra algebra({{"past", {513, 2048}}, {"length", {8, 64, 8}}},
                      {{"past", 1984}, {"length", 64}}, {2048 - total});
  EXPECT_EQ(algebra.evaluate(total * 64).highest(), 2048 * 64);
  EXPECT_EQ(algebra.evaluate(total).lowest(), 521);
  EXPECT_EQ(algebra.evaluate(Extent::named("length")).highest(), 64);
}

TEST(SizeClasses, FormulasTooComplexToEmitLeaveTheCallAnExactPlan) {
  const Fusion fusion =
      parseFusion("fusion f(x: f32[n, m, k]) { return reshape(x, [k, m, n])[:, 2:6:2] }");
  const Tensor x = noise(F32, {3, 6, 6});
  EXPECT_EQ(
      elementsOf(Executor(fusion.graph()).run(testDevice(), {upload(x, testDevice())}, {})[0]),
      elementsOf(runReference(fusion.graph(), {x}, {})[0]));
  EXPECT_EQ(explain(fusion, {{x}}, {.is_cpu = testsOnCpu()}).kernels.size(), 1);
}

TEST(SizeClasses, NoCallOfAClassEndsInsideAVectorOfPackedElements) {
  const Fusion fusion = parseFusion("fusion f(x: f32[n, 1000]) { return u4(x) }");
  Executor executor(fusion.graph());
  for (const int64_t n : {1, 3}) {
    const Tensor x = wholeNumbers(F32, {n, 1000});
    EXPECT_EQ(elementsOf(executor.run(testDevice(), {upload(x, testDevice())}, {})[0]),
              elementsOf(x));
  }
}

TEST(SizeClasses, APlanWithNarrowIndicesServesNoCallThatNeedsWideOnes) {
  const Fusion fusion = parseFusion("fusion f(x: u8[n]) { return x + 1 }");
  const Program program(fusion.graph());
  const CallClass calls{{{{"n", {1, max_elements}}}, {{"n", 1 << 20}}}, {{{1 << 20}, {1}, 16}}};
  const LaunchPlan launch_plan =
      launchPlanOf(program.graph, makeClassPlan(program, calls, {}, nullptr).value());
  EXPECT_TRUE(launch_plan.serves({{"n", int64_t{1} << 30}}));
  EXPECT_FALSE(launch_plan.serves({{"n", int64_t{1} << 31}}));
}

}  // namespace
}  // namespace fusewright
