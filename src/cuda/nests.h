// Which of a kernel's statements share their loops in its source.
#pragma once

#include <vector>

#include "lower/kernel.h"

namespace fusewright {

/// Neighbouring statements that run in the same loops, under the same guard.
using Nest = llvm::ArrayRef<Statement>;
/// Neighbouring nests that differ only in their lanes. They share the other loops, so that a thread
/// is done with one vector, and its registers, before it starts on the next.
using Region = llvm::SmallVector<Nest, 4>;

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
  /// By variable.
  std::vector<VariableUses> uses;
};

/// Whether it updates a state where its mask holds. Its whole nest shares that test.
bool isGuarded(const Statement& statement);

}  // namespace fusewright
