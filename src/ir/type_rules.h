// Which dtypes each primitive takes, and how dtypes combine.
#pragma once

#include "ir/op_table.h"
#include "support/dtype.h"

namespace fusewright {

inline bool isFloat(DType dtype) {
  return categoryOf(dtype) == Category::Float;
}

inline bool isComplex(DType dtype) {
  return categoryOf(dtype) == Category::Complex;
}

/// Whether a host scalar may have the dtype, which holds for bool, i64, f64 and c128.
bool isHostDType(DType dtype);

/// The dtype that arithmetic is done in: f32 for a narrow float, or else the dtype itself.
DType computeTypeOf(DType dtype);
/// The dtype of a complex number's parts.
DType componentOf(DType complex_dtype);
/// The narrowest complex dtype whose parts hold a float.
DType complexOf(DType float_dtype);

/// The dtype that two tensors with axes promote to.
DType promoteTypes(DType a, DType b);

/// Whether a primitive node may have operands of this dtype, apart from a Select's condition.
bool ruleAccepts(TypeRule rule, DType operand);
/// The dtype of a primitive node with operands of this dtype. The rule is not Cast or Bitcast.
DType resultOfRule(TypeRule rule, DType operand);
/// Whether one Cast node can convert between the two.
bool isPrimitiveCast(DType from, DType to);
bool isPrimitiveBitcast(DType from, DType to);

bool combinerAccepts(Combiner combiner, DType operand);
/// Whether the part is the position of an extreme, and so an i64.
bool isPosition(Combiner combiner, int part);

}  // namespace fusewright
