#include "cpu/lookups.h"

#include "cpu/casts.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/IR/Constant.h"
#include "support/dtype.h"

namespace fusewright::cpu {
namespace {

constexpr int table_entries = 16;
// The shuffles of x86 move bytes only within each half of a 32-byte register.
constexpr int half_register_bytes = 16;
// No decoding has more steps, and the limit keeps the search linear.
constexpr size_t max_decoding_steps = 40;

/// Whether the op is as a rule generated without a branch or a call, so that LLVM can hoist it.
bool isStraightArithmetic(const Operation& operation) {
  return operation.kind == Operation::Kind::Elementwise &&
         llvm::is_contained(
             {Op::Cast, Op::Bitcast, Op::Neg, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Eq, Op::Ne,
              Op::Lt, Op::Le, Op::Gt, Op::Ge, Op::Where, Op::BitwiseAnd, Op::BitwiseOr,
              Op::BitwiseXor, Op::ShiftLeft, Op::ShiftRight},
             operation.op);
}

std::optional<int64_t> integerConstant(const Kernel& kernel, int variable) {
  for (const Statement& statement : kernel.statements) {
    if (statement.result != variable || !does(statement, Operation::Kind::Constant)) continue;
    if (const auto* number = std::get_if<int64_t>(&statement.operation.value)) return *number;
  }
  return std::nullopt;
}

/// Whether the operation loads an element of a vector, at a position that a variable holds.
bool readsTable(const Kernel& kernel, const Operation& load) {
  if (load.kind != Operation::Kind::Load || kernel.buffers[load.buffer].packed ||
      !load.mask.always() || load.index.terms().size() != 1)
    return false;
  const auto& [atom, factor] = load.index.terms()[0];
  return atom->source >= 0 && factor == 1 && load.index.constant() == 0;
}

/// `pshufb`: the bytes of a table of 16 at these places.
Vector pickBytes(const Vector& table, const Vector& places) {
  const char* instruction = places.lanes() == half_register_bytes ? "llvm.x86.ssse3.pshuf.b.128"
                                                                  : "llvm.x86.avx2.pshuf.b";
  const Vector in_each_half = places.lanes() == table.lanes() ? table : join({table, table});
  return table.code().call(instruction, u8, {in_each_half, places});
}

/// `punpckl` and `punpckh`: lanes of twice the width, whose low bits come from `low`. The first
/// result takes the first lanes of each half of the register, and the second result the others.
std::array<Vector, 2> interleave(const Vector& low, const Vector& high) {
  const int lanes = low.lanes();
  const int per_half = half_register_bytes / low.type().bytes();
  const auto take = [&](int first) {
    llvm::SmallVector<int, 32> places;
    for (int half = 0; half < lanes; half += per_half) {
      for (const int lane : llvm::seq(half + first, half + first + per_half / 2))
        places.append({lane, lanes + lane});
    }
    return join({low, high}).shuffle(places).as(Type::unsignedOf(2 * low.type().bits));
  };
  return {take(0), take(per_half / 2)};
}

/// The f32 entries of the table at 16 or 32 places. Each of their bytes is looked up by itself.
Vector pickEntries(const Vector& table, Vector places, bool holds_bf16) {
  // Interleaving keeps the halves apart, so the places are first dealt out to them in fours.
  if (places.lanes() > half_register_bytes)
    places = places.as(u32).shuffle({0, 2, 4, 6, 1, 3, 5, 7}).as(u8);
  const auto byte = [&](int number) {
    if (holds_bf16 && number < 2) return places.alike(0);
    return pickBytes(table.as(u8).slice(number, table_entries, f32.bytes()), places);
  };
  const auto lows = interleave(byte(0), byte(1));
  const auto highs = interleave(byte(2), byte(3));
  Vectors registers;
  for (const auto& [low, high] : llvm::zip_equal(lows, highs))
    llvm::append_range(registers, interleave(low, high));
  return join(registers).as(f32);
}

}  // namespace

Lookups::Lookups(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions,
                 const Indices& indices, const Variables& variables, const StatementWriter& writer)
    : code_(code), kernel_(kernel), indices_(indices), variables_(variables), writer_(writer) {
  if (!code.target().shuffles_bytes || indices.lanes() < table_entries / 2) return;
  for (const Region& region : regions) {
    Functions known;
    for (const Statement& statement : region.statements) {
      const int result = statement.result;
      if (statement.kind != Statement::Kind::Compute || result < 0 ||
          !indices.hasLanes(statement.loops) || !statement.branch.always())
        continue;
      if (const std::optional<Function> function = extend(known, statement)) {
        known[result] = *function;
        if (statement.operation.dtype != DType::F32) continue;
        functions_[result] = *function;
        functions_[result].is_costly = isCostly(*function, region);
      } else if (const std::optional<int> lowest = lowestOfCode(statement)) {
        known[result] = {.code = result, .lowest = *lowest};
      }
    }
  }
}

/// If the statement's result is a code, the first of 16 consecutive numbers that it lies among.
std::optional<int> Lookups::lowestOfCode(const Statement& statement) const {
  const Operation& operation = statement.operation;
  if (bitsOf(operation.dtype) == 4) return 0;
  if (!operation.is(Op::BitwiseAnd) && !operation.is(Op::ShiftRight)) return std::nullopt;
  const std::optional<int64_t> number = integerConstant(kernel_, operation.operands[1]);
  if (!number || *number < 0) return std::nullopt;
  if (operation.is(Op::BitwiseAnd))
    return *number < table_entries ? std::optional(0) : std::nullopt;
  if (*number < bitsOf(operation.dtype) - 4) return std::nullopt;
  return registerType(operation.dtype).isSigned() ? -table_entries / 2 : 0;
}

/// The statement's result as a function of a code, if each operand is a scalar or such a function.
std::optional<Lookups::Function> Lookups::extend(const Functions& known,
                                                 const Statement& statement) const {
  const Operation& operation = statement.operation;
  if (!isStraightArithmetic(operation) && !operation.is_proven && !readsTable(kernel_, operation))
    return std::nullopt;
  std::optional<Function> function;
  Dependencies scalar_loops = 0;
  for (const int operand : inputsOf(operation)) {
    if (const Dependencies loops = kernel_.variables[operand].loops; !indices_.hasLanes(loops)) {
      scalar_loops |= loops;
      continue;
    }
    const auto source = known.find(operand);
    if (source == known.end() || (function && function->code != source->second.code))
      return std::nullopt;
    if (!function) function = source->second;
    function->steps.set_union(source->second.steps);
    scalar_loops |= source->second.scalar_loops;
  }
  if (!function || function->steps.size() >= max_decoding_steps) return std::nullopt;
  function->steps.insert(&statement);
  function->scalar_loops |= scalar_loops;
  return function;
}

/// A lookup takes about as long as three simple ops. So it replaces only steps that gather, or that
/// convert a narrow float, and only if each table serves several times as many elements as it has.
bool Lookups::isCostly(const Function& function, const Region& region) const {
  const bool is_costly = llvm::any_of(function.steps, [&](const Statement* step) {
    const Operation& operation = step->operation;
    if (!operation.is(Op::Cast)) return operation.isAccess();
    const DType from = kernel_.variables[operation.operands[0]].dtype;
    return isNarrowFloat(from) && from != DType::U4 && from != DType::I4;
  });
  int64_t uses = indices_.lanes();
  for (const Loop& loop : llvm::reverse(kernel_.loops)) {
    const Dependencies own = loop.variable->dependencies;
    if ((own & region.loops) == 0) continue;
    if ((own & function.scalar_loops) != 0 || region.innermost != 0) break;
    uses *= loop.count.value;
  }
  return is_costly && (function.scalar_loops == 0 || uses >= 2 * table_entries);
}

/// Entry i is for the code whose lowest four bits are i.
Vector Lookups::tableOf(const Function& function) const {
  llvm::SmallVector<int, table_entries> codes;
  for (const int bits : llvm::seq(table_entries))
    codes.push_back(bits < function.lowest + table_entries ? bits : bits - table_entries);
  std::map<int, Vector> tables;
  tables[function.code] = code_.constants(variables_.get(function.code).type(), codes);
  for (const Statement* step : function.steps) {
    const Operation& operation = step->operation;
    Vectors operands;
    for (const int operand : inputsOf(operation))
      operands.push_back(tables.contains(operand) ? tables.at(operand) : variables_.get(operand));
    if (operation.isAccess())
      tables[step->result] = loadEntries(operation, operands[0]);
    else
      tables[step->result] = operation.is_proven ? operands[0] : writer_.compute(*step, operands);
  }
  return tables.at(function.steps.back()->result);
}

/// Not every code need occur, so a position may lie outside the buffer. It is then clamped.
Vector Lookups::loadEntries(const Operation& load, const Vector& positions) const {
  const Type type = memoryType(load.dtype);
  const Vector last = indices_.number(kernel_.buffers[load.buffer].end) - 1;
  const Vector base = indices_.parameter(Parameter::Kind::Pointer, load.buffer);
  Vectors entries;
  for (const int lane : llvm::seq(table_entries)) {
    const Vector position = atLeast(atMost(positions.lane(lane).to(i64), last), 0);
    entries.push_back(code_.load(base.plusBytes(position * type.bytes()), type));
  }
  return vectorOf(entries).to(registerType(load.dtype));
}

std::optional<Vector> Lookups::lookUp(int variable) const {
  const auto found = functions_.find(variable);
  if (found == functions_.end()) return std::nullopt;
  const Function& function = found->second;
  // Two bytes of a constant table are looked up faster than a byte is widened and converted.
  const bool converts_bytes = bytesOf(kernel_.variables[function.code].dtype) == 1 &&
                              function.scalar_loops == 0 && indices_.lanes() >= table_entries;
  if (!function.is_costly && !converts_bytes) return std::nullopt;
  const Vector table = tableOf(function);
  const auto* low_bits = llvm::dyn_cast<llvm::Constant>((table.as(u32) & 0xffff).value());
  const bool is_short = low_bits != nullptr && low_bits->isNullValue();
  if (!function.is_costly && !is_short) return std::nullopt;

  const Vector places = variables_.get(function.code).to(u8) & (table_entries - 1);
  const bool fits_a_register = code_.target().vector_bytes >= table_entries * f32.bytes();
  const int width = fits_a_register
                        ? table_entries
                        : std::clamp(places.lanes(), half_register_bytes, 2 * half_register_bytes);
  const bool holds_bf16 = is_short || writer_.holdsBf16(variable);
  Vectors parts;
  for (int first = 0; first < places.lanes(); first += width) {
    const Vector part = places.slice(first, width);
    parts.push_back(fits_a_register ? permute(table, part.to(u32))
                                    : pickEntries(table, part, holds_bf16));
  }
  return join(parts).slice(0, places.lanes());
}

}  // namespace fusewright::cpu
