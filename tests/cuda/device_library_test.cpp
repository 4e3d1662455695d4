// Every op of runtime/, in every dtype that it takes, at the values where ops go wrong.
#include <cmath>

#include "cuda/nvrtc.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "ops/graph_builder.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using enum DType;

constexpr double inf = INFINITY;

Tensor edgeValues(DType dtype) {
  if (categoryOf(dtype) == Category::Float)
    return tensorOf(dtype,
                    {0.0, -0.0, 1, -1, 0.5, -0.3, 1.5, 2.5, -2.5, 3, -7, 0.1, 5, inf, -inf, NAN});
  const Tensor tensor = tensorOf(dtype, {0, 1, -1, 2, -2, 3, 5, -5, 7, -7, 8, 31, 32, 64, 0, 0});
  const int bytes = bytesOf(dtype);
  const uint64_t top_bit = uint64_t{1} << (8 * bytes - 1);
  storeScalar(static_cast<int64_t>(top_bit), dtype, static_cast<char*>(tensor.data()) + 14 * bytes);
  storeScalar(static_cast<int64_t>(top_bit - 1), dtype,
              static_cast<char*>(tensor.data()) + 15 * bytes);
  return tensor;
}

bool takes(TypeRule rule, DType dtype) {
  const Category category = categoryOf(dtype);
  switch (rule) {
    case TypeRule::Promote:
    case TypeRule::Compare: return true;
    case TypeRule::Number: return category != Category::Bool;
    case TypeRule::Float:
    case TypeRule::Rounding: return category == Category::Float;
    case TypeRule::Bitwise: return category != Category::Float;
    case TypeRule::Integer: return category == Category::Integer;
    default: return false;
  }
}

bool isCorrectlyRounded(const OpInfo& info, DType dtype) {
  if (categoryOf(dtype) != Category::Float) return true;
  return info.rule == TypeRule::Float ? llvm::is_contained({Op::Div, Op::Sqrt, Op::Fma}, info.op)
                                      : info.op != Op::Pow;
}

void expectAgrees(Trial& trial) {
  EXPECT_EQ(trial.run(), std::nullopt);
  if (testsOnCpu()) return;
  // CI has no GPU, so this is where it shows that NVRTC takes every function.
  std::vector<KernelSource> kernels;
  for (const Step& step : trial.plan().steps) kernels.push_back(emitCuda({&step.kernel}));
  EXPECT_FALSE(compileCuda(translationUnit(kernels), {}).cubin.empty());
}

TrialOptions oneElementForEachThread(std::vector<Match> matches = {}) {
  return {.matches = std::move(matches), .reschedule = [](AnySchedule& chosen, const RuntimeInfo&) {
            auto& schedule = std::get<Schedule>(chosen);
            if (!testsOnCpu()) schedule.groups[0].vector = schedule.groups[0].unroll = 1;
          }};
}

class DeviceLibrary : public testing::TestWithParam<DType> {};

TEST_P(DeviceLibrary, EveryOpMatchesTheReferenceAtEdgeValues) {
  const DType dtype = GetParam();
  FusionBuilder builder("ops");
  const Value x = builder.tensor("x", dtype, {16});
  const Value a = broadcast(unsqueeze(x, 1), {16, 16});
  std::vector<Match> matches;
  for (const OpInfo& info : opTable()) {
    if (!info.primitive || !takes(info.rule, dtype)) continue;
    // The sign of a NaN is not defined.
    const Value b = info.op == Op::Copysign ? nanToNum(x) : x;
    const std::vector<Value> operands{a, b, flip(x, {0})};
    Value result = fusewright::apply(info.op, llvm::ArrayRef(operands).take_front(info.arity));
    // The hardware's tanh is good to 11 bits.
    if (info.op == Op::FastTanh) result = cast(result, BF16);
    builder.output(std::string(info.name), result);
    matches.push_back(isCorrectlyRounded(info, dtype) ? Match::Exact : Match::Close);
  }
  for (const DType to : allDTypes()) {
    // With one element, a thread cannot fill a byte.
    builder.output("to_" + std::string(dtypeName(to)), cast(cast(a, to), isPacked(to) ? F32 : to));
  }
  Trial trial(builder.build().graph(), {edgeValues(dtype)}, oneElementForEachThread(matches));
  expectAgrees(trial);
}

INSTANTIATE_TEST_SUITE_P(Types, DeviceLibrary,
                         testing::Values(Bool, I8, U8, I16, I32, I64, F32, F64),
                         [](const auto& info) { return std::string(dtypeName(info.param)); });

TEST(NarrowFloats, EveryCodeWidensAndEveryHalfwayCaseRounds) {
  for (const DType dtype : {F16, BF16, F8E4M3, F8E5M2}) {
    const int64_t count = int64_t{1} << (8 * bytesOf(dtype));
    const Tensor codes = tabulate(bytesOf(dtype) == 1 ? U8 : I16, {count},
                                  [](int64_t i) { return static_cast<double>(i); });
    const Tensor x(codes.data(), dtype, {count}, {1}, Place::cpu(), codes.owner());
    Trial trial(parseFusion(fmt::format(R"(fusion f(x: {0}[n]) {{
      wide = f32(x)
      middle = wide[1:] * 0.5 + wide[:-1] * 0.5
      return wide, {0}(wide), {0}(middle), {0}(middle * 1.0000002), {0}(middle * 0.9999998), {0}(wide * 1.05), {0}(wide * 3)
    }})",
                                        dtypeName(dtype)))
                    .graph(),
                {x});
    expectAgrees(trial);
  }
}

TEST(Casts, FloatsSaturateToIntegers) {
  agreed("fusion f(x: f32[n]) { return i64(x), i32(x), i16(x), u8(x), f8e4m3(x, saturate=true) }",
         {tensorOf(F32, {2147483520.0, 2147483648.0, -2147483648.0, -3e9, 9.3e18, -9.3e18, 70000.7,
                         -1.9, 465, NAN})});
}

TEST(ComplexNumbers, AreLoadedComputedReducedAndPassedByValue) {
  Trial trial(parseFusion(R"(fusion f(z: c64[7, 9], w: c128[9], s: c128) {
    return z * s + conj(z), z * w, sum(z, axes=[1]), prod(z[:3], axes=[0]), pad(z, [1, 0], value=2j), abs(exp(z))
  })")
                  .graph(),
              {noise(C64, {7, 9}), noise(C128, {9}), Scalar(std::complex<double>(0.5, -2))},
              closely());
  expectAgrees(trial);
}

TEST(ComplexNumbers, HaveRootsUpToTheLargest) {
  const Trial trial = agreed("fusion f(x: f32[1]) { return real(sqrt(complex(x, x))) }",
                             {tensorOf(F32, {3e38})}, closely());
  EXPECT_NEAR(elementsOf(trial.outputs()[0])[0], 1.90298e19, 1e14);
}

TEST(RandomBits, KeepTheirPositionsInsideAPad) {
  agreed("fusion f() { return pad(random_bits([32], i64), [1, 3]), pad(rand([99]), [5, 0]) }", {});
}

TEST(RandomBits, MatchTheReferenceInEveryWidth) {
  Trial trial(
      parseFusion("fusion f() { return random_bits([3, 50], i16), rand([77]), rand([5, 8], f64) }")
          .graph(),
      {});
  expectAgrees(trial);
}

}  // namespace
}  // namespace fusewright
