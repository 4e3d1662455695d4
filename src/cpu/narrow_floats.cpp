#include "cpu/narrow_floats.h"

#include <bit>
#include <cmath>

#include "support/error.h"

namespace fusewright::cpu {
namespace {

constexpr int32_t all_but_sign = 0x7fffffff;
constexpr int32_t infinity_bits = 0x7f800000;
constexpr int32_t nan_bits = 0x7fc00000;
/// Adding this to an f32 rounds it to an integer, which is left in the lowest bits of the sum.
constexpr double integer_rounder = 0x1.8p23;

struct Format {
  int exponent_bits;
  int mantissa_bits;
  /// The code after the largest finite one: infinity, or NaN if it is all ones. 0 if it has none.
  int overflow = 0;

  int signPlace() const { return exponent_bits + mantissa_bits; }
  int allOnes() const { return (1 << signPlace()) - 1; }
  int droppedBits() const { return 23 - mantissa_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  /// The difference between the exponent biases of f32 and this format, in an f32's exponent field.
  int32_t biasGap() const { return (127 - bias()) << 23; }
  float smallestNormal() const { return std::ldexp(1.0F, 1 - bias()); }
};

Format formatOf(DType dtype) {
  switch (dtype) {
    case DType::F16: return {5, 10, 0x7c00};
    case DType::F8E5M2: return {5, 2, 0x7c};
    case DType::F8E4M3: return {4, 3, 0x7f};
    case DType::F6E3M2: return {3, 2};
    case DType::F6E2M3: return {2, 3};
    case DType::F4E2M1: return {2, 1};
    default: FW_BUG("{} has no sign, exponent and mantissa", dtypeName(dtype));
  }
}

/// Rounds a non-negative f32 to the format's code, as if the exponent had no upper limit.
Vector roundMagnitude(const Vector& size, Format format) {
  // The last place of `rounder` is the format's spacing at this exponent. So the addition rounds to
  // nearest even, and leaves the number of those steps in the lowest bits.
  const int32_t least_power = std::bit_cast<int32_t>(format.smallestNormal());
  const Vector power = atLeast(size.as(i32) & infinity_bits, least_power);
  const Vector rounder = power + (format.droppedBits() << 23);
  const Vector steps = (size + rounder.as(f32)).as(i32) - rounder;
  return steps + ((power - least_power) >> format.droppedBits());
}

Vector narrowByArithmetic(const Vector& x, DType dtype) {
  const Format format = formatOf(dtype);
  const Vector sign = (x.as(u32) >> (31 - format.signPlace())).as(i32) & (format.allOnes() + 1);
  // What is too large, or NaN, first becomes the number that the last code would stand for.
  const int last = format.overflow != 0 ? format.overflow : format.allOnes();
  const Vector size =
      atMost(x.as(i32) & all_but_sign, (last << format.droppedBits()) + format.biasGap());
  const Vector code = roundMagnitude(size.as(f32), format) | sign;
  return dtype == DType::F8E4M3 ? code : select(isNan(x), format.allOnes(), code);
}

Vector widenByArithmetic(const Vector& bits, Format format) {
  const Vector code = bits & format.allOnes();
  const Vector normal = (code << format.droppedBits()) + format.biasGap();
  // Subnormal codes are converted from integers, since arithmetic on a subnormal f32 is slow.
  const Vector subnormal =
      code.to(f32) * std::ldexp(format.smallestNormal(), -format.mantissa_bits);
  Vector size = select(code < (1 << format.mantissa_bits), subnormal.as(i32), normal);
  if (format.overflow != 0) {
    const bool has_infinity = format.overflow != format.allOnes();
    size =
        select(code >= format.overflow, normal | (has_infinity ? infinity_bits : nan_bits), size);
  }
  return (size | (bits >> format.signPlace() << 31)).as(f32);
}

/// Without the fence, LLVM compares the f16 numbers themselves, which most chips do lane by lane.
Vector widenNatively(const Vector& f16_bits) {
  return intrinsic(llvm::Intrinsic::arithmetic_fence, f16_bits.as(f16).to(f32));
}

Vector roundToBf16(const Vector& x) {
  const Vector bits = x.as(u32);
  const Vector rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return (select(isNan(x), -1, rounded) >> 16).to(u16);
}

/// The AVX-512 instruction flushes subnormals to zero, so a vector with one is rounded by
/// arithmetic.
Vector roundToBf16Natively(const Vector& x) {
  constexpr int lanes = 16;
  Code& code = x.code();
  const Vector is_subnormal = ((x.as(u32) & all_but_sign) - 1) < 0x7fffff;
  const auto natively = [&] {
    Vectors results;
    for (int first = 0; first < x.lanes(); first += lanes) {
      results.push_back(code.call("llvm.x86.avx512bf16.cvtneps2bf16.512",
                                  {Type::Kind::BrainFloat, 16}, x.slice(first, lanes))
                            .as(u16));
    }
    return join(results).slice(0, x.lanes());
  };
  return code.choose(
      anyLane(is_subnormal), Code::Odds::Rarely, [&] { return roundToBf16(x); }, natively);
}

Vector roundToNibble(const Vector& x, int lowest) {
  const Vector inside = atMost(atLeast(select(isNan(x), 0, x), lowest), lowest + 15);
  return (inside + integer_rounder).as(i32) & 15;
}

Vector roundToPowerOfTwo(const Vector& x) {
  constexpr int32_t half = 1 << 22;
  const Vector size = x.as(u32) & all_but_sign;
  return select(size <= half, 0, atMost((size + half) >> 23, 255));
}

}  // namespace

Vector widen(const Vector& bits, DType dtype) {
  const Vector code = bits.to(i32);
  const bool has_f16 = bits.code().target().converts_f16;
  if (has_f16 && dtype == DType::F16) return widenNatively(bits);
  // An e5m2 is the upper half of an f16.
  if (has_f16 && dtype == DType::F8E5M2) return widenNatively(bits.to(u16) << 8);
  switch (dtype) {
    case DType::BF16: return (code << 16).as(f32);
    case DType::U4: return (code & 15).to(f32);
    case DType::I4: return (code << 28 >> 28).to(f32);
    case DType::F8E8M0: return select(code == 255, nan_bits, atLeast(code << 23, 1 << 22)).as(f32);
    default: return widenByArithmetic(code, formatOf(dtype));
  }
}

Vector narrow(const Vector& x, DType dtype, bool is_stored) {
  const Target& target = x.code().target();
  switch (dtype) {
    // Arithmetic leaves the result where an f32 has it, which suits a value that is widened again.
    case DType::BF16:
      return target.rounds_bf16 && is_stored ? roundToBf16Natively(x) : roundToBf16(x);
    case DType::F16:
      return target.converts_f16 ? x.to(f16).as(u16) : narrowByArithmetic(x, dtype).to(u16);
    case DType::U4: return roundToNibble(x, 0).to(u8);
    case DType::I4: return roundToNibble(x, -8).to(u8);
    case DType::F8E8M0: return roundToPowerOfTwo(x).to(u8);
    default: return narrowByArithmetic(x, dtype).to(u8);
  }
}

}  // namespace fusewright::cpu
