// All that a plan may depend on in a call, as one string of numbers.
#pragma once

#include "fusewright/executable.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace fusewright {

/// Two calls with equal keys pass the same checks, and have the same facts. It checks nothing
/// itself, and needs no heap for a call with a few dozen tensors.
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
