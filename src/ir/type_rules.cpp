#include "ir/type_rules.h"

#include <utility>

namespace fusewright {
namespace {

bool isReal(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F64;
}

bool isInteger(DType dtype) {
  return categoryOf(dtype) == Category::Integer;
}

bool isNumber(DType dtype) {
  return isInteger(dtype) || isReal(dtype);
}

}  // namespace

bool isHostDType(DType dtype) {
  return dtype == DType::Bool || dtype == DType::I64 || dtype == DType::F64 || dtype == DType::C128;
}

DType computeTypeOf(DType dtype) {
  return isNarrowFloat(dtype) ? DType::F32 : dtype;
}

DType componentOf(DType complex_dtype) {
  return complex_dtype == DType::C128 ? DType::F64 : DType::F32;
}

DType complexOf(DType float_dtype) {
  return float_dtype == DType::F64 ? DType::C128 : DType::C64;
}

DType promoteTypes(DType a, DType b) {
  if (a == b) return a;
  if (categoryOf(a) < categoryOf(b)) std::swap(a, b);
  if (isComplex(a) && b == DType::F64) return DType::C128;
  if (categoryOf(a) != categoryOf(b)) return a;
  if (bytesOf(a) != bytesOf(b)) return bytesOf(a) > bytesOf(b) ? a : b;
  // Neither holds the other: i8 and u8, f16 and bf16, or the two kinds of fp8.
  return isInteger(a) ? DType::I16 : DType::F32;
}

bool ruleAccepts(TypeRule rule, DType operand) {
  switch (rule) {
    case TypeRule::Any:
    case TypeRule::Select: return true;
    case TypeRule::Promote:
    case TypeRule::Compare: return operand == DType::Bool || isNumber(operand);
    case TypeRule::Number: return isNumber(operand);
    case TypeRule::Float:
    case TypeRule::Rounding:
    case TypeRule::Complex: return isReal(operand);
    case TypeRule::Bitwise: return operand == DType::Bool || isInteger(operand);
    case TypeRule::Integer: return isInteger(operand);
    case TypeRule::Component: return isComplex(operand);
    case TypeRule::Cast: return !isComplex(operand);
    case TypeRule::Bitcast: return (isInteger(operand) || isFloat(operand)) && !isPacked(operand);
  }
  return false;
}

DType resultOfRule(TypeRule rule, DType operand) {
  switch (rule) {
    case TypeRule::Compare: return DType::Bool;
    case TypeRule::Component: return componentOf(operand);
    case TypeRule::Complex: return complexOf(operand);
    default: return operand;
  }
}

bool isPrimitiveCast(DType from, DType to) {
  if (from == to || isComplex(from) || isComplex(to)) return false;
  if (isNarrowFloat(from)) return to == DType::F32;
  return !isNarrowFloat(to) || from == DType::F32;
}

bool isPrimitiveBitcast(DType from, DType to) {
  return ruleAccepts(TypeRule::Bitcast, from) && ruleAccepts(TypeRule::Bitcast, to) &&
         bytesOf(from) == bytesOf(to);
}

bool combinerAccepts(Combiner combiner, DType operand) {
  switch (combiner) {
    case Combiner::Sum:
    case Combiner::ArgMax:
    case Combiner::ArgMin: return isNumber(operand);
    case Combiner::Prod: return isNumber(operand) || isComplex(operand);
    case Combiner::Max:
    case Combiner::Min: return isNumber(operand) || operand == DType::Bool;
    case Combiner::Welford:
    case Combiner::LogSumExp:
    case Combiner::MaxSumExp: return isReal(operand);
  }
  return false;
}

bool isPosition(Combiner combiner, int part) {
  return part == 1 && (combiner == Combiner::ArgMax || combiner == Combiner::ArgMin);
}

}  // namespace fusewright
