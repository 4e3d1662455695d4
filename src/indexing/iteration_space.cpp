#include "indexing/iteration_space.h"

namespace fusewright {

Dependencies axisSetOf(llvm::ArrayRef<int> axes) {
  Dependencies set = 0;
  for (const int axis : axes) set |= bit(axis);
  return set;
}

int64_t IterationSpace::points(Dependencies along) const {
  int64_t count = 1;
  for (const Axis& axis : axes) {
    if ((axis.variable->dependencies & along) != 0) count *= axis.extent.value;
  }
  return count;
}

IndexExpr IterationSpace::flatIndex(llvm::ArrayRef<int> numbers) const {
  IndexExpr flat;
  for (const int number : llvm::reverse(numbers))
    flat = flat * axes[number].extent + IndexExpr(*axes[number].variable);
  return flat;
}

Quantity IterationSpace::length(llvm::ArrayRef<int> numbers) const {
  Quantity count = 1;
  for (const int number : numbers) count = count * axes[number].extent;
  return count;
}

bool IterationSpace::isLoaded(int buffer) const {
  return llvm::any_of(operations, [&](const Operation& operation) {
    return operation.kind == Operation::Kind::Load && operation.buffer == buffer;
  });
}

bool IterationSpace::hasContraction() const {
  return llvm::any_of(operations, [](const Operation& operation) {
    return operation.kind == Operation::Kind::Contract;
  });
}

bool IterationSpace::isDynamic() const {
  return llvm::any_of(axes, [](const Axis& axis) { return axis.extent.dynamic; });
}

int IterationSpace::add(Operation operation) {
  const bool is_part = operation.kind == Operation::Kind::Part;
  const Operation& state = is_part ? operations[operation.operands[0]] : operation;
  if (state.kind != Operation::Kind::Contract) {
    operation.axes = operation.index.dependencies() | operation.mask.dependencies();
    for (const int operand : operation.operands) operation.axes |= operations[operand].axes;
    if (operation.isState()) operation.axes &= ~operation.along;
    // Every point counts, also along an axis that neither the value nor the address varies with.
    if (operation.accumulates) operation.axes = allAxes();
  }
  const int id = static_cast<int>(operations.size());
  if (operation.kind == Operation::Kind::CheckIndex)
    operation.variable =
        &pool->loaded(id, operation.index.constant(), operation.axes, operation.is_proven);
  operations.push_back(std::move(operation));
  return id;
}

int IterationSpace::adopt(Operation operation, Substitution& substitution) {
  const Atom* loaded = operation.variable;
  operation.index = substitution(operation.index);
  operation.mask = operation.mask.substituted(substitution);
  operation.branch = operation.branch.substituted(substitution);
  const int id = add(std::move(operation));
  if (loaded != nullptr) substitution.set(*loaded, IndexExpr(*operations[id].variable));
  return id;
}

std::vector<int> IterationSpace::rounds() const {
  std::vector<int> rounds;
  for (const Operation& operation : operations) {
    int round = 0;
    for (const int input : inputsOf(operation)) round = std::max(round, rounds[input]);
    rounds.push_back(operation.isState() ? round + 1 : round);
  }
  return rounds;
}

llvm::SmallVector<DType, 3> IterationSpace::partTypes(const Operation& state) const {
  llvm::SmallVector<DType, 3> types(partCount(state.combiner), state.dtype);
  if (state.operands.size() > 1) types[1] = operations[state.operands[1]].dtype;
  return types;
}

llvm::SmallVector<int, 4> inputsOf(const Operation& operation) {
  llvm::SmallVector<int, 4> inputs(operation.operands.begin(), operation.operands.end());
  if (!operation.isIndirect()) return inputs;
  forEachSum(operation, [&](const IndexExpr& sum) {
    for (const IndexExpr::Term& term : sum.terms()) {
      if (term.atom->source >= 0) inputs.push_back(term.atom->source);
    }
  });
  return inputs;
}

bool haveOneValue(const Operation& a, const Operation& b) {
  const auto parts = [](const Operation& x) {
    return std::tie(x.kind, x.dtype, x.operands, x.index, x.mask, x.branch, x.buffer, x.op,
                    x.saturates, x.is_proven, x.combiner, x.along, x.part, x.stream, x.kept);
  };
  const bool is_named = a.kind == Operation::Kind::HostValue;
  return parts(a) == parts(b) && sameBits(a.value, b.value) && (!is_named || a.node == b.node);
}

void forEachSum(const Operation& operation, llvm::function_ref<void(const IndexExpr&)> visit) {
  llvm::SmallPtrSet<const Atom*, 8> seen;
  const auto visit_all = [&](const IndexExpr& expr) {
    if (expr.terms().empty()) return;
    forEachDivision(expr, seen, [&](const Atom& division) { visit(division.dividend); });
    visit(expr);
  };
  visit_all(operation.index);
  llvm::for_each(operation.mask.negatives(), visit_all);
  llvm::for_each(operation.branch.negatives(), visit_all);
}

}  // namespace fusewright
