// A value in generated code, with C's operators. Each of them adds an LLVM instruction.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/IR/Intrinsics.h"

namespace llvm {
class Value;
}

namespace fusewright::cpu {

class Code;

/// The type of one lane. Unlike LLVM's types, it knows whether it has a sign.
struct Type {
  enum class Kind : uint8_t { Signed, Unsigned, Real, BrainFloat, Pointer };
  Kind kind = Kind::Unsigned;
  int bits = 0;

  static constexpr Type unsignedOf(int bits) { return {Kind::Unsigned, bits}; }
  static constexpr Type signedOf(int bits) { return {Kind::Signed, bits}; }
  bool isReal() const { return kind == Kind::Real; }
  bool isSigned() const { return kind == Kind::Signed; }
  int bytes() const { return (bits + 7) / 8; }
  bool operator==(const Type&) const = default;
};

constexpr Type boolean = Type::unsignedOf(1);
constexpr Type u8 = Type::unsignedOf(8);
constexpr Type u16 = Type::unsignedOf(16);
constexpr Type u32 = Type::unsignedOf(32);
constexpr Type u64 = Type::unsignedOf(64);
constexpr Type i32 = Type::signedOf(32);
constexpr Type i64 = Type::signedOf(64);
constexpr Type f16{Type::Kind::Real, 16};
constexpr Type f32{Type::Kind::Real, 32};
constexpr Type f64{Type::Kind::Real, 64};
constexpr Type pointer{Type::Kind::Pointer, 64};

/// An SSA value of the generated code. With one lane it is a scalar. In an operation, a scalar is
/// broadcast to the lanes of the other operands, and a C++ literal also takes their type. Integers
/// wrap.
class Vector {
 public:
  Vector() = default;
  Vector(Code& code, llvm::Value* value, Type type) : code_(&code), value_(value), type_(type) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Vector(std::integral auto number) : integer_(number), real_(static_cast<double>(number)) {}
  Vector(std::floating_point auto number) : real_(number) {}
  // NOLINTEND(google-explicit-constructor)

  Code& code() const { return *code_; }
  llvm::Value* value() const { return value_; }
  Type type() const { return type_; }
  int lanes() const;
  bool isLiteral() const { return value_ == nullptr; }
  /// The value, if this is a floating-point scalar constant.
  std::optional<double> knownValue() const;
  /// Converts `other` to match this: a C++ literal takes its type, and a scalar takes its lanes.
  Vector alike(const Vector& other) const;

  /// Converts each lane as C does.
  Vector to(Type type) const;
  /// The same bits, in as many lanes of `type` as they fill.
  Vector as(Type type) const;
  /// Broadcasts a scalar to this many lanes. A vector stays as it is.
  Vector spread(int lanes) const;
  /// The lanes at these places; -1 stands for any value.
  Vector shuffle(llvm::ArrayRef<int> places) const;
  /// `count` lanes from `first` on, `step` apart. Lanes past the end have any value.
  Vector slice(int first, int count, int step = 1) const;
  Vector lane(const Vector& number) const;
  /// Adds a byte offset to a pointer.
  Vector plusBytes(const Vector& bytes) const;

 private:
  Code* code_ = nullptr;
  llvm::Value* value_ = nullptr;
  Type type_;
  int64_t integer_ = 0;
  double real_ = 0;
};
using Vectors = llvm::SmallVector<Vector, 3>;

Vector operator+(const Vector& a, const Vector& b);
Vector operator-(const Vector& a, const Vector& b);
Vector operator*(const Vector& a, const Vector& b);
Vector operator/(const Vector& a, const Vector& b);
Vector operator%(const Vector& a, const Vector& b);
Vector operator&(const Vector& a, const Vector& b);
Vector operator|(const Vector& a, const Vector& b);
Vector operator^(const Vector& a, const Vector& b);
Vector operator<<(const Vector& a, const Vector& b);
Vector operator>>(const Vector& a, const Vector& b);
Vector operator-(const Vector& a);
Vector operator~(const Vector& a);

Vector operator==(const Vector& a, const Vector& b);
Vector operator!=(const Vector& a, const Vector& b);
Vector operator<(const Vector& a, const Vector& b);
Vector operator<=(const Vector& a, const Vector& b);
inline Vector operator>(const Vector& a, const Vector& b) {
  return b < a;
}
inline Vector operator>=(const Vector& a, const Vector& b) {
  return b <= a;
}

/// At least one of `a` and `b` must be a generated value, and not a C++ literal.
Vector select(const Vector& condition, const Vector& a, const Vector& b);
/// Calls an intrinsic whose operands and result all have one type.
Vector intrinsic(llvm::Intrinsic::ID id, llvm::ArrayRef<Vector> operands);
/// A vector with these scalars as its lanes.
Vector vectorOf(llvm::ArrayRef<Vector> scalars);
/// The lanes of `table` at as many variable places. It is one instruction where the chip has one.
Vector permute(const Vector& table, const Vector& places);
/// Concatenates vectors, which must have equally many lanes.
Vector join(llvm::ArrayRef<Vector> vectors);

inline Vector fma(const Vector& a, const Vector& b, const Vector& c) {
  return intrinsic(llvm::Intrinsic::fma, {a, b, c});
}
inline Vector magnitude(const Vector& x) {
  return intrinsic(llvm::Intrinsic::fabs, x);
}
inline Vector isNan(const Vector& x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}
/// A max and a min that take one instruction each. If `x` is NaN, so is the result.
inline Vector atLeast(const Vector& x, const Vector& low) {
  return select(x < low, low, x);
}
inline Vector atMost(const Vector& x, const Vector& high) {
  return select(x > high, high, x);
}

/// A bit for each lane of a mask.
inline Vector maskBits(const Vector& mask) {
  return mask.as(Type::unsignedOf(mask.lanes()));
}
inline Vector anyLane(const Vector& mask) {
  return maskBits(mask) != 0;
}

}  // namespace fusewright::cpu
