#include "cpu/casts.h"

#include <bit>
#include <cmath>

#include "cpu/narrow_floats.h"
#include "ops/casts.h"
#include "support/dtype.h"

namespace fusewright::cpu {
namespace {

/// Saturates to i64 or i32, with 0 for NaN; narrower types wrap from i32.
Vector saturated(const Vector& x, Type type) {
  const Type wide = type == i64 ? i64 : i32;
  const double limit = std::ldexp(1.0, wide.bits - 1);
  const Vector is_large = x >= limit;
  // In a narrower type the least i32 wraps to 0, so NaN can take that value too.
  if (type.bits < wide.bits)
    return select(is_large, -1, select(x > -limit, x, -limit).to(wide)).to(type);
  const Vector inside = select(isNan(x) | is_large, 0, atLeast(x, -limit));
  return select(is_large, (uint64_t{1} << (wide.bits - 1)) - 1, inside.to(wide)).to(type);
}

/// Without AVX-512, a vector converts only to i32. That suffices for nearly every index or count.
Vector toInteger(const Vector& x, Type type) {
  Code& code = x.code();
  if (type != i64 || x.lanes() == 1 || code.target().vector_bytes >= 64) return saturated(x, type);
  return code.choose(
      anyLane(~(magnitude(x) < 0x1p31)), Code::Odds::Rarely, [&] { return saturated(x, i64); },
      [&] { return x.to(i32).to(i64); });
}

}  // namespace

Type registerType(DType dtype) {
  const int bits = 8 * bytesOf(dtype);
  if (dtype == DType::Bool) return boolean;
  if (dtype == DType::F32 || dtype == DType::F64) return {Type::Kind::Real, bits};
  const bool is_signed = categoryOf(dtype) == Category::Integer && dtype != DType::U8;
  return is_signed ? Type::signedOf(bits) : Type::unsignedOf(bits);
}

Type memoryType(DType dtype) {
  return dtype == DType::Bool ? u8 : registerType(dtype);
}

Vector literal(Code& code, const Scalar& value, DType dtype) {
  std::array<uint64_t, 2> words{};
  storeScalar(value, dtype, words.data());
  const Type type = registerType(dtype);
  if (dtype == DType::C128)
    return join({code.constant(u64, words[0]), code.constant(u64, words[1])}).as(type);
  return code.constant(Type::unsignedOf(type.bits), words[0]).as(type);
}

Vector cast(const Vector& x, const Cast& how) {
  if (how.from == how.to) return x;
  if (isNarrowFloat(how.from)) return widen(x, how.from);
  if (how.to == DType::BF16 && how.holds_bf16) return (x.as(u32) >> 16).to(u16);
  if (isNarrowFloat(how.to)) {
    const double largest = largestFinite(how.to);
    return narrow(how.saturates ? atMost(atLeast(x, -largest), largest) : x, how.to, how.is_stored);
  }
  if (how.to == DType::Bool) return x != 0;
  const Type type = registerType(how.to);
  return x.type().isReal() && !type.isReal() ? toInteger(x, type) : x.to(type);
}

}  // namespace fusewright::cpu
