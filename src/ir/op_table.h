// What the compiler knows about each elementwise op and each kind of reduction.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "fusewright/dtype.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// Cast and Bitcast have no row in elementwise.def, since each also takes its result's dtype.
enum class Op : uint8_t {
#define FUSEWRIGHT_PRIMITIVE(enumerator, ...) enumerator,
#define FUSEWRIGHT_DERIVED(enumerator, ...) enumerator,
#include "fusewright/elementwise.def"
#undef FUSEWRIGHT_PRIMITIVE
#undef FUSEWRIGHT_DERIVED
  Cast,
  Bitcast,
};

/// The dtypes that a primitive node may have. "Real" is f32 or f64. The builder brings a user's
/// operands there: it promotes them, computes narrow floats in f32, and spells complex
/// arithmetic in real ops. Operands have the result's dtype unless the rule says otherwise.
enum class TypeRule : uint8_t {
  Any,
  Select,    ///< A bool, then two of any dtype.
  Promote,   ///< Bool, integer or real.
  Number,    ///< Integer or real.
  Float,     ///< Real. The builder turns integers into f32.
  Rounding,  ///< Real. The builder leaves integers as they are.
  Compare,   ///< Two bools, integers or reals give a bool.
  Bitwise,   ///< Bool or integer.
  Integer,
  Component,  ///< A complex gives a real.
  Complex,    ///< Two reals give a complex.
  Cast,       ///< Narrow float to or from f32; or among bool, integers and reals.
  Bitcast,    ///< Among integers and floats that have the same whole number of bytes.
};

struct OpInfo {
  Op op;
  std::string_view name;      ///< In .fuse text.
  std::string_view function;  ///< In the C++ builder and the device library.
  int arity;
  TypeRule rule;
  /// The cost column of elementwise.def, or 0 for a derived op.
  int cost;
  /// Whether a graph may hold the op. The builder expands any other into primitives.
  bool primitive;

  bool takesDType() const { return op == Op::Cast || op == Op::Bitcast; }
};

/// The rows of elementwise.def, then Cast and Bitcast.
llvm::ArrayRef<OpInfo> opTable();
const OpInfo& infoOf(Op op);

/// A reduction's state is a tuple, and a Reduce node gives one part of it. No operand is a narrow
/// float, and every part has the operand's dtype, except the position of an extreme, which is i64.
enum class Combiner : uint8_t {
  Sum,     ///< Of integers, which wrap, or reals.
  Prod,    ///< Of integers, reals or complex numbers.
  Max,     ///< As the op `maximum`. On bools it is `any`.
  Min,     ///< As the op `minimum`. On bools it is `all`.
  ArgMax,  ///< (value, row-major position): the first NaN, or else the first extreme.
  ArgMin,
  Welford,  ///< (mean, sum of squared deviations, count) of reals. NaNs if any is not finite.
  /// (max, sum of exp(x - max)) of reals. An element of -inf adds 0, even if it is the max.
  MaxSumExp,
  LogSumExp,  ///< log(sum of exp(x)) of reals, as one part, so that it can be scanned.
};

std::string_view combinerName(Combiner combiner);
int partCount(Combiner combiner);

/// The value that a part of the state has before any element, in the part's dtype. Welford's parts
/// are all 0.
Scalar identityOf(Combiner combiner, int part, DType dtype);

}  // namespace fusewright
