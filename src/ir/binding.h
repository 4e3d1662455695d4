// Matches the arguments of a call to the inputs of a graph.
#pragma once

#include <string>
#include <vector>

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// The concrete shapes of one call.
struct Binding {
  Sizes sizes;
  /// The shape of each node, indexed by NodeId.
  std::vector<llvm::SmallVector<int64_t, 4>> shapes;
};

/// Every named size in the graph, in order of first use.
std::vector<std::string> sizeNames(const Graph& graph);

/// Returns one argument for each input. It fills in the defaults of those left off the end, and
/// converts numbers to the declared kind of host scalar. Throws if the count, a kind, a dtype or a
/// rank is wrong, or if an input that is written in place may overlap itself.
std::vector<Argument> completeArguments(const Graph& graph, llvm::ArrayRef<Argument> arguments);

/// Throws for a size that the graph lacks, or that is negative.
void checkGivenSizes(const Graph& graph, const Sizes& sizes);

/// Adds to `sizes` those that the given shapes imply; `shapes` has an entry for each input, null
/// if it is unknown. Throws if an extent contradicts what is declared, naming both.
Sizes inferSizes(const Graph& graph, llvm::ArrayRef<const std::vector<int64_t>*> shapes,
                 Sizes sizes);

/// Infers the sizes from complete arguments, checks the requirements and the limit on elements,
/// and evaluates every shape. Reads no tensor's data.
Binding bindArguments(const Graph& graph, llvm::ArrayRef<Argument> arguments, const Sizes& sizes);

/// Checks the requirements and the limit on elements, and evaluates every shape. `sizes` has a
/// value for every named size.
Binding bindSizes(const Graph& graph, Sizes sizes);

}  // namespace fusewright
