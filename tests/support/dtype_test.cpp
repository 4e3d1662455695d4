#include "support/dtype.h"

#include <bit>
#include <cmath>
#include <limits>

#include "llvm/ADT/APFloat.h"
#include "support/narrow_float.h"
#include "support/tensors.h"
#include "support/tiny_numbers.h"

namespace fusewright {
namespace {

using llvm::APFloat;
using Complex = std::complex<double>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

APFloat converted(APFloat value, const llvm::fltSemantics& format) {
  bool inexact = false;
  value.convert(format, APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

template <class Narrow, class Bits>
void checkNarrowing(float value, const llvm::fltSemantics& format) {
  const APFloat want = converted(APFloat(value), format);
  const APFloat got(format, llvm::APInt(8 * sizeof(Bits), std::bit_cast<Bits>(Narrow(value))));
  ASSERT_TRUE(want.isNaN() ? got.isNaN() : got.bitwiseIsEqual(want)) << std::hexfloat << value;
}

/// Widens every code. Narrows every code's value, the tie above it, and their neighbours in f32,
/// which are all the places where the result can change.
template <class Narrow, class Bits>
void checkAgainstApFloat(const llvm::fltSemantics& format) {
  for (uint32_t code = 0; code <= std::numeric_limits<Bits>::max(); ++code) {
    const APFloat want =
        converted(APFloat(format, llvm::APInt(8 * sizeof(Bits), code)), APFloat::IEEEsingle());
    const auto value = static_cast<float>(std::bit_cast<Narrow>(static_cast<Bits>(code)));
    ASSERT_TRUE(want.isNaN() ? std::isnan(value) : APFloat(value).bitwiseIsEqual(want)) << code;

    const int exponent = std::max<int>(std::ilogb(value), APFloat::semanticsMinExponent(format));
    const int precision = static_cast<int>(APFloat::semanticsPrecision(format));
    const float tie = value + std::copysign(std::ldexp(1.0F, exponent - precision), value);
    for (const float point : {value, tie}) {
      for (const float toward : {-INFINITY, point, INFINITY})
        checkNarrowing<Narrow, Bits>(std::nextafter(point, toward), format);
    }
  }
  // Every exponent of f32, far outside the format's range too.
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 0x1FFFFF)
    checkNarrowing<Narrow, Bits>(std::bit_cast<float>(static_cast<uint32_t>(bits)), format);
}

TEST(NarrowFloat, F16MatchesApFloat) {
  checkAgainstApFloat<Float16, uint16_t>(APFloat::IEEEhalf());
}

TEST(NarrowFloat, Bf16MatchesApFloat) {
  checkAgainstApFloat<BFloat16, uint16_t>(APFloat::BFloat());
}

TEST(NarrowFloat, Fp8MatchesApFloat) {
  checkAgainstApFloat<Float8E4M3, uint8_t>(APFloat::Float8E4M3FN());
  checkAgainstApFloat<Float8E5M2, uint8_t>(APFloat::Float8E5M2());
}

template <class Tiny>
void checkTinyFloat(const llvm::fltSemantics& format) {
  for (int sixteenths = -600; sixteenths <= 600; ++sixteenths) {
    const float value = static_cast<float>(sixteenths) / (sixteenths % 3 == 0 ? 16.0F : 64.0F);
    APFloat want(value);
    bool is_inexact = false;
    want.convert(format, APFloat::rmNearestTiesToEven, &is_inexact);
    ASSERT_EQ(std::bit_cast<uint8_t>(Tiny(value)), want.bitcastToAPInt().getZExtValue()) << value;
    ASSERT_EQ(static_cast<float>(Tiny(value)), want.convertToFloat()) << value;
  }
}

TEST(NarrowFloat, Fp4AndFp6MatchApFloat) {
  checkTinyFloat<Float4E2M1>(APFloat::Float4E2M1FN());
  checkTinyFloat<Float6E2M3>(APFloat::Float6E2M3FN());
  checkTinyFloat<Float6E3M2>(APFloat::Float6E3M2FN());
}

TEST(DType, NamesRoundTrip) {
  for (const DType dtype : allDTypes()) EXPECT_EQ(dtypeFromName(dtypeName(dtype)), dtype);
  EXPECT_EQ(dtypeName(DType::F8E5M2), "f8e5m2");
  EXPECT_EQ(dtypeFromName("float32"), std::nullopt);
}

TEST(DType, StoresExactlyItsBytesAtAnyAddress) {
  for (const DType dtype : allDTypes()) {
    std::string memory(20, '#');
    storeScalar(1.0, dtype, &memory[1]);
    EXPECT_EQ(std::count(memory.begin(), memory.end(), '#'), 20 - bytesOf(dtype));
    const Scalar loaded = loadScalar(&memory[1], dtype);
    EXPECT_EQ(categoryOf(dtypeOf(loaded)), categoryOf(dtype));
    EXPECT_EQ(castScalar(loaded, DType::F64), Scalar(1.0));
  }
}

std::string castText(const Scalar& value, DType dtype) {
  return scalarText(castScalar(value, dtype));
}

TEST(Cast, FloatsTruncateAndSaturate) {
  EXPECT_EQ(castText(-2.9, DType::I32), "-2");
  EXPECT_EQ(castText(1e10, DType::I32), "2147483647");
  EXPECT_EQ(castText(-inf, DType::I32), "-2147483648");
  EXPECT_EQ(castText(0x1p63, DType::I64), "9223372036854775807");
  EXPECT_EQ(castText(nan, DType::I64), "0");
}

TEST(Cast, NarrowIntegersWrap) {
  EXPECT_EQ(castText(300.7, DType::U8), "44");
  EXPECT_EQ(castText(-1.0, DType::U8), "255");
  EXPECT_EQ(castText(1e10, DType::I16), "-1");
  EXPECT_EQ(castText(int64_t{128}, DType::I8), "-128");
}

TEST(Cast, AnythingButZeroIsTrue) {
  EXPECT_EQ(castText(int64_t{256}, DType::Bool), "true");
  EXPECT_EQ(castText(nan, DType::Bool), "true");
  EXPECT_EQ(castText(Complex(0, 1), DType::Bool), "true");
  EXPECT_EQ(castText(-0.0, DType::Bool), "false");
}

TEST(Cast, AnIntegerRoundsOnceToF32) {
  // By way of f64, the last 1 would be lost and the tie would round down.
  const int64_t above_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(castScalar(above_tie, DType::F32), Scalar(0x1p60 + 0x1p37));
}

TEST(Cast, NarrowFloatsAreReachedThroughF32AndDoNotSaturate) {
  EXPECT_EQ(castText(1 + 0x1p-8 + 0x1p-40, DType::BF16), "1.0");
  EXPECT_EQ(castText(65520.0, DType::F16), "inf");
  EXPECT_EQ(castText(464.0, DType::F8E4M3), "448.0");
  EXPECT_EQ(castText(465.0, DType::F8E4M3), "nan");
}

TEST(Cast, ARealDropsTheImaginaryPart) {
  EXPECT_EQ(castText(Complex(2.5, 7), DType::F32), "2.5");
  EXPECT_EQ(castText(int64_t{3}, DType::C64), "complex(3.0, 0.0)");
}

TEST(Scalar, SameBitsTellsZerosAndKindsApart) {
  EXPECT_TRUE(sameBits(nan, nan));
  EXPECT_FALSE(sameBits(0.0, -0.0));
  EXPECT_FALSE(sameBits(int64_t{0}, 0.0));
  EXPECT_FALSE(sameBits(Complex(1, 0.0), Complex(1, -0.0)));
}

TEST(Scalar, TextIsShortAndKeepsTheKind) {
  EXPECT_EQ(scalarText(0.1), "0.1");
  EXPECT_EQ(scalarText(-0.0), "-0.0");
  EXPECT_EQ(scalarText(1e100), "1e+100");
  EXPECT_EQ(scalarText(-inf), "-inf");
}

}  // namespace
}  // namespace fusewright
