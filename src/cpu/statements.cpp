#include "cpu/statements.h"

#include "cpu/access.h"
#include "cpu/casts.h"
#include "cpu/elementwise.h"

namespace fusewright::cpu {

using Kind = Statement::Kind;
using Does = Operation::Kind;

/// Finds the f32 variables whose values a bf16 holds exactly, such as the relu or the negation of a
/// bf16. Their casts to bf16 skip the rounding, which takes more instructions than such an op.
static std::vector<bool> findBf16Values(const Kernel& kernel) {
  std::vector<bool> found(kernel.variables.size());
  const auto is_found = [&](int variable) -> bool { return found[variable]; };
  for (const Statement& statement : kernel.statements) {
    const Operation& operation = statement.operation;
    if (statement.kind != Kind::Compute || statement.result < 0) continue;
    const llvm::ArrayRef<int> operands = operation.operands;
    const bool picks = llvm::is_contained(
        {Op::Cast, Op::Clone, Op::Neg, Op::Abs, Op::Maximum, Op::Minimum, Op::Where}, operation.op);
    if (operation.dtype != DType::F32)
      found[statement.result] = operation.dtype == DType::BF16 || operation.dtype == DType::Bool;
    else if (operation.kind == Does::Constant)
      found[statement.result] = sameBits(operation.value, castScalar(operation.value, DType::BF16));
    else if (operation.kind == Does::Select || (operation.kind == Does::Elementwise && picks))
      found[statement.result] = llvm::all_of(operands, is_found);
  }
  return found;
}

StatementWriter::StatementWriter(Code& code, const Kernel& kernel, const Indices& indices,
                                 const Variables& variables)
    : code_(code),
      kernel_(kernel),
      indices_(indices),
      variables_(variables),
      holds_bf16_(findBf16Values(kernel)) {
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.kind == Parameter::Kind::Random) random_ = loadRandomSource(code, indices);
    if (parameter.kind == Parameter::Kind::HostValue)
      host_values_[parameter.number.value] = code.load(
          indices.addressOf(parameter.kind, parameter.number), memoryType(parameter.dtype));
  }
}

void StatementWriter::write(const Statement& statement) const {
  const Operation& operation = statement.operation;
  const int result = statement.result;
  if (operation.isAccess()) return access(statement);
  if (statement.kind == Kind::Compute) return variables_.set(result, valueOf(statement));
  if (statement.kind == Kind::Advance) return advance(statement);
  if (statement.kind == Kind::ScanInWarp) return takeCarry(statement);

  const Combining& how = variables_.combining(result);
  if (statement.kind == Kind::Start) return variables_.set(result, how.identity(code_));
  const Vectors state = variables_.parts(result);
  const Vectors operands = operandsOf(operation);
  switch (statement.kind) {
    case Kind::Survey: return update(statement, how.survey(state, operands[0]));
    case Kind::Center: return update(statement, how.center(state));
    case Kind::Accumulate: return update(statement, how.add(state, operands));
    case Kind::Merge: return update(statement, how.merge(state, operands));
    default: FW_BUG("a CPU has no other threads to wait for");
  }
}

Vectors StatementWriter::operandsOf(const Operation& operation) const {
  Vectors operands;
  for (const int operand : operation.operands) operands.append(variables_.parts(operand));
  return operands;
}

void StatementWriter::access(const Statement& statement) const {
  const Operation& operation = statement.operation;
  const Access access(code_, indices_, operation, kernel_.buffers[operation.buffer],
                      indices_.hasLanes(statement.loops) ? indices_.lanes() : 1);
  if (operation.kind == Does::Load) return variables_.set(statement.result, access.load());
  Vectors values = operandsOf(operation);
  for (Vector& value : values) value = value.to(memoryType(operation.dtype));
  if (operation.accumulates) return access.accumulate(values[0]);
  statement.kind == Kind::StoreRecords ? access.storeRecords(values) : access.store(values[0]);
}

Vector StatementWriter::valueOf(const Statement& statement) const {
  const Operation& operation = statement.operation;
  const Vectors operands = operandsOf(operation);
  switch (operation.kind) {
    case Does::Constant: return literal(code_, operation.value, operation.dtype);
    case Does::HostValue: return host_values_.at(operation.node);
    case Does::Index: return indices_(operation.index);
    case Does::Random: return randomBits(random_, indices_, operation);
    case Does::Select: return select(indices_(operation.mask), operands[0], operands[1]);
    case Does::CheckIndex: return checkIndex(operation);
    case Does::Part: return finished(operation.operands[0])[operation.part];
    case Does::Elementwise: break;
    default: FW_BUG("an operation has no value");
  }
  const DType dtype = kernel_.variables[operation.operands[0]].dtype;
  if (operation.op == Op::Bitcast) return operands[0].as(registerType(operation.dtype));
  if (operation.op != Op::Cast) return elementwise(operation.op, dtype, operands);
  return cast(operands[0],
              {dtype, operation.dtype, operation.saturates,
               kernel_.variables[statement.result].is_packed, holds_bf16_[operation.operands[0]]});
}

Vector StatementWriter::checkIndex(const Operation& check) const {
  const Vector index = variables_.get(check.operands[0]).to(i64);
  if (check.is_proven) return index;
  const Vector is_inside = index.as(u64) < indices_(check.index).to(u64);
  code_.branch(anyLane(~is_inside & indices_(check.mask)), Code::Odds::Rarely, [&] {
    code_.store(indices_.parameter(Parameter::Kind::ErrorFlag),
                code_.constant(i32, check.node + 1));
  });
  return select(is_inside, index, -1);
}

Vectors StatementWriter::finished(int state) const {
  const Vectors parts = variables_.parts(state);
  return variables_.spreadsRow(state) ? variables_.combining(state).mergeLanes(parts) : parts;
}

void StatementWriter::update(const Statement& statement, const Vectors& updated) const {
  const Predicate& mask = statement.operation.mask;
  const auto update_some_lanes = [&] {
    if (!indices_.hasLanes(mask.dependencies())) return;
    Vectors parts = variables_.parts(statement.result);
    for (auto [part, next] : llvm::zip_equal(parts, updated))
      part = select(indices_(mask), next, part);
    variables_.set(statement.result, parts);
  };
  code_.branch(
      indices_.inAllLanes(mask), Code::Odds::Mostly,
      [&] { variables_.set(statement.result, updated); }, update_some_lanes);
}

/// One step of a scan. The vector's state, which was its total, becomes the prefix before the
/// vector. The total is added to the carry.
void StatementWriter::takeCarry(const Statement& statement) const {
  const int carry = statement.operation.operands[0];
  const Vectors before = variables_.parts(carry);
  const Combining& how = variables_.combining(carry);
  if (how.scansSequentially() && variables_.spreadsRow(statement.result))
    variables_.set(carry, how.scanOneByOne(before[0], variables_.get(statement.result)).back());
  else
    variables_.set(carry, how.merge(before, finished(statement.result)));
  variables_.set(statement.result, before);
}

void StatementWriter::advance(const Statement& statement) const {
  const int state = statement.operation.operands[0];
  const Combining& how = variables_.combining(state);
  const Vector before = variables_.get(state);
  Vector x = variables_.get(statement.operation.operands[1]);
  if (variables_.spreadsRow(state)) {
    x = x.spread(indices_.lanes());
    if (how.scansSequentially())
      return variables_.set(statement.result, vectorOf(how.scanOneByOne(before.lane(0), x)));
    x = how.scanLanes(x);
  }
  variables_.set(statement.result, how.add({before}, {x}));
}

}  // namespace fusewright::cpu
