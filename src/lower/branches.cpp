#include "lower/branches.h"

namespace fusewright {
namespace {

// A masked load takes its registers even where it loads nothing.
constexpr size_t max_masked_pieces = 4;
// A branch takes a few instructions for a whole vector, but ends the compiler's reordering.
constexpr int max_unbranched_cost = 8;

struct CatOperand {
  const Predicate* branch;
  int cost = 0;
};

}  // namespace

llvm::BitVector findBranching(const IterationSpace& space, bool for_cpu) {
  llvm::SmallVector<CatOperand, 4> pieces;
  const auto piece_of = [&](const Operation& operation) -> CatOperand& {
    CatOperand* known = llvm::find_if(
        pieces, [&](const CatOperand& piece) { return *piece.branch == operation.branch; });
    return known != pieces.end() ? *known : pieces.emplace_back(CatOperand{&operation.branch});
  };
  for (const Operation& operation : space.operations) {
    if (!operation.branch.always()) piece_of(operation).cost += infoOf(operation.op).cost;
  }
  llvm::BitVector branching(space.operations.size());
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.branch.always()) continue;
    const bool is_costly =
        operation.kind != Operation::Kind::Load && piece_of(operation).cost > max_unbranched_cost;
    // A CPU branches around a masked load in any case.
    branching[id] = for_cpu || is_costly || pieces.size() > max_masked_pieces;
  }
  return branching;
}

}  // namespace fusewright
