// Facts about dtypes, and single elements in memory.
#pragma once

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
int bytesOf(DType dtype);
Category categoryOf(DType dtype);

/// f16, bf16 and fp8: types that are stored, but computed on in f32.
bool isNarrowFloat(DType dtype);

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
