// The length of an axis: a constant, or an expression of named sizes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "fusewright/error.h"

namespace fusewright {

/// Values for named sizes. None is negative.
using Sizes = std::map<std::string, int64_t>;

/// Kept in a canonical form, so that `2 * (n + 1) == n + n + 2`. Arithmetic that overflows throws.
class FUSEWRIGHT_API Extent {
 public:
  Extent(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  static Extent named(const std::string& name);

  /// The value, if it depends on no named size.
  std::optional<int64_t> constant() const;
  int64_t evaluate(const Sizes& sizes) const;
  /// The expression in .fuse syntax.
  std::string str() const;

 private:
  friend struct ExtentAlgebra;
  struct Terms;

  int64_t constant_;
  /// What is added to the constant; null if nothing is.
  std::shared_ptr<const Terms> terms_;
};

/// Whether the two have one canonical form. Others may still be equal for some sizes.
FUSEWRIGHT_API bool operator==(const Extent& a, const Extent& b);
FUSEWRIGHT_API Extent operator+(const Extent& a, const Extent& b);
FUSEWRIGHT_API Extent operator-(const Extent& a, const Extent& b);
FUSEWRIGHT_API Extent operator*(const Extent& a, const Extent& b);
/// Rounds toward minus infinity, as `//` does in Python.
FUSEWRIGHT_API Extent operator/(const Extent& a, const Extent& b);
FUSEWRIGHT_API Extent min(const Extent& a, const Extent& b);
FUSEWRIGHT_API Extent max(const Extent& a, const Extent& b);

}  // namespace fusewright
