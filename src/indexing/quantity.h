// An integer of a plan, which may be a formula over the named sizes of the calls that it serves.
#pragma once

#include <cstdint>
#include <optional>

#include "fusewright/extent.h"
#include "support/checked_math.h"

namespace fusewright {

class SizeAlgebra;

/// A number that differs among the calls that one plan serves. Equal formulas are one object.
struct Formula {
  Extent extent;
  /// Its bounds and a divisor, which hold in all those calls.
  int64_t lowest = 0;
  int64_t highest = 0;
  int64_t divisor = 1;
  SizeAlgebra* algebra = nullptr;
};

/// Thrown where a step of planning cannot be proved right for all of a plan's sizes. The call then
/// gets a plan of its own.
class TooGeneral : public Error {
 public:
  TooGeneral() : Error("one plan cannot serve all of these sizes") {}
};

/// Without a formula, `value` holds in every call of the plan. `dynamic` then only says that a
/// kernel takes it as a parameter rather than as a literal, so that other plans can reuse the
/// binary.
///
/// With a formula, `value` is that of a typical call. Heuristics may look at it, but whatever
/// decides a result must use the functions here, which answer for all calls.
struct Quantity {
  int64_t value = 0;
  bool dynamic = false;
  const Formula* formula = nullptr;

  // 0, 1 and -1 change the form of an expression, so they are never parameters.
  Quantity(int64_t value = 0, bool dynamic = false)  // NOLINT(google-explicit-constructor)
      : value(value), dynamic(dynamic && (value > 1 || value < -1)) {}
  Quantity(int64_t typical, const Formula& formula)
      : value(typical), dynamic(true), formula(&formula) {}

  bool varies() const { return formula != nullptr; }
  int64_t lowest() const { return varies() ? formula->lowest : value; }
  int64_t highest() const { return varies() ? formula->highest : value; }
  /// It is always a multiple of this, which is 0 only for 0.
  int64_t divisor() const { return varies() ? formula->divisor : std::abs(value); }
  Extent extent() const { return varies() ? formula->extent : Extent(value); }
  /// The same number with `dynamic` set or cleared. One that varies is always a parameter.
  Quantity spelled(bool as_parameter) const {
    return varies() ? *this : Quantity(value, as_parameter);
  }

  // These two throw TooGeneral unless all calls give the same answer.
  int64_t fixed() const {
    if (varies()) throw TooGeneral();
    return value;
  }
  /// One that is negative in some calls and 0 in the others counts as negative.
  bool isNegative() const {
    if (lowest() >= 0) return false;
    if (highest() > 0) throw TooGeneral();
    return true;
  }

  /// Two quantities that compare unequal may still have the same value in some calls.
  friend bool operator==(Quantity a, Quantity b) {
    return a.value == b.value && a.formula == b.formula;
  }
};

enum class Arithmetic : uint8_t { Add, Multiply, Divide, Greater, Lesser };
/// At least one operand must vary. `typical` is the result in the typical call.
Quantity applyToFormulas(Arithmetic op, Quantity a, Quantity b, int64_t typical);

inline Quantity apply(Arithmetic op, Quantity a, Quantity b, int64_t result) {
  if (a.varies() || b.varies()) return applyToFormulas(op, a, b, result);
  return {result, a.dynamic || b.dynamic};
}

inline Quantity operator+(Quantity a, Quantity b) {
  return apply(Arithmetic::Add, a, b, checkedAdd(a.value, b.value));
}
inline Quantity operator*(Quantity a, Quantity b) {
  return apply(Arithmetic::Multiply, a, b, checkedMul(a.value, b.value));
}
inline Quantity operator-(Quantity a, Quantity b) {
  return a + b * -1;
}
/// Rounds toward minus infinity.
inline Quantity operator/(Quantity a, Quantity b) {
  return apply(Arithmetic::Divide, a, b, floorDiv(a.value, b.value));
}
inline Quantity ceilDiv(Quantity a, Quantity b) {
  return (a + b - 1) / b;
}
inline Quantity greaterOf(Quantity a, Quantity b) {
  return apply(Arithmetic::Greater, a, b, std::max(a.value, b.value));
}
inline Quantity lesserOf(Quantity a, Quantity b) {
  return apply(Arithmetic::Lesser, a, b, std::min(a.value, b.value));
}
/// `a` or its negation, whichever is not negative in the typical call.
inline Quantity withoutSign(Quantity a) {
  return a.value < 0 ? a * -1 : a;
}

// For these two, false means only that the claim could not be proved for all calls.
inline bool isAlwaysLess(Quantity a, Quantity b) {
  return a.value < b.value && (a.highest() < b.lowest() || (b - a).lowest() > 0);
}
inline bool alwaysDivides(Quantity a, Quantity multiple) {
  if (!a.varies()) return multiple.divisor() % a.value == 0;
  return multiple.value % a.value == 0 && multiple / a * a == multiple;
}

}  // namespace fusewright
