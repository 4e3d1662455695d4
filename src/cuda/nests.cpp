#include "cuda/nests.h"

namespace fusewright {
namespace {

using Kind = Statement::Kind;

bool continuesRegion(const Kernel& kernel, const Statement& last, const Statement& next) {
  if (((last.loops ^ next.loops) & ~kernel.serial & ~kernel.lanes) != 0) return false;
  if (last.kind >= Kind::Barrier || next.kind >= Kind::Barrier) return false;
  if (last.branch != next.branch &&
      (loadsInOneBranch(kernel, last) || loadsInOneBranch(kernel, next)))
    return false;
  // A store or a branch between loads would keep the later ones from starting early.
  return last.is_early == next.is_early;
}

bool continuesNest(const Kernel& kernel, const Statement& last, const Statement& next) {
  if (((last.loops ^ next.loops) & ~kernel.serial) != 0 || last.width > 1 || next.width > 1)
    return false;
  return last.branch == next.branch && isGuarded(last) == isGuarded(next) &&
         (!isGuarded(last) || last.operation.mask == next.operation.mask);
}

}  // namespace

bool loadsInOneBranch(const Kernel& kernel, const Statement& statement) {
  const Dependencies unrolled = statement.loops & ~kernel.serial & ~kernel.lanes;
  return does(statement, Operation::Kind::Load) && !statement.branch.always() && unrolled != 0 &&
         (statement.branch.dependencies() & unrolled) == 0;
}

bool isGuarded(const Statement& statement) {
  return llvm::is_contained({Kind::Survey, Kind::Accumulate, Kind::Merge}, statement.kind) &&
         !statement.operation.mask.always();
}

Nesting::Nesting(const Kernel& kernel, llvm::ArrayRef<Statement> statements,
                 llvm::ArrayRef<int> used_later)
    : uses(kernel.variables.size()) {
  struct Home {
    size_t region = 0;
    size_t nest = 0;
  };
  std::vector<Home> homes(kernel.variables.size());
  const Statement* last = nullptr;
  for (const Statement& statement : statements) {
    if (last == nullptr || !continuesRegion(kernel, *last, statement)) regions.emplace_back();
    Region& region = regions.back();
    if (!region.empty() && continuesNest(kernel, *last, statement))
      region.back() = Nest(region.back().data(), region.back().size() + 1);
    else
      region.emplace_back(statement);
    last = &statement;

    llvm::SmallVector<int, 4> used = inputsOf(statement.operation);
    if (defines(statement)) homes[statement.result] = {regions.size(), region.size()};
    if (statement.result >= 0 && (!defines(statement) || statement.width > 1))
      used.push_back(statement.result);
    for (const int variable : used) {
      VariableUses& use = uses[variable];
      ++use.count;
      use.leaves_region |= homes[variable].region != regions.size();
      use.leaves_nest |=
          use.leaves_region || homes[variable].nest != region.size() || statement.width > 1;
    }
  }
  for (const int variable : used_later)
    uses[variable].leaves_nest = uses[variable].leaves_region = true;
}

}  // namespace fusewright
