// Facts about dtypes, and single elements in memory.
#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <string_view>

#include "fusewright/dtype.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// In the order of type promotion.
enum class Category : uint8_t { Bool, Integer, Float, Complex };

llvm::ArrayRef<DType> allDTypes();
std::optional<DType> dtypeFromName(std::string_view name);
/// Of an element on its own.
int bytesOf(DType dtype);
/// Of an element in a caller's tensor.
int bitsOf(DType dtype);
inline bool isPacked(DType dtype) {
  return bitsOf(dtype) < 8;
}
/// What a caller's dense tensor of `count` elements takes.
inline int64_t packedBytes(DType dtype, int64_t count) {
  return (count * bitsOf(dtype) + 7) / 8;
}
/// The fewest elements that fill whole bytes.
inline int packingUnit(DType dtype) {
  return 8 / std::gcd(8, bitsOf(dtype));
}
Category categoryOf(DType dtype);

/// f16, bf16, fp8 and all smaller types, also i4 and u4: they are stored, but computed on in f32.
bool isNarrowFloat(DType dtype);
/// The packed types and f8e8m0. They are too coarse for the result of arithmetic, which is f32.
inline bool isQuantized(DType dtype) {
  return dtype >= DType::F8E8M0;
}

/// bool, i64, f64 or c128.
DType dtypeOf(const Scalar& value);

/// Reads one element exactly, as the alternative of its category. Needs no alignment.
Scalar loadScalar(const void* from, DType dtype);

/// Writes one element, converted as the Cast op converts. Needs no alignment.
void storeScalar(const Scalar& value, DType dtype, void* to);

/// The value that `dtype` holds after storeScalar.
Scalar castScalar(const Scalar& value, DType dtype);

/// Tells 0.0 from -0.0, and finds a NaN equal to itself.
bool sameBits(const Scalar& a, const Scalar& b);

/// The shortest .fuse literal that reads back as the same value.
std::string scalarText(const Scalar& value);

}  // namespace fusewright
