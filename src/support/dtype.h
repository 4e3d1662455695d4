// Facts about dtypes, and single elements in memory.
#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <string_view>

#include "fusewright/dtype.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// The kinds of dtype. In type promotion, a later one wins over an earlier one.
enum class Category : uint8_t { Bool, Integer, Float, Complex };

llvm::ArrayRef<DType> allDTypes();
std::optional<DType> dtypeFromName(std::string_view name);
/// The bytes that one element takes when it is not packed. It is at least 1.
int bytesOf(DType dtype);
/// The bits that one element takes in a caller's tensor, where those below 8 bits are packed.
int bitsOf(DType dtype);
inline bool isPacked(DType dtype) {
  return bitsOf(dtype) < 8;
}
/// The bytes that a caller's dense tensor of `count` elements takes.
inline int64_t packedBytes(DType dtype, int64_t count) {
  return (count * bitsOf(dtype) + 7) / 8;
}
/// The fewest elements that fill whole bytes.
inline int packingUnit(DType dtype) {
  return 8 / std::gcd(8, bitsOf(dtype));
}
Category categoryOf(DType dtype);

/// Whether arithmetic on the dtype is done in f32. That holds for f16, bf16, fp8 and all smaller
/// types, i4 and u4 included.
bool isNarrowFloat(DType dtype);
/// Whether the dtype is packed or f8e8m0. These are only for storage, and arithmetic on them gives
/// f32.
inline bool isQuantized(DType dtype) {
  return dtype >= DType::F8E8M0;
}

/// The dtype of the alternative that the Scalar holds: bool, i64, f64 or c128.
DType dtypeOf(const Scalar& value);

/// Reads one element exactly, as the alternative of its category. Needs no alignment.
Scalar loadScalar(const void* from, DType dtype);

/// Writes one element, converted as the Cast op converts. Needs no alignment.
void storeScalar(const Scalar& value, DType dtype, void* to);

/// The value that `dtype` holds after storeScalar.
Scalar castScalar(const Scalar& value, DType dtype);

/// Compares bit patterns, so 0.0 differs from -0.0, and a NaN equals itself.
bool sameBits(const Scalar& a, const Scalar& b);

/// The shortest .fuse literal that reads back as the same value.
std::string scalarText(const Scalar& value);

}  // namespace fusewright
