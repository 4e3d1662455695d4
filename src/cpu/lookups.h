// Replaces the arithmetic that decodes a 4-bit number by a lookup in a table of its 16 results.
//
// A *code* is a variable with at most 16 values, such as a nibble of a quantized weight. What is
// computed from one code, and from scalars such as a scale, has at most 16 values too. The same
// statements compute all of those at once, so the table has exactly the bits that they would give.
// LLVM hoists it out of the loops in which the scalars do not change, and removes the statements
// whose results are no longer used.
#pragma once

#include <map>

#include "cpu/statements.h"

namespace fusewright::cpu {

class Lookups {
 public:
  /// Finds the f32 variables that are functions of a code.
  Lookups(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions, const Indices& indices,
          const Variables& variables, const StatementWriter& writer);

  /// The variable's value, if a lookup gives it faster than its statement does.
  std::optional<Vector> lookUp(int variable) const;

 private:
  /// A variable whose lanes differ only by one code.
  struct Function {
    int code = 0;
    /// The code is from `lowest` to `lowest` + 15.
    int lowest = 0;
    /// The statements that lead from the code to the variable. Each follows its operands.
    llvm::SmallSetVector<const Statement*, 8> steps;
    /// The loops that the scalar operands of those vary with.
    Dependencies scalar_loops = 0;
    bool is_costly = false;
  };
  using Functions = std::map<int, Function>;

  std::optional<int> lowestOfCode(const Statement& statement) const;
  std::optional<Function> extend(const Functions& known, const Statement& statement) const;
  bool isCostly(const Function& function, const Region& region) const;
  Vector tableOf(const Function& function) const;
  Vector loadEntries(const Operation& load, const Vector& positions) const;

  Code& code_;
  const Kernel& kernel_;
  const Indices& indices_;
  const Variables& variables_;
  const StatementWriter& writer_;
  Functions functions_;
};

}  // namespace fusewright::cpu
