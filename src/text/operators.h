// The operators of .fuse text, which are Python's.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ir/op_table.h"

namespace fusewright::text {

/// How tightly an operator binds, from the loosest to the tightest.
enum class Precedence : uint8_t {
  Comparison,
  Or,
  Xor,
  And,
  Shift,
  Sum,
  Product,
  Unary,
  Power,
  Atom
};

inline Precedence tighter(Precedence precedence) {
  return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

struct Operator {
  std::string_view symbol;
  /// The matrix product has none.
  std::optional<Op> op;
  Precedence precedence;
};

constexpr auto operator_table = std::to_array<Operator>({
    {"==", Op::Eq, Precedence::Comparison},    {"!=", Op::Ne, Precedence::Comparison},
    {"<", Op::Lt, Precedence::Comparison},     {"<=", Op::Le, Precedence::Comparison},
    {">", Op::Gt, Precedence::Comparison},     {">=", Op::Ge, Precedence::Comparison},
    {"|", Op::BitwiseOr, Precedence::Or},      {"^", Op::BitwiseXor, Precedence::Xor},
    {"&", Op::BitwiseAnd, Precedence::And},    {"<<", Op::ShiftLeft, Precedence::Shift},
    {">>", Op::ShiftRight, Precedence::Shift}, {"+", Op::Add, Precedence::Sum},
    {"-", Op::Sub, Precedence::Sum},           {"*", Op::Mul, Precedence::Product},
    {"/", Op::Div, Precedence::Product},       {"//", Op::FloorDivide, Precedence::Product},
    {"%", Op::Remainder, Precedence::Product}, {"@", std::nullopt, Precedence::Product},
    {"-", Op::Neg, Precedence::Unary},         {"~", Op::BitwiseNot, Precedence::Unary},
    {"**", Op::Pow, Precedence::Power},
});

/// The operator with this symbol and number of operands, or null.
inline const Operator* findOperator(std::string_view symbol, int arity) {
  for (const Operator& row : operator_table) {
    if (row.symbol == symbol && (row.precedence == Precedence::Unary) == (arity == 1)) return &row;
  }
  return nullptr;
}

/// The operator for the op, or null if the op is spelled as a call.
inline const Operator* findOperator(Op op) {
  for (const Operator& row : operator_table) {
    if (row.op == op) return &row;
  }
  return nullptr;
}

}  // namespace fusewright::text
