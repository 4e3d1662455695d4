// The CPU's special schedules and shortcuts are taken where they should be, and change no value.
#include <cmath>

#include "api/cpu_back_end.h"
#include "harness/fixtures.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

using enum DType;

/// Runs the fusion on the CPU, compares it with the reference, and returns its plan.
Plan checkedOnCpu(const std::string& text, std::vector<Argument> arguments) {
  const Fusion fusion = parseFusion(text);
  const Call call{std::move(arguments)};
  const std::vector<Tensor> outputs = runCall(Executable(fusion), call, Engine::Cpu, 0);
  EXPECT_THAT(differencesFromReference(fusion, call, Engine::Cpu, 0, outputs), testing::IsEmpty())
      << text;
  return planOf(fusion, {}, cpuInfo(""));
}

std::vector<double> mappedOnCpu(const std::string& expression, const Tensor& x) {
  const Fusion fusion = parseFusion(fmt::format("fusion f(x: f32[n]) {{ return {} }}", expression));
  return elementsOf(Executable(fusion).run({x})[0]);
}

const Schedule& lastSchedule(const Plan& plan) {
  return std::get<Schedule>(plan.steps.back().schedule);
}

TEST(CpuFastPaths, SmallConstantPowersRoundOnce) {
  const Tensor x = tensorOf(F32, {0, -0.0, INFINITY, -INFINITY, NAN, 1, -1, 1.1, -1.7, 0.37, 3e38,
                                  -1e-40, 1e13, 1e-13, -77.7});
  for (const double power : {4.0, 7.0, -3.0, -12.0, 63.0, 1.5, -1.5, 2.5}) {
    const std::vector<double> got = mappedOnCpu(fmt::format("x ** {:.1f}", power), x);
    for (const auto& [base, result] : llvm::zip_equal(elementsOf(x), got)) {
      const double wanted = static_cast<float>(std::pow(base, power));
      EXPECT_THAT(result, testing::NanSensitiveDoubleEq(wanted)) << base << " ** " << power;
      if (wanted == 0) EXPECT_EQ(std::signbit(result), std::signbit(wanted));
    }
  }
}

TEST(CpuFastPaths, OneLargeFloatAmongSmallOnesBecomesItsInteger) {
  for (const double large : {0x1p31, -0x1p31, -0x1.000002p31, 0x1.fffffep30, 1e18}) {
    const Tensor x =
        tabulate(F32, {200}, [&](int64_t place) { return place == 70 ? large : place - 99.5; });
    for (const auto& [real, integer] : llvm::zip_equal(elementsOf(x), mappedOnCpu("i64(x)", x)))
      EXPECT_EQ(integer, std::trunc(real));
  }
}

TEST(CpuFastPaths, AQuantizationGivesTheIntegersOfItsSteps) {
  const Tensor x = tensorOf(
      F32, {0,      -0.0,    0.5,   1.5,   2.5,      -0.5,      -1.5,   -2.5,    0.49999997,
            123.5,  124.5,   251.5, 254.5, 255.5,    -128.5,    -131.5, 32767.5, 0x1p22,
            0x1p31, -0x1p31, 3e38,  -3e38, INFINITY, -INFINITY, NAN});
  for (const char* expression :
       {"u8(clamp(round(x), 0, 255))", "u8(clamp(round(x) + 3, 0, 255))",
        "i8(clamp(round(x) + 3, -128, 127))", "i16(clamp(round(x) + 7, -32768, 32767))",
        "u8(clamp(round(x) + 1, 5, 1000))", "u8(clamp(round(x), 0, -4))",
        "u8(clamp(round(x) + 0.5, 0, 255))", "u8(x)", "i16(x)"}) {
    const Fusion fusion =
        parseFusion(fmt::format("fusion f(x: f32[n]) {{ return {} }}", expression));
    EXPECT_EQ(mappedOnCpu(expression, x),
              elementsOf(runCall(Executable(fusion), Call{{x}}, Engine::Reference, 0)[0]))
        << expression;
  }
}

TEST(CpuFastPaths, AVarianceInOnePassSurvivesAnOutlierAndALargeMean) {
  constexpr int64_t length = 1 << 16;
  const auto variance = [](const std::function<double(int64_t)>& element) {
    const Fusion fusion = parseFusion("fusion f(x: f32[65536]) { return var(x, correction=0) }");
    return elementsOf(Executable(fusion).run({tabulate(F32, {length}, element)})[0])[0];
  };
  // All distances are measured from the first element.
  const double gap = double{1e6F} - double{0.1F};
  const double with_outlier = gap * gap * (length - 1) / length / length;
  EXPECT_NEAR(variance([](int64_t place) { return place == 0 ? 1e6 : 0.1; }), with_outlier,
              with_outlier * 2e-7);
  EXPECT_EQ(variance([](int64_t place) { return 1.6e7 + (place % 2 == 0 ? 1 : -1); }), 1);
  EXPECT_EQ(variance([](int64_t) { return 0.1; }), 0);
  EXPECT_THAT(variance([](int64_t place) { return place == 5 ? INFINITY : 1; }), testing::IsNan());
}

