#include "cuda/spelling.h"

#include <bit>
#include <cmath>

#include "llvm/ADT/StringExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

constexpr size_t max_identifier_length = 40;

std::string realLiteral(double value, DType dtype) {
  const bool is_double = dtype == DType::F64;
  const auto single = static_cast<float>(value);
  if (!std::isfinite(value)) {
    return is_double ? fmt::format("bitCast<f64>({:#x}ull)", std::bit_cast<uint64_t>(value))
                     : fmt::format("bitCast<f32>({:#x}u)", std::bit_cast<uint32_t>(single));
  }
  std::string text = is_double ? fmt::format("{}", value) : fmt::format("{}", single);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return is_double ? text : text + "f";
}

std::string_view infixFor(Op op, DType operand_type) {
  // On integers these would overflow or widen, where the op must wrap.
  const bool real = categoryOf(operand_type) == Category::Float;
  switch (op) {
    case Op::Add: return real ? "+" : "";
    case Op::Sub: return real ? "-" : "";
    case Op::Mul: return real ? "*" : "";
    case Op::Div: return "/";
    case Op::Eq: return "==";
    case Op::Ne: return "!=";
    case Op::Lt: return "<";
    case Op::Le: return "<=";
    case Op::Gt: return ">";
    case Op::Ge: return ">=";
    default: return "";
  }
}

}  // namespace

std::string identifierFrom(std::string_view text, std::string_view fallback) {
  std::string name;
  for (const char c : text.substr(0, max_identifier_length)) {
    if (llvm::isAlpha(c) || (llvm::isDigit(c) && !name.empty()))
      name += c;
    else if (!name.empty() && name.back() != '_')
      name += '_';
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? std::string(fallback) : name;
}

std::string typeName(const Variable& variable) {
  const std::string_view element = dtypeName(variable.dtype);
  if (const std::optional<Cover>& cover = variable.cover) {
    return fmt::format("Cover<{}, {}, {}, {}, {}>", element, cover->length, cover->width,
                       cover->alignment, cover->buffer_alignment);
  }
  if (variable.is_address) return fmt::format("Address<{}>", element);
  if (!variable.combiner) return std::string(variable.is_index ? "Index" : element);
  const std::string_view position = dtypeName(variable.position_type);
  switch (*variable.combiner) {
    case Combiner::Sum: return fmt::format("Sum<{}>", element);
    case Combiner::Prod: return fmt::format("Prod<{}>", element);
    case Combiner::Max: return fmt::format("Max<{}>", element);
    case Combiner::Min: return fmt::format("Min<{}>", element);
    case Combiner::ArgMax: return fmt::format("ArgMax<{}, {}>", element, position);
    case Combiner::ArgMin: return fmt::format("ArgMin<{}, {}>", element, position);
    case Combiner::Welford: return fmt::format("Welford<{}>", element);
    case Combiner::MaxSumExp: return fmt::format("MaxSumExp<{}>", element);
    case Combiner::LogSumExp: return fmt::format("LogSumExp<{}>", element);
  }
  FW_BUG("unknown combiner");
}

std::string_view partName(Combiner combiner, int part) {
  if (combiner == Combiner::Welford) return std::array{"mean", "deviations", "count"}[part];
  if (combiner == Combiner::MaxSumExp) return part == 0 ? "max" : "sum";
  return part == 0 ? "value" : "position";
}

Expression literal(const Scalar& value, DType dtype) {
  const std::string_view type = dtypeName(dtype);
  if (const auto* truth = std::get_if<bool>(&value)) return {*truth ? "true" : "false"};
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    // The least i64 is no literal: the minus would apply to a number that is out of range.
    if (*integer == std::numeric_limits<int64_t>::min()) return {"i64(1ull << 63)"};
    return {fmt::format("{}({})", type, *integer)};
  }
  if (const auto* complex = std::get_if<std::complex<double>>(&value)) {
    const DType part = dtype == DType::C64 ? DType::F32 : DType::F64;
    return {fmt::format("{}{{{}, {}}}", type, realLiteral(complex->real(), part),
                        realLiteral(complex->imag(), part))};
  }
  // Zero is written without a conversion, which is inline PTX that ptxas would repeat at each use.
  if ((dtype == DType::F16 || dtype == DType::BF16) && sameBits(value, 0.0))
    return {fmt::format("{}()", type)};
  const std::string real = realLiteral(std::get<double>(value), dtype);
  if (isNarrowFloat(dtype)) return {fmt::format("{}({})", type, real)};
  return {real, real.starts_with('-')};
}

Expression elementwise(const Operation& operation, DType operand_type,
                       llvm::ArrayRef<Expression> operands) {
  const Op op = operation.op;
  const bool from_float = categoryOf(operand_type) == Category::Float;
  if (const std::string_view infix = infixFor(op, operand_type); !infix.empty())
    return {fmt::format("{} {} {}", operands[0].asOperand(), infix, operands[1].asOperand()), true};
  if (op == Op::Neg && from_float) return {"-" + operands[0].asOperand(), true};
  if (op == Op::Where)
    return {fmt::format("{} ? {} : {}", operands[0].asOperand(), operands[1].asOperand(),
                        operands[2].asOperand()),
            true};

  std::string function(infoOf(op).function);
  if (op == Op::Bitcast) function += fmt::format("<{}>", dtypeName(operation.dtype));
  if (op == Op::Cast) {
    function = dtypeName(operation.dtype);
    if (operation.saturates) function += "::saturating";
    if (from_float && categoryOf(operation.dtype) == Category::Integer)
      function = "toInteger<" + function + ">";
  }
  const auto texts =
      llvm::map_range(operands, [](const Expression& operand) { return operand.text; });
  return {fmt::format("{}({})", function, llvm::join(texts, ", "))};
}

}  // namespace fusewright
