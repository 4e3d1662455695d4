#include "lower/pair_arithmetic.h"

#include <cmath>

#include "indexing/value_range.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// A bf16 has 7 bits of mantissa.
constexpr int64_t code_values = 128;

bool isPairArithmetic(const Operation& operation) {
  return operation.is(Op::Add) || operation.is(Op::Sub) || operation.is(Op::Mul);
}

class Decoder {
 public:
  Decoder(const BoundGraph& bound, IterationSpace& space, DType dtype)
      : bound_(bound),
        space_(space),
        dtype_(dtype),
        unit_power_(dtype == DType::BF16 ? 128 : 1024),
        unit_power_bits_(dtype == DType::BF16 ? 0x4300 : 0x6400) {}

  /// The f32 operation's value, rounded to 16 bits.
  std::optional<int> rounded(int id) {
    if (const std::optional<Code> code = codeOf(id)) return valueOf(*code, id);
    const Operation operation = space_.operations[id];
    if (!isPairArithmetic(operation)) return std::nullopt;
    const std::optional<int> left = exact(operation.operands[0]);
    const std::optional<int> right = exact(operation.operands[1]);
    if (!left || !right) return std::nullopt;
    return apply(operation.op, dtype_, {*left, *right}, id);
  }

  bool hasCodes() const { return has_codes_; }

 private:
  /// The value `integer` + `shift`, where the integer operation is from `low` to `high`.
  struct Code {
    int integer = 0;
    int64_t low = 0;
    int64_t high = 0;
    int64_t shift = 0;
  };

  /// The f32 operation's value, if 16 bits are known to hold it.
  std::optional<int> exact(int id) {
    if (const std::optional<Code> code = codeOf(id)) return valueOf(*code, id);
    const Operation operation = space_.operations[id];
    if (operation.kind == Operation::Kind::Constant) {
      if (!sameBits(castScalar(operation.value, dtype_), operation.value)) return std::nullopt;
      return constant(operation.value, dtype_, id);
    }
    // The difference of two codes is how a zero point is subtracted.
    if (operation.is(Op::Sub) && isSmall(codeOf(operation.operands[0])) &&
        isSmall(codeOf(operation.operands[1])))
      return rounded(id);
    if (!operation.is(Op::Cast)) return std::nullopt;

    const int narrow = operation.operands[0];
    const Operation source = space_.operations[narrow];
    if (source.dtype != dtype_) return std::nullopt;
    if (!source.is(Op::Cast) || space_.operations[source.operands[0]].dtype != DType::F32)
      return narrow;
    return rounded(source.operands[0]).value_or(narrow);
  }

  static bool isSmall(const std::optional<Code>& code) {
    return code && code->low + code->shift >= -code_values &&
           code->high + code->shift <= code_values;
  }

  /// Recognizes an f32 operation that converts a code, and perhaps adds whole numbers to it.
  std::optional<Code> codeOf(int id) const {
    const Operation& operation = space_.operations[id];
    if (operation.is(Op::Cast)) return codeOfInteger(operation.operands[0]);
    if (!operation.is(Op::Add) && !operation.is(Op::Sub)) return std::nullopt;
    const Operation& term = space_.operations[operation.operands[1]];
    if (term.kind != Operation::Kind::Constant) return std::nullopt;
    const double number = std::get<double>(term.value);
    std::optional<Code> code = codeOf(operation.operands[0]);
    if (!code || number != std::trunc(number) || std::abs(number) > code_values)
      return std::nullopt;
    code->shift += static_cast<int64_t>(operation.is(Op::Add) ? number : -number);
    return isSmall(code) ? code : std::nullopt;
  }

  std::optional<Code> codeOfInteger(int id) const {
    const Operation& integer = space_.operations[id];
    if (categoryOf(integer.dtype) != Category::Integer) return std::nullopt;
    const ValueRange range = rangeOf(bound_, integer.node);
    if (!range.low || !range.high) return std::nullopt;
    // A masked load gives 0, whatever its tensor holds.
    const Code code{id, std::min<int64_t>(range.low->lowest(), 0),
                    std::max<int64_t>(range.high->highest(), 0)};
    return code.high - code.low < code_values ? std::optional(code) : std::nullopt;
  }

  /// The last place of `unit_power_` is 1. So its bits, joined with a code, are their sum.
  int valueOf(const Code& code, int origin) {
    has_codes_ = true;
    const DType stored = space_.operations[code.integer].dtype;
    int bits = code.integer;
    if (code.low != 0)
      bits = apply(Op::Sub, stored, {bits, constant(code.low, stored, origin)}, origin);
    if (stored != DType::I16) bits = apply(Op::Cast, DType::I16, {bits}, origin);
    bits = apply(Op::BitwiseOr, DType::I16, {bits, constant(unit_power_bits_, DType::I16, origin)},
                 origin);
    const auto excess = static_cast<double>(unit_power_ - code.low - code.shift);
    return apply(Op::Sub, dtype_,
                 {apply(Op::Bitcast, dtype_, {bits}, origin), constant(excess, dtype_, origin)},
                 origin);
  }

  int apply(Op op, DType dtype, llvm::SmallVector<int, 3> operands, int origin) {
    return space_.add({.kind = Operation::Kind::Elementwise,
                       .dtype = dtype,
                       .operands = std::move(operands),
                       .op = op,
                       .node = space_.operations[origin].node});
  }

  int constant(const Scalar& value, DType dtype, int origin) {
    return space_.add({.dtype = dtype, .value = value, .node = space_.operations[origin].node});
  }

  const BoundGraph& bound_;
  IterationSpace& space_;
  DType dtype_;
  int64_t unit_power_;
  int64_t unit_power_bits_;
  bool has_codes_ = false;
};

}  // namespace

std::optional<int> decodeIn16Bits(const BoundGraph& bound, IterationSpace& space, int value,
                                  DType dtype) {
  Decoder decoder(bound, space, dtype);
  const std::optional<int> result = decoder.rounded(value);
  return decoder.hasCodes() ? result : std::nullopt;
}

void computeInPairs(Kernel& kernel, const Piece& piece, int lanes) {
  const size_t count = piece.statements(kernel).size();
  for (Statement& statement : llvm::MutableArrayRef(kernel.statements).slice(piece.first, count)) {
    const Operation& operation = statement.operation;
    if (statement.kind != Statement::Kind::Compute || (statement.loops & kernel.lanes) == 0)
      continue;
    const bool is_integer = operation.dtype == DType::I16;
    const bool is_float = operation.dtype == DType::F16 || operation.dtype == DType::BF16;
    const bool widens_bytes = is_integer && operation.is(Op::Cast) &&
                              kernel.variables[operation.operands[0]].dtype == DType::U8;
    if (widens_bytes || (is_integer && operation.is(Op::BitwiseOr)) ||
        (is_float && isPairArithmetic(operation)))
      statement.width = lanes;
  }
}

bool isComputedInPairs(const Statement& statement) {
  const Operation& operation = statement.operation;
  if (statement.width == 1 || !does(statement, Operation::Kind::Elementwise)) return false;
  return operation.dtype == DType::I16 || isPairArithmetic(operation);
}

}  // namespace fusewright
