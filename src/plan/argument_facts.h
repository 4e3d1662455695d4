// What a plan may assume about the arguments of a call. Nothing else about them may shape it.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallBitVector.h"

namespace fusewright {

struct ArgumentFacts {
  /// A host scalar has none.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  /// Of its address, in bytes, capped at the widest access.
  int alignment = 0;
  /// A host scalar, or a CPU tensor with one element.
  bool by_value = false;
  /// It is written in place, and may share memory with another argument.
  bool aliased = false;

  auto operator<=>(const ArgumentFacts&) const = default;
};

/// The arguments are complete. A tensor with null data stands for an aligned one that shares no
/// memory. Throws if one is not at `place` and cannot be passed by value.
std::vector<ArgumentFacts> factsOf(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                   Place place);

/// For each argument, whether its memory may overlap another's.
llvm::SmallBitVector findOverlaps(llvm::ArrayRef<Argument> arguments, Place place);

/// "cpu" or "cuda:0".
std::string placeName(Place place);

}  // namespace fusewright
