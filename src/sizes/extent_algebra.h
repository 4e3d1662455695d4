// What the compiler can tell about extents without knowing the sizes.
#pragma once

#include <optional>
#include <string>

#include "fusewright/dtype.h"
#include "fusewright/extent.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

/// Whether a <= b for all sizes. False means only that no proof was found.
bool provablyAtMost(const Extent& a, const Extent& b);
bool provablyEqual(const Extent& a, const Extent& b);
bool provablyDifferent(const Extent& a, const Extent& b);

/// The polynomial q with a == q * b, if there is one.
std::optional<Extent> divideExactly(const Extent& a, const Extent& b);

/// An estimate of the extent's value when every named size is huge. It tells which of two extents
/// grows faster, and the sign that one ends up with.
double valueForLargeSizes(const Extent& extent);

/// Visits each use of a named size.
void forEachSizeName(const Extent& extent, llvm::function_ref<void(const std::string&)> visit);

/// The extent with each named size replaced by what `replacement` gives for its name.
Extent substituted(const Extent& extent,
                   llvm::function_ref<Extent(const std::string&)> replacement);

/// Whether the extent is a * `name` + b, where neither a nor b depends on `name`.
bool isLinearIn(const Extent& extent, const std::string& name);

Extent productOf(llvm::ArrayRef<Extent> extents);

/// Spells a shape as in "[n, 4096]".
std::string extentsText(llvm::ArrayRef<Extent> extents);

/// Spells a value's type as in "bf16[n, 4096]".
std::string symbolicTypeText(DType dtype, llvm::ArrayRef<Extent> shape);

llvm::hash_code hash_value(const Extent& extent);  // NOLINT(readability-identifier-naming)

}  // namespace fusewright
