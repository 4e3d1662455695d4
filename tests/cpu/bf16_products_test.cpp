// Attention with each kind of products for bf16. A chip runs those that it has, and emulates the
// others.
#include <fmt/format.h>

#include <cstdlib>

#include "api/cpu_back_end.h"
#include "cpu/amx_setup.h"
#include "cpu/compile.h"
#include "cpu/emit.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "schedule/cpu_loops.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

using enum DType;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class CpuBf16Products : public testing::TestWithParam<CpuProducts> {
 protected:
  void SetUp() override {
    if (!testsOnCpu()) GTEST_SKIP() << "it needs --device=cpu";
  }

  /// With the schedule that a chip with these products gets.
  static TrialOptions options(bool batch_invariant = false) {
    TrialOptions options = closely();
    options.batch_invariant = batch_invariant;
    DeviceInfo device = plannedDevice(options);
    device.bf16_products = GetParam();
    options.reschedule = [device](AnySchedule& schedule, const RuntimeInfo& runtime) {
      if (auto* tiles = std::get_if<TileSchedule>(&schedule)) {
        *tiles = scheduleCpuLoop(tiles->main_loop, runtime.tiles.value(), device);
        EXPECT_EQ(tiles->cpu_products, GetParam());
      }
    };
    return options;
  }

  static std::vector<double> attend(const std::string& result, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const TrialOptions& options) {
    const std::string text = fmt::format(
        "fusion f(q: bf16[m, {0}], k: bf16[n, {0}], v: bf16[n, {1}]) {{\n"
        "y, lse = attention_with_lse({2})\n return y, lse }}",
        q.shape().back(), v.shape().back(), result);
    const Trial trial = agreed(text, {q, k, v}, options);
    EXPECT_EQ(schedulersOf(trial.plan()).back(), "attention");
    return elementsOf(trial.outputs()[0]);
  }
};

TEST_P(CpuBf16Products, PadEveryAxis) {
  const std::vector<std::array<int64_t, 4>> sizes{
      {1, 1, 1, 1}, {3, 257, 7, 45}, {16, 33, 48, 16}, {17, 129, 33, 3}, {70, 300, 128, 80}};
  for (const auto& [queries, keys, depth, width] : sizes) {
    // The added 1 would show if the padding of a row were computed like its elements.
    for (const char* operands : {"q + 1, k + 1, v, scale=0.02", "q, k, v, causal=true"}) {
      attend(operands, noise(BF16, {queries, depth}), noise(BF16, {keys, depth}),
             noise(BF16, {keys, width}), options());
    }
  }
}

TEST_P(CpuBf16Products, IgnoreWhatAnEarlierKernelLeftInScratchMemory) {
  const auto nans = [](int64_t rows) {
    return tabulate(BF16, {rows, 64}, [](int64_t) { return NAN; });
  };
  for (const int64_t queries : {5, 21}) {
    // Both calls are small enough to run on this thread.
    attend("q, k, v", nans(32), nans(32), nans(32), options());
    attend("q, k, v", noise(BF16, {queries, 35}), noise(BF16, {3, 35}), noise(BF16, {3, 35}),
           options());
  }
}

TEST_P(CpuBf16Products, KeepNansAndInfinitiesInTheirRows) {
  // The keys 5 and 150 are in different tiles, and each has an infinity in one of its two channels.
  const Tensor k = tabulate(BF16, {200, 2}, [](int64_t place) {
    return place == 5 * 2 + 0 || place == 150 * 2 + 1 ? HUGE_VAL : 0;
  });
  // So a query's two elements choose a score of -inf, NaN or +inf for each of those keys.
  const std::vector<double> queries{-1, -1, 1, -1, 1, 0, 0, 1, -1, 0, -1, -1};
  const Tensor q = viewOf(tensorOf(BF16, queries), {6, 2}, {2, 1});
  const Tensor v = tabulate(BF16, {200, 1}, [](int64_t) { return 3; });
  const auto nan = testing::IsNan();
  EXPECT_THAT(attend("q, k, v", q, k, v, options()),
              testing::ElementsAre(3, nan, nan, nan, nan, 3));
}

TEST_P(CpuBf16Products, SumTheGradientsOfKeysAndValuesAndKeepEveryNan) {
  const std::string text =
      "fusion f(q: bf16[l, 40], k: bf16[l, 40], dy: bf16[l, 40], lse: f32[l, 1],"
      "         delta: f32[l, 1]) {\n"
      "visible = unsqueeze(iota(l), 1) >= iota(l)\n"
      "p = exp(where(visible, f32(q @ transpose(k, 0, 1)) * 0.015625, -inf) - lse)\n"
      "ds = bf16(p * (f32(dy @ transpose(k, 0, 1)) - delta))\n"
      "return ds @ k, transpose(bf16(p), 0, 1) @ dy, transpose(ds, 0, 1) @ q }";
  const Tensor x = noise(BF16, {171, 40});
  const Tensor lse = tabulate(F32, {171, 1}, [](int64_t) { return 5; });
  const Tensor delta = noise(F32, {171, 1});
  EXPECT_THAT(schedulersOf(agreed(text, {x, x, x, lse, delta}, options()).plan()),
              testing::ElementsAre("attention_gradient", "attention_gradient"));
  // Rounding this NaN as a number would give -0.
  static_cast<uint32_t*>(delta.data())[170] = 0x7fffffff;
  EXPECT_THAT(elementsOf(agreed(text, {x, x, x, lse, delta}, options()).outputs()[2]),
              testing::Each(testing::IsNan()));
}

