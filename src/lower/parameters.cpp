#include <limits>

#include "lower/matmul_program.h"

namespace fusewright {
namespace {

constexpr int64_t max_i32 = std::numeric_limits<int32_t>::max();

class ParameterFinder {
 public:
  ParameterFinder(Kernel& kernel, const BoundGraph& bound) : kernel_(kernel), bound_(bound) {}

  void visit(const Statement& statement) {
    forEachIndex(statement, [&](const IndexExpr& expr) { visitIndex(expr); });
    const Operation& operation = statement.operation;
    if (kernel_.isForCpu() && does(statement, Operation::Kind::Load) &&
        ((operation.mask.dependencies() & kernel_.lanes) != 0 || operation.index.isIndirect()))
      needBounds(kernel_.buffers[operation.buffer]);
    if (statement.kind == Statement::Kind::LoadCover) {
      needBounds(kernel_.buffers[operation.buffer]);
      const Cover& cover = kernel_.variables[statement.result].cover.value();
      const int reach = std::max(cover.packets(), 2) * cover.width;
      needBitsFor(operation.index + reach);
      needBitsFor(operation.index - reach);
    }
    if (operation.isAccess() && !kernel_.buffers[operation.buffer].shared) {
      needPointer(operation.buffer).written |= operation.kind == Operation::Kind::Store;
    } else if (operation.kind == Operation::Kind::HostValue) {
      need({Parameter::Kind::HostValue, operation.node, operation.dtype,
            nameOfHostValue(operation.node)});
    } else if (operation.kind == Operation::Kind::Random) {
      need({Parameter::Kind::Random});
    } else if (operation.kind == Operation::Kind::CheckIndex && !operation.is_proven) {
      need({Parameter::Kind::ErrorFlag});
    }
  }

  void visitIndex(const IndexExpr& expr) {
    needBitsFor(expr);
    forEachDivision(expr, seen_, [&](const Atom& division) {
      needNumbers(division.dividend);
      needNumber(Parameter::Kind::Divisor, division.denominator);
    });
    needNumbers(expr);
  }

  Parameter& needPointer(int number) {
    const Buffer& buffer = kernel_.buffers[number];
    return need({Parameter::Kind::Pointer, number, buffer.dtype, buffer.name});
  }

 private:
  Parameter& need(Parameter parameter) {
    for (Parameter& known : kernel_.parameters) {
      if (known.kind == parameter.kind && known.number == parameter.number) return known;
    }
    return kernel_.parameters.emplace_back(std::move(parameter));
  }

  /// Widens the indices if the typical call needs 64 bits. If only some calls of the plan do, it
  /// records a limit on the calls that the kernel serves.
  void needBitsFor(const IndexExpr& expr) {
    const Quantity reach = reachOf(expr);
    if (reach.value > max_i32) kernel_.index_bits = 64;
    if (reach.highest() > max_i32 && !llvm::is_contained(kernel_.reaches, reach))
      kernel_.reaches.push_back(reach);
  }

  /// Needs the buffer's bounds, for a load that reads past its elements where that stays in bounds.
  void needBounds(const Buffer& buffer) {
    needNumber(Parameter::Kind::Size, buffer.first);
    needNumber(Parameter::Kind::Size, buffer.end);
    needBitsFor(buffer.end - buffer.first);
  }

  void needNumbers(const IndexExpr& expr) {
    needNumber(Parameter::Kind::Size, expr.constant());
    for (const IndexExpr::Term& term : expr.terms()) needNumber(Parameter::Kind::Size, term.factor);
  }

  void needNumber(Parameter::Kind kind, Quantity quantity) {
    if (!quantity.dynamic) return;
    Parameter& parameter = need({kind, withoutSign(quantity)});
    for (const auto& [name, value] : bound_.sizes()) {
      if (value == parameter.number.value) parameter.name = name;
    }
  }

  /// A scalar usually arrives through a cast, which has no name of its own.
  std::string nameOfHostValue(NodeId id) const {
    const Node& node = bound_.graph()[id];
    return node.name.empty() && node.operands.size() == 1 ? bound_.graph()[node.operands[0]].name
                                                          : node.name;
  }

  Kernel& kernel_;
  const BoundGraph& bound_;
  llvm::SmallPtrSet<const Atom*, 16> seen_;
};

}  // namespace

std::vector<int> inputsOf(llvm::ArrayRef<Statement> statements) {
  std::vector<int> inputs;
  for (const Statement& statement : statements)
    llvm::append_range(inputs, inputsOf(statement.operation));
  return inputs;
}

void insertOnceBefore(std::vector<Statement>& code, Statement::Kind wait,
                      llvm::function_ref<bool(const Statement&)> needs_it) {
  auto loop = code.end();
  for (auto statement = code.begin(); statement != code.end(); ++statement) {
    if (statement->kind == Statement::Kind::BeginLoop ||
        statement->kind == Statement::Kind::BeginLoopBackwards)
      loop = statement;
    if (statement->kind == Statement::Kind::EndLoop) loop = code.end();
    if (!needs_it(*statement)) continue;
    code.insert(loop != code.end() ? loop : statement, {.kind = wait});
    return;
  }
}

void forEachIndex(const Statement& statement, llvm::function_ref<void(const IndexExpr&)> visit) {
  visit(statement.operation.index);
  llvm::for_each(statement.operation.mask.negatives(), visit);
  llvm::for_each(statement.whole.negatives(), visit);
  llvm::for_each(statement.branch.negatives(), visit);
}

void declareParameters(Kernel& kernel, const BoundGraph& bound) {
  ParameterFinder finder(kernel, bound);
  for (const Statement& statement : kernel.statements) finder.visit(statement);
  for (const Loop& loop : kernel.loops) finder.visitIndex(loop.count);
  if (const MatmulProgram* program = kernel.matmul_program.get()) {
    for (const int buffer : program->matmul.operandBuffers()) finder.needPointer(buffer);
    for (const Quantity number : program->numbers()) finder.visitIndex(number);
  }
  if (kernel.index_bits == 64) kernel.reaches.clear();
  for (const auto& [number, map] : llvm::enumerate(kernel.tensor_maps)) {
    kernel.parameters.push_back({.kind = Parameter::Kind::TensorMap,
                                 .number = static_cast<int64_t>(number),
                                 .name = kernel.buffers[map.buffer].name});
    // TMA's coordinates have 32 bits in any kernel.
    llvm::copy_if(map.extents, std::back_inserter(kernel.reaches),
                  [](Quantity extent) { return extent.highest() > max_i32; });
  }
  llvm::stable_sort(kernel.parameters, [](const Parameter& a, const Parameter& b) {
    return std::tie(a.kind, a.written) < std::tie(b.kind, b.written);
  });
}

}  // namespace fusewright
