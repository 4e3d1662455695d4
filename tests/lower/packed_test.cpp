// Elements smaller than a byte, and block quantization.
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;

std::vector<int> bytesIn(const Tensor& tensor) {
  const auto* data = static_cast<const uint8_t*>(tensor.data());
  return {data, data + packedBytes(tensor.dtype(), tensor.numel())};
}

TEST(Packed, TheFirstElementIsInTheLowestBits) {
  const Trial trial = agreed("fusion f(x: f32[4]) { return f4e2m1(x), f6e2m3(x), i4(x), u4(x) }",
                             {tensorOf(F32, {0.5, -6, 2.5, 100})});
  EXPECT_THAT(bytesIn(trial.outputs()[0]), ElementsAre(0xf1, 0x74));
  EXPECT_THAT(bytesIn(trial.outputs()[1]), ElementsAre(0x04, 0x2f, 0x7d));
  EXPECT_THAT(elementsOf(trial.outputs()[2]), ElementsAre(0, -6, 2, 7));
  EXPECT_THAT(elementsOf(trial.outputs()[3]), ElementsAre(0, 0, 2, 15));
}

TEST(Packed, EveryBf16RoundsAsOnTheHostAndEveryCodeWidens) {
  const Tensor x = Tensor::empty(BF16, {65536});
  for (int bits = 0; bits < 65536; ++bits) static_cast<uint16_t*>(x.data())[bits] = bits;
  agreed(R"(fusion f(x: bf16[n]) {
    return f4e2m1(x), f6e2m3(x), f6e3m2(x), i4(x), u4(x), f8e8m0(x), f8e4m3(x), f8e5m2(x),
      f8e4m3(x, saturate=true), f8e5m2(x, saturate=true)
  })",
         {x});
  const Tensor bytes =
      tabulate(U8, {768}, [](int64_t i) { return static_cast<double>(i * 7 % 256); });
  for (const DType dtype : {F4E2M1, F6E2M3, F6E3M2, I4, U4, F8E8M0, F8E4M3, F8E5M2}) {
    agreed(fmt::format("fusion f(x: {}[768]) {{ return f32(x), f32(x[1::3]) }}", dtypeName(dtype)),
           {Tensor(bytes.data(), dtype, {768}, {1}, Place::cpu(), bytes.owner())});
  }
}

TEST(Packed, ARowOrAViewThatSplitsAByteIsRefused) {
  const auto run = [](const std::string& output) {
    const Fusion fusion = parseFusion("fusion f(x: f4e2m1[2, n]) { return " + output + " }");
    return runReference(fusion.graph(), {tabulate(F4E2M1, {2, 4}, [](int64_t i) { return i % 4; })},
                        {})[0];
  };
  EXPECT_THAT(elementsOf(run("x[:, 1:3]")), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(elementsOf(run("x[:, 2:] as view")), ElementsAre(2, 3, 2, 3));
  EXPECT_EQ(run("x * 0.3").dtype(), F32);
  EXPECT_THAT([&] { run("x[:, 1:]"); }, throwsWith<UserError>("would split a byte"));
  EXPECT_THAT([&] { run("x[:, 1:] as view"); }, throwsWith<UserError>("4 bits into a byte"));
  EXPECT_THAT([&] { run("x into x"); }, throwsWith<UserError>("cannot be written in place"));
}

TEST(Packed, BlockQuantizationIsOneKernelAndKeepsTheNumbers) {
  for (const char* name :
       {"mxfp4_quantize", "mxfp8_quantize", "nvfp4_quantize", "mxfp4_dequantize"})
    EXPECT_EQ(planOf(example(name)).steps.size(), 1) << name;

  const Tensor x = noise(BF16, {2, 8192});
  Trial quantized(example("mxfp4_quantize").graph(), {x});
  ASSERT_EQ(quantized.run(), std::nullopt);
  Trial restored(example("mxfp4_dequantize").graph(),
                 {quantized.outputs()[0], quantized.outputs()[1]});
  ASSERT_EQ(restored.run(), std::nullopt);
  // Below 4, a block's scale is at most 1/2, and its largest element falls from under 8 to 6.
  EXPECT_THAT(elementsOf(restored.outputs()[0]),
              testing::Pointwise(testing::DoubleNear(1), elementsOf(x)));
}

}  // namespace
}  // namespace fusewright
