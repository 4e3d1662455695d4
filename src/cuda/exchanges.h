// The source for states that pass between threads: through shuffles, shared memory and a cluster.
#pragma once

#include "cuda/source_writer.h"

namespace fusewright {

class Exchanges {
 public:
  Exchanges(const Kernel& kernel, SourceWriter& out) : kernel_(kernel), out_(out) {}

  /// Their types and memory, at the start of the kernel.
  void declare();
  /// `state` and `operands` are the statement's, spelled out. Inside the serial loop, `turn` counts
  /// its steps.
  void emit(const Statement& statement, const std::string& state, const std::string& operands,
            const std::string& turn);

 private:
  std::string rowType(int state) const;
  void declareMemory(const Statement& statement);

  const Kernel& kernel_;
  SourceWriter& out_;
  llvm::SmallVector<ReductionThreads, 2> rows_;
};

}  // namespace fusewright
