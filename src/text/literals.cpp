#include "text/literals.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "support/dtype.h"
#include "text/diagnostics.h"

namespace fusewright::text {
namespace {

using Kind = Expression::Kind;
using Complex = std::complex<double>;
using Folded = std::optional<Term::Content>;

constexpr double quiet_nan = std::numeric_limits<double>::quiet_NaN();

/// `digits` is the token with its sign, and without its prefix, suffix and underscores.
template <class Number, class... Base>
Number readNumber(const Token& token, const std::string& digits, Base... base) {
  Number number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base...);
  if (stop != end || error == std::errc::invalid_argument) {
    throwAt(token.location, "{} is not a number; write one such as 12, 0xff, 1.5, 1e-6 or 2j",
            inQuotes(token.text));
  }
  if (error == std::errc::result_out_of_range) {
    throwAt(token.location, "{} does not fit in {}", inQuotes(token.text),
            std::is_integral_v<Number> ? "i64; write it as a float, such as 1e19"
                                       : "f64; write inf or 0.0");
  }
  return number;
}

/// Reading the sign with the digits lets the least i64 be written.
Term::Content numberContent(const Token& token, const std::string& sign) {
  std::string spelling = llvm::StringRef(token.text).lower();
  llvm::erase(spelling, '_');
  llvm::StringRef digits = spelling;
  if (digits.consume_front("0x"))
    return Extent(readNumber<int64_t>(token, sign + digits.str(), 16));
  if (digits.consume_back("j"))
    return Scalar(Complex(0, readNumber<double>(token, sign + digits.str())));
  if (llvm::all_of(digits, llvm::isDigit))
    return Extent(readNumber<int64_t>(token, sign + spelling));
  return Scalar(readNumber<double>(token, sign + spelling));
}

Folded wordContent(const Token& word) {
  if (word.is("true") || word.is("True")) return Scalar(true);
  if (word.is("false") || word.is("False")) return Scalar(false);
  if (word.is("inf")) return Scalar(std::numeric_limits<double>::infinity());
  if (word.is("nan")) return Scalar(quiet_nan);
  if (word.is("None")) return Term::None();
  if (const std::optional<DType> dtype = dtypeFromName(word.text)) return *dtype;
  return std::nullopt;
}

Folded literalContent(const Expression& expression) {
  const Token& token = expression.token;
  if (expression.kind == Kind::Name) return wordContent(token);
  if (expression.kind == Kind::Number) return numberContent(token, "");
  if (expression.kind == Kind::String) return Term::String{token.text};
  if (expression.kind == Kind::List && expression.children.empty()) return listTerm({}, {}).content;
  if (expression.kind == Kind::Unary && token.is("-") &&
      expression.children[0].kind == Kind::Number)
    return numberContent(expression.children[0].token, "-");
  return std::nullopt;
}

/// factor * base ** exponent, for a constant exponent. Like a product, it throws if it overflows.
Folded foldPower(Extent factor, const Extent& base, const Extent& exponent) {
  int64_t count = exponent.constant().value_or(-1);
  if (count < 0) return std::nullopt;
  // Only 0, 1 and -1 survive 64 steps, and then just the parity matters.
  if (count > 64) count = 64 + count % 2;
  for (int64_t i = 0; i < count; ++i) factor = factor * base;
  return factor;
}

Folded foldExtents(Op op, const Extent& a, const Extent& b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::FloorDivide: return a / b;
    case Op::Remainder: return a - a / b * b;
    case Op::Pow: return a.constant() ? foldPower(1, a, b) : std::nullopt;
    case Op::ShiftLeft: return foldPower(a, 2, b);
    default: return std::nullopt;
  }
}

template <class Number>
Folded foldNumbers(Op op, const Scalar& left, const Scalar& right) {
  const DType dtype = dtypeOf(Number());
  const Number a = std::get<Number>(castScalar(left, dtype));
  const Number b = std::get<Number>(castScalar(right, dtype));
  switch (op) {
    case Op::Add: return Scalar(a + b);
    case Op::Sub: return Scalar(a - b);
    case Op::Mul: return Scalar(a * b);
    case Op::Div: return Scalar(a / b);
    case Op::Pow: return Scalar(std::pow(a, b));
    default: return std::nullopt;
  }
}

Folded foldNegation(const Term& operand) {
  if (const auto* extent = operand.get<Extent>()) return 0 - *extent;
  if (const auto* real = std::get_if<double>(operand.get<Scalar>())) return Scalar(-*real);
  if (const auto* number = std::get_if<Complex>(operand.get<Scalar>())) return Scalar(-*number);
  return std::nullopt;
}

bool isRealOrInteger(const Scalar& value) {
  return std::holds_alternative<double>(value) || std::holds_alternative<int64_t>(value);
}

Folded foldBinary(Op op, const Term& left, const Term& right) {
  if (left.get<Extent>() && right.get<Extent>()) {
    if (Folded folded = foldExtents(op, *left.get<Extent>(), *right.get<Extent>())) return folded;
  }
  const std::optional<Scalar> a = numberOf(left);
  const std::optional<Scalar> b = numberOf(right);
  if (!a || !b || dtypeOf(*a) == DType::Bool || dtypeOf(*b) == DType::Bool) return std::nullopt;
  if (!isRealOrInteger(*a) || !isRealOrInteger(*b)) return foldNumbers<Complex>(op, *a, *b);
  if (op != Op::Complex) return foldNumbers<double>(op, *a, *b);
  return Scalar(Complex(std::get<double>(castScalar(*a, DType::F64)),
                        std::get<double>(castScalar(*b, DType::F64))));
}

std::string realLiteral(double value) {
  if (!std::isnan(value)) return scalarText(value);
  const std::string sign = std::signbit(value) ? "-" : "";
  const double magnitude = std::fabs(value);
  if (sameBits(magnitude, quiet_nan)) return sign + "nan";
  return fmt::format("{}f64_from_bits({:#x})", sign, std::bit_cast<uint64_t>(magnitude));
}

}  // namespace

std::optional<Term> literalTerm(const Expression& expression) {
  Folded content = literalContent(expression);
  if (!content) return std::nullopt;
  return Term{std::move(*content), expression.token.location};
}

std::optional<Term::Content> foldOperator(Op op, llvm::ArrayRef<Term> operands) {
  if (op == Op::Neg) return foldNegation(operands[0]);
  if (operands.size() == 2) return foldBinary(op, operands[0], operands[1]);
  return std::nullopt;
}

std::string literalText(const Scalar& value) {
  if (const auto* real = std::get_if<double>(&value)) return realLiteral(*real);
  if (const auto* number = std::get_if<Complex>(&value))
    return fmt::format("complex({}, {})", realLiteral(number->real()), realLiteral(number->imag()));
  return scalarText(value);
}

std::string escape(std::string_view text) {
  std::string spelling = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') spelling += '\\';
    // A string is one line of text.
    spelling += llvm::isASCII(c) && !llvm::isPrint(c) ? ' ' : c;
  }
  return spelling + '"';
}

std::string unescape(std::string_view spelling) {
  std::string text;
  for (size_t i = 1; i + 1 < spelling.size(); ++i) {
    if (spelling[i] == '\\') ++i;
    text += spelling[i];
  }
  return text;
}

}  // namespace fusewright::text
