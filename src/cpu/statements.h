// Emits one statement of the Kernel IR, for one vector.
#pragma once

#include <map>

#include "cpu/random.h"
#include "cpu/variables.h"

namespace fusewright::cpu {

class StatementWriter {
 public:
  /// Loads the parameters that statements share.
  StatementWriter(Code& code, const Kernel& kernel, const Indices& indices,
                  const Variables& variables);

  void write(const Statement& statement) const;

 private:
  Vectors operandsOf(const Operation& operation) const;
  void access(const Statement& statement) const;
  Vector valueOf(const Statement& statement) const;
  Vector checkIndex(const Operation& check) const;
  /// The parts of a state. If its lanes hold partial states of one row, those are merged.
  Vectors finished(int state) const;
  /// Replaces the statement's state by `updated`, in the lanes where its mask holds.
  void update(const Statement& statement, const Vectors& updated) const;
  void takeCarry(const Statement& statement) const;
  void advance(const Statement& statement) const;

  Code& code_;
  const Kernel& kernel_;
  const Indices& indices_;
  const Variables& variables_;
  std::vector<bool> holds_bf16_;
  std::map<int64_t, Vector> host_values_;
  RandomSource random_;
};

}  // namespace fusewright::cpu
