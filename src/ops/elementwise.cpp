// Builds the rows of elementwise.def: promotes, broadcasts, and computes narrow floats in f32.
#include <array>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Adds one Elementwise node. The operands already have the dtypes that the op takes.
Value addPrimitive(Op op, DType dtype, ValueList operands) {
  GraphBuilder& builder = GraphBuilder::of(operands);
  broadcastTogether(operands);
  Node node{.kind = NodeKind::Elementwise,
            .dtype = dtype,
            .op = op,
            .host_scalar = op != Op::Clone && allHostScalars(operands)};
  for (const Value& operand : operands) {
    if (node.shape.empty()) node.shape = operand.shape();
    node.operands.push_back(builder.idOf(operand));
  }
  return builder.add(std::move(node));
}

Value buildWhere(GraphBuilder& builder, llvm::ArrayRef<Value> operands) {
  const Value& condition = operands[0];
  if (condition.dtype() != DType::Bool)
    throwUserError("a condition must be bool, but {} is {}; compare it, as in x != 0",
                   labelOf(condition), dtypeName(condition.dtype()));
  const DType dtype = promotedType(operands.drop_front(), allHostScalars(operands));
  return addPrimitive(Op::Where, dtype,
                      {builder.adopt(condition), convert(builder, operands[1], dtype),
                       convert(builder, operands[2], dtype)});
}

Value buildComponent(Op op, const Value& x) {
  if (isComplex(x.dtype())) return addPrimitive(op, componentOf(x.dtype()), {x});
  if (op == Op::Real) return x;
  throwUserError("imag needs complex numbers, but {} is {}; cast it first, as in c64(x)",
                 labelOf(x), dtypeName(x.dtype()));
}

Value buildArithmetic(GraphBuilder& builder, const OpInfo& info, llvm::ArrayRef<Value> operands) {
  const DType dtype = operandTypeFor(info.op, operands);
  if (isComplex(dtype)) return expandComplex(info.op, operands, dtype);
  if (info.rule == TypeRule::Rounding && !isFloat(dtype)) return operands[0];

  // As in PyTorch, these see a host scalar as the tensor's dtype holds it, so that x == 0.1 and
  // x % 0.1 == 0 can be true.
  const bool rounds_scalars =
      info.rule == TypeRule::Compare || info.op == Op::Remainder || info.op == Op::Fmod;
  ValueList widened;
  for (const Value& operand : operands) {
    widened.push_back(
        widenOperand(builder, rounds_scalars ? convert(builder, operand, dtype) : operand, dtype));
  }
  const DType computed = resultOfRule(info.rule, computeTypeOf(dtype));
  const Value result = addPrimitive(info.op, computed, std::move(widened));
  return convert(result, resultOfRule(info.rule, dtype));
}

/// Whether the op gives another result, even after wrapping, if its operands are wrapped first.
bool seesWrapping(const OpInfo& info) {
  constexpr std::array ops{Op::Maximum,   Op::Minimum,  Op::Fmax,        Op::Fmin,
                           Op::ClampMin,  Op::ClampMax, Op::FloorDivide, Op::TruncDivide,
                           Op::Remainder, Op::Fmod,     Op::ShiftLeft,   Op::ShiftRight,
                           Op::Pow};
  return info.rule == TypeRule::Compare || llvm::is_contained(ops, info.op);
}

bool alwaysFits(const Value& operand, DType integer) {
  const std::optional<Scalar> number = GraphBuilder::constantOf(operand);
  if (!number) return promoteTypes(operand.dtype(), integer) == integer;
  return castScalar(*number, integer) == castScalar(*number, DType::I64);
}

/// Promotion narrows a number or a tensor of rank 0 to the dtype of an integer tensor. If it may
/// not fit, as in `bytes < 256`, the op is computed in i64, and only its result wraps.
std::optional<Value> buildWithoutWrapping(GraphBuilder& builder, const OpInfo& info,
                                          llvm::ArrayRef<Value> operands) {
  if (!seesWrapping(info)) return std::nullopt;
  const DType dtype = promotedType(operands, allHostScalars(operands));
  if (categoryOf(dtype) != Category::Integer ||
      llvm::all_of(operands, [&](const Value& operand) { return alwaysFits(operand, dtype); }))
    return std::nullopt;
  ValueList wide;
  for (const Value& operand : operands) wide.push_back(convert(builder, operand, DType::I64));
  return convert(apply(info.op, wide), resultOfRule(info.rule, dtype));
}

}  // namespace

DType operandTypeFor(Op op, llvm::ArrayRef<Value> operands) {
  const OpInfo& info = infoOf(op);
  const bool on_host = allHostScalars(operands);
  const DType dtype = promotedType(operands, on_host);
  const bool is_whole = categoryOf(dtype) <= Category::Integer;
  if (is_whole && (info.rule == TypeRule::Float || info.rule == TypeRule::Complex))
    return on_host ? DType::F64 : DType::F32;
  if (info.rule == TypeRule::Rounding || ruleAccepts(info.rule, computeTypeOf(dtype))) return dtype;
  if (dtype == DType::Bool)
    throwUserError("{} does not take bools; cast to an integer first, as in i32(x)", info.name);
  if (info.rule == TypeRule::Bitwise || info.rule == TypeRule::Integer)
    throwUserError("{} needs integers, but its operands promote to {}; cast them, as in i32(x)",
                   info.name, dtypeName(dtype));
  return dtype;
}

Value apply(Op op, llvm::ArrayRef<Value> operands) {
  const OpInfo& info = infoOf(op);
  FW_INVARIANT(!info.takesDType(), "a cast needs a dtype, so apply cannot build it");
  if (std::ssize(operands) != info.arity)
    throwUserError("{} takes {} operands, but got {}", info.name, info.arity, operands.size());
  GraphBuilder& builder = GraphBuilder::of(operands);
  checkShapesFit(operands);
  if (std::optional<Value> exact = buildWithoutWrapping(builder, info, operands)) return *exact;
  if (!info.primitive) return expandDerived(op, operands);
  if (op == Op::Pow) {
    if (std::optional<Value> shortcut = expandPow(operands[0], operands[1])) return *shortcut;
  }
  switch (info.rule) {
    case TypeRule::Any: return addPrimitive(op, operands[0].dtype(), {operands[0]});
    case TypeRule::Select: return buildWhere(builder, operands);
    case TypeRule::Component: return buildComponent(op, operands[0]);
    default: return buildArithmetic(builder, info, operands);
  }
}

#define FUSEWRIGHT_ARGUMENTS_1 a
#define FUSEWRIGHT_ARGUMENTS_2 a, b
#define FUSEWRIGHT_ARGUMENTS_3 a, b, c
#define FUSEWRIGHT_DERIVED(enumerator, function, name, arity, ...) \
  Value function(FUSEWRIGHT_OPERANDS_##arity) {                    \
    return apply(Op::enumerator, {FUSEWRIGHT_ARGUMENTS_##arity});  \
  }
#define FUSEWRIGHT_PRIMITIVE FUSEWRIGHT_DERIVED
#include "fusewright/elementwise.def"
#undef FUSEWRIGHT_PRIMITIVE
#undef FUSEWRIGHT_DERIVED

}  // namespace fusewright