TEST(CpuFastPaths, ARollingScoreIsOneKernelAfterThatOfALongWindowsBlocks) {
  for (const int window : {20, 60}) {
    const Plan plan = checkedOnCpu(fmt::format(R"(fusion f(x: f32[30, 333]) {{
      w = unfold(x, axis=1, size={}, step=1)
      return (x[:, {}:] - mean(w, [2])) / std(w, [2])
    }})",
                                               window, window - 1),
                                   {noise(F32, {30, 333})});
    EXPECT_EQ(plan.steps.size(), window == 20 ? 1 : 2);
  }
}

TEST(CpuFastPaths, LongWindowsGiveTheResultsOfTheirOwnElements) {
  // Each row has a large mean and a constant run, and one has an outlier, an infinity or a NaN.
  const Tensor x = tabulate(F32, {4, 400}, [](int64_t place) -> double {
    if (place % 400 == 100 && place > 400) return std::array{1e30F, INFINITY, NAN}[place / 400 - 1];
    return place % 400 > 280 ? 1e6 : 1e6 + static_cast<double>(place * place % 7);
  });
  for (const int window : {25, 47, 100}) {
    for (const char* operand :
         {"x, axis=1", "bf16(x - 1e6), axis=1", "transpose(x, 0, 1), axis=0"}) {
      checkedOnCpu(fmt::format(R"(fusion f(x: f32[4, 400]) {{
        w = unfold({}, size={}, step=1)
        return var(w, [2]), mean(w, [2]), amax(w, [2]), amin(w, [2]), sum(i32(w), [2])
      }})",
                               operand, window),
                   {x});
    }
  }
}

TEST(CpuFastPaths, AFewLongWindowsAreReducedDirectly) {
  const Plan plan = checkedOnCpu(
      "fusion f(x: f32[9, 403]) { return var(unfold(x, axis=1, size=400, step=1), [2]) }",
      {noise(F32, {9, 403})});
  EXPECT_EQ(plan.steps.size(), 1);
}

TEST(CpuFastPaths, ATableOfDistancesLoopsOverTheRowsOfOneOperand) {
  const Plan plan = checkedOnCpu(
      "fusion f(a: f32[301, 37], b: f32[203, 37]) { return sum(abs(a[:, None] - b), [2]) }",
      {noise(F32, {301, 37}), noise(F32, {203, 37})});
  ASSERT_EQ(plan.steps.size(), 1);
  ASSERT_NE(lastSchedule(plan).looped(), nullptr);
  EXPECT_EQ(plan.steps[0].runtime.points(lastSchedule(plan).looped()->axes), 301);
}

TEST(CpuFastPaths, ABagOfEmbeddingsTakesOneRowAtEachStep) {
  for (const int64_t bag : {5, 50}) {
    const Tensor ids = tabulate(I64, {70, bag}, [](int64_t place) { return place * 997 % 3000; });
    const Plan plan = checkedOnCpu(
        fmt::format("fusion f(t: f32[3000, 48], i: i64[70, {}]) {{ return mean({}, [1]) }}", bag,
                    "embedding(weight=t, ids=i)"),
        {noise(F32, {3000, 48}), ids});
    ASSERT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(lastSchedule(plan).steps(plan.steps[0].runtime), bag);
  }
}

TEST(CpuFastPaths, InterleavedPiecesOfACatShareALaunch) {
  const std::vector<Argument> arguments{noise(F32, {3001, 13}), noise(F32, {3001, 70}),
                                        noise(F32, {3001, 1})};
  const auto launches = [&](const char* pieces, int axis) {
    const Plan plan =
        checkedOnCpu(fmt::format("fusion f(a: f32[3001, 13], b: f32[3001, 70], c: f32[3001, 1]) {{ "
                                 "return cat([{}], {}) }}",
                                 pieces, axis),
                     arguments);
    EXPECT_EQ(plan.steps.size(), 5);
    return plan.launches().size();
  };
  EXPECT_EQ(launches("a, b * b[0], c, a * c, -b", 1), 1);
  EXPECT_EQ(launches("a, -a, a * a, a + 1, a * 3", 0), 5);
}

}  // namespace
}  // namespace fusewright
