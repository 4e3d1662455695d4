// What a plan may assume about the arguments of a call. It must depend on nothing else about them.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallBitVector.h"

namespace fusewright {

struct ArgumentFacts {
  /// Both are empty for a host scalar.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  /// The alignment of its address in bytes, capped at the widest access.
  int alignment = 0;
  /// It is passed as a kernel parameter: a host scalar, or a one-element CPU tensor in a GPU's
  /// call.
  bool by_value = false;
  /// It is written in place, and may share memory with another argument.
  bool aliased = false;

  auto operator<=>(const ArgumentFacts&) const = default;
};

/// Takes the result of completeArguments. A tensor with null data stands for an aligned one that
/// shares no memory. Throws if a tensor is not at `place` and cannot be passed by value.
std::vector<ArgumentFacts> factsOf(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                   Place place);

/// For each argument, whether its memory may overlap another's.
llvm::SmallBitVector findOverlaps(llvm::ArrayRef<Argument> arguments, Place place);

/// "cpu" or "cuda:0".
std::string placeName(Place place);

}  // namespace fusewright
