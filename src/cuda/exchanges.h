// Emits the cross-thread part of reductions and scans: warp shuffles, shared memory, and
// distributed shared memory within a cluster.
#pragma once

#include "cuda/source_writer.h"

namespace fusewright {

class Exchanges {
 public:
  Exchanges(const Kernel& kernel, SourceWriter& out) : kernel_(kernel), out_(out) {}

  /// Declares the types and the shared memory of all exchanges, at the start of the kernel.
  void declare();
  /// Emits one statement, given the source text of its `state` and its `operands`. Inside the
  /// serial loop, `turn` is the name of the variable that counts the steps.
  void emit(const Statement& statement, const std::string& state, const std::string& operands,
            const std::string& turn);

 private:
  /// The name of the RowThreads or ClusterRows type that reduces this state.
  std::string rowType(int state) const;
  void declareMemory(const Statement& statement);

  const Kernel& kernel_;
  SourceWriter& out_;
  llvm::SmallVector<ReductionThreads, 2> rows_;
};

}  // namespace fusewright
