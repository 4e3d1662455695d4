#include "cpu/interior.h"

namespace fusewright::cpu {
namespace {

constexpr int least_masked_accesses = 4;

/// Whether the expression is negative over most of its range.
bool mostlyHolds(const IndexExpr& negative) {
  return !negative.isIndirect() && negative.least().value / -3 > negative.most().value;
}

}  // namespace

std::optional<Interior> findInterior(llvm::ArrayRef<Statement> statements) {
  Interior interior{.statements = statements.vec()};
  int masked_accesses = 0;
  for (Statement& statement : interior.statements) {
    if (!statement.branch.always()) continue;
    Operation& operation = statement.operation;
    const Predicate mask = std::exchange(operation.mask, {});
    for (const IndexExpr& negative : mask.negatives())
      (mostlyHolds(negative) ? interior.condition : operation.mask).requireNegative(negative);
    masked_accesses += operation.isAccess() && operation.mask != mask ? 1 : 0;
  }
  if (masked_accesses < least_masked_accesses) return std::nullopt;
  return interior;
}

}  // namespace fusewright::cpu
