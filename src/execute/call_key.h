// The key of the Executor's cache: everything about a call that a plan may depend on.
#pragma once

#include "fusewright/executable.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace fusewright {

/// Two calls with equal keys pass the same argument checks, and have the same ArgumentFacts. Making
/// a key checks nothing, and allocates nothing for up to a few dozen tensors.
class CallKey {
 public:
  CallKey(const Graph& graph, const void* device, Place place, llvm::ArrayRef<Argument> arguments,
          const RunOptions& options);

  llvm::StringRef bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size_in_bytes()};
  }

 private:
  llvm::SmallVector<int64_t, 256> words_;
};

}  // namespace fusewright
