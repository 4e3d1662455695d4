// Functions of a 4-bit code are looked up in tables, with the bits that their arithmetic gives.
#include <cmath>

#include "api/cpu_back_end.h"
#include "cpu/compile.h"
#include "cpu/emit.h"
#include "harness/fixtures.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

using enum DType;

Tensor allBytes(const Lengths& shape) {
  return tabulate(U8, shape, [](int64_t place) { return place * 37 % 256; });
}

/// The plan for a chip with AVX2, after this machine's results have been compared with the
/// reference's.
Plan checkedPlanForAvx2(const std::string& text, std::vector<Argument> arguments) {
  const Fusion fusion = parseFusion(text);
  const Call call{std::move(arguments)};
  const std::vector<Tensor> outputs = runCall(Executable(fusion), call, Engine::Cpu, 0);
  EXPECT_THAT(differencesFromReference(fusion, call, Engine::Cpu, 0, outputs), testing::IsEmpty())
      << text;
  return planOf(fusion, {}, cpuInfo("x86-64-v3"));
}

bool looksUp(const Step& step) {
  const cpu::Target target = cpu::namedTarget("x86-64-v3");
  const auto code = cpu::emitLlvm(step.kernel, target);
  code->finish();
  return cpu::compile(*code, "kernel", cpu::Output::Ir).find("pshuf.b") != std::string::npos;
}

TEST(CpuLookups, GiveTheBitsOfTheArithmetic) {
  const Tensor scales = tensorOf(F32, {0.3, -1e-39, 3e38, INFINITY, NAN, -0.0, 9000, 1e-6});
  const Tensor table = noise(F32, {16});
  for (const int length : {64, 203}) {
    for (const char* result :
         {"f32(bf16((f32(p & 15) - 8) * s))", "f32(f16(f32(i8(p) >> 4) * s))", "f32(p >> 4) - 7.5",
          "f32(bf16(f32((i32(p) >> 2) & 7) / s))",
          "unflatten(gather(t, 0, flatten(i64(p >> 4))), 0, [8, -1]) * s",
          "gather(t[:4], 0, flatten(i64(p & 3)))", "f32(f4e2m1(f32(p) / 30 - 4)) * s"}) {
      const std::string text = fmt::format(
          "fusion f(p: u8[8, {}], scales: f32[8], t: f32[16]) {{\n"
          "s = unsqueeze(scales, 1)\n return {} }}",
          length, result);
      const std::vector<Argument> arguments{allBytes({8, length}), scales, table};
      const Plan plan = checkedPlanForAvx2(text, arguments);
      const auto result_on = [&](Engine engine) {
        return elementsOf(runCall(Executable(parseFusion(text)), {arguments}, engine, 0)[0]);
      };
      EXPECT_THAT(result_on(Engine::Cpu),
                  testing::Pointwise(testing::NanSensitiveDoubleEq(), result_on(Engine::Reference)))
          << text;
      if (length == 64) EXPECT_TRUE(looksUp(plan.steps.back())) << text;
    }
  }
}

TEST(CpuLookups, AreNotMadeOfWholeBytesOrOfTwoCodes) {
  for (const char* result : {"f32(bf16(f32(p) * 0.3))", "f32(bf16(f32(p >> 3) * 0.3))",
                             "f32(bf16(f32((p & 15) * (p >> 4)) * 0.3))"}) {
    const Plan plan = checkedPlanForAvx2(
        fmt::format("fusion f(p: u8[512]) {{ return {} }}", result), {allBytes({512})});
    EXPECT_FALSE(looksUp(plan.steps.back())) << result;
  }
}

TEST(CpuLookups, DecodeTheWeightsOfFewRowsWithoutStoringThem) {
  for (const int rows : {1, 4}) {
    for (const int group : {32, 128}) {
      for (const char* decoded : {"bf16(codes) - 8", "gather(t, 0, flatten(i64(codes)))"}) {
        const std::string text = fmt::format(
            "fusion f(x: bf16[{0}, 1024], p: u8[300, 512], s: bf16[300, {1}, 1], t: bf16[16],\n"
            "         bias: bf16[300]) {{\n"
            "codes = stack([p & 15, p >> 4], -1)\n"
            "w = reshape({3}, [300, {1}, {2}]) * s\n"
            "return matmul(x, transpose(reshape(w, [300, 1024]), 0, 1), bias) }}",
            rows, 1024 / group, group, decoded);
        const Plan plan = checkedPlanForAvx2(
            text, {noise(BF16, {rows, 1024}), allBytes({300, 512}),
                   noise(BF16, {300, 1024 / group, 1}), noise(BF16, {16}), noise(BF16, {300})});
        const auto streams_weights = [](const Step& step) {
          return step.runtime.points(step.runtime.order) >= int64_t{300} * 512;
        };
        ASSERT_EQ(llvm::count_if(plan.steps, streams_weights), 1) << text;
        if (group == 128) EXPECT_TRUE(looksUp(*llvm::find_if(plan.steps, streams_weights))) << text;
      }
    }
  }
}

}  // namespace
}  // namespace fusewright
