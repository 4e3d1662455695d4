// Which of a kernel's statements share their loops in its source.
#pragma once

#include <vector>

#include "lower/kernel.h"

namespace fusewright {

/// Consecutive statements that run in the same loops under the same guard, and so form one loop
/// nest.
using Nest = llvm::ArrayRef<Statement>;
/// Consecutive nests that have the same loops apart from the one over the lanes. They share those
/// outer loops, so that a thread is done with one vector, and its registers, before it starts on
/// the next.
using Region = llvm::SmallVector<Nest, 4>;

/// How far a variable's uses reach, which decides whether it is a scalar or an array in the source.
struct VariableUses {
  int count = 0;
  bool leaves_nest = false;
  bool leaves_region = false;
};

struct Nesting {
  /// `used_later` has the variables that code after these statements reads.
  Nesting(const Kernel& kernel, llvm::ArrayRef<Statement> statements,
          llvm::ArrayRef<int> used_later);

  std::vector<Region> regions;
  /// Indexed by variable.
  std::vector<VariableUses> uses;
};

/// Whether the statement updates a state only where a mask holds. Its whole nest shares that test.
bool isGuarded(const Statement& statement);

/// Whether it loads a piece of a cat, in a branch that is the same at all its unrolled steps. Such
/// a branch goes around those steps, so that their loads are in flight at once.
bool loadsInOneBranch(const Kernel& kernel, const Statement& statement);

}  // namespace fusewright