TEST_P(CpuBf16Products, GiveAQueryTheSameBitsInDecodingAsInAPrefill) {
  constexpr int64_t length = 200;
  constexpr int64_t size = 48;
  const Tensor x = noise(BF16, {length, size});
  const Tensor q =
      tabulate(BF16, {length, size}, [](int64_t place) { return std::sin(place) / 4; });
  const std::vector<double> prefill = attend("q, k, v, causal=true", q, x, x, options(true));
  for (const int64_t row : {0, 77, 128, 199}) {
    const Tensor seen = viewOf(x, {row + 1, size}, {size, 1});
    const Tensor query = viewOf(q, {1, size}, {size, 1}, row * size);
    EXPECT_EQ(attend("q, k, v", query, seen, seen, options(true)),
              llvm::ArrayRef(prefill).slice(row * size, size).vec())
        << row;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CpuBf16Products,
                         testing::Values(CpuProducts::F32, CpuProducts::Bf16Dot, CpuProducts::Amx));

#ifdef __x86_64__
/// Sets FUSEWRIGHT_CPU_BF16 for one test, and starts with it unset.
class CpuBf16Choice : public testing::Test {
 protected:
  static void choose(const std::string& products) { setenv(variable, products.c_str(), 1); }

  void SetUp() override {
    // The test device must not see the change.
    cpuDevice();
    choose("");
  }
  void TearDown() override { choose(before_); }

  static Fusion attentionIn(const std::string& dtype) {
    return parseFusion(
        fmt::format("fusion f(q: {0}[64, 64], k: {0}[256, 64], v: {0}[256, 64]) {{ return "
                    "attention(q, k, v) }}",
                    dtype));
  }

  static std::string assemblyFor(const std::string& arch, const std::string& dtype = "bf16") {
    const Fusion fusion = attentionIn(dtype);
    return compileCall(fusion, describeCall(fusion, {}), {true, arch}, Emit::Assembly);
  }

 private:
  static constexpr const char* variable = "FUSEWRIGHT_CPU_BF16";
  std::string before_ = llvm::StringRef(std::getenv(variable)).str();
};

TEST_F(CpuBf16Choice, IsTheFastestThatTheChipHas) {
  const auto has_no_bf16_products = Not(HasSubstr("dpbf16ps"));
  EXPECT_THAT(assemblyFor("sapphirerapids"),
              AllOf(HasSubstr("ldtilecfg"), HasSubstr("tdpbf16ps"), HasSubstr("tilerelease")));
  EXPECT_THAT(assemblyFor("znver4"), AllOf(HasSubstr("vdpbf16ps"), Not(HasSubstr("%tmm"))));
  EXPECT_THAT(assemblyFor("cooperlake"), has_no_bf16_products);
  EXPECT_THAT(assemblyFor("sapphirerapids", "f16"), has_no_bf16_products);
}

TEST_F(CpuBf16Choice, FollowsTheEnvironment) {
  choose("f32");
  EXPECT_THAT(assemblyFor("sapphirerapids"), Not(HasSubstr("dpbf16ps")));
  choose("dot");
  EXPECT_THAT(assemblyFor("sapphirerapids"), AllOf(HasSubstr("vdpbf16ps"), Not(HasSubstr("%tmm"))));
  choose("amx");
  EXPECT_THAT(assemblyFor("x86-64-v3"), AllOf(HasSubstr("AMX tiles"), Not(HasSubstr("%tmm"))));
  choose("fast");
  EXPECT_THAT([] { assemblyFor("znver4"); }, throwsWith<UserError>("use amx, dot or f32"));
}

TEST_F(CpuBf16Choice, NeverLoadsAKernelWithAmxWithoutThePermission) {
  const cpu::Target target = cpu::namedTarget("sapphirerapids");
  const Fusion fusion = attentionIn("bf16");
  const PlannedCall planned(fusion, describeCall(fusion, {}), {true, target.name});
  const auto code = cpu::emitLlvm(planned.plan.steps.at(0).kernel, target);
  code->finish();
  const Binary binary{"kernel", cpu::compile(*code, "kernel", cpu::Output::Object)};
  if (cpu::requestAmx())
    EXPECT_NE(cpuDevice().loadBinary(binary), nullptr);
  else
    EXPECT_THAT([&] { cpuDevice().loadBinary(binary); }, throwsWith<DeviceError>("uses AMX"));
}
#endif

}  // namespace
}  // namespace fusewright
