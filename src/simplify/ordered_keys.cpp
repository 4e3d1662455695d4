#include "simplify/ordered_keys.h"

#include <limits>

#include "support/dtype.h"

namespace fusewright {
namespace {

DType keyTypeOf(DType dtype) {
  return bitsOf(dtype) == 64 ? DType::I64 : DType::I32;
}

DType integerAsWideAs(DType dtype) {
  return bitsOf(dtype) == 16 ? DType::I16 : keyTypeOf(dtype);
}

/// All bits of a float but its sign.
int64_t magnitudeMask(DType dtype) {
  return std::numeric_limits<int64_t>::max() >> (64 - bitsOf(dtype));
}

int64_t bitsOfInfinity(DType dtype) {
  if (dtype == DType::F16) return 0x7c00;
  if (dtype == DType::BF16) return 0x7f80;
  return dtype == DType::F32 ? 0x7f800000 : 0x7ff0000000000000;
}

/// The bits of a negative float grow as it falls. Inverting all but the sign turns that around, in
/// either direction.
Value withNegativesInverted(const Value& bits, DType dtype) {
  return bits ^ ((bits >> (bitsOf(dtype) - 1)) & magnitudeMask(dtype));
}

}  // namespace

Value keysOf(const Value& x) {
  const DType dtype = x.dtype();
  if (categoryOf(dtype) != Category::Float) return cast(x, keyTypeOf(dtype));
  const Value bits = cast(bitcast(x, integerAsWideAs(dtype)), keyTypeOf(dtype));
  const Value is_nan = (bits & magnitudeMask(dtype)) > bitsOfInfinity(dtype);
  return where(is_nan, magnitudeMask(dtype), withNegativesInverted(bits, dtype));
}

Value numbersOf(const Value& keys, DType dtype) {
  if (categoryOf(dtype) != Category::Float) return cast(keys, dtype);
  return bitcast(cast(withNegativesInverted(keys, dtype), integerAsWideAs(dtype)), dtype);
}

int keyBitsOf(DType dtype) {
  return dtype == DType::U8 ? 9 : bitsOf(dtype);
}

}  // namespace fusewright
