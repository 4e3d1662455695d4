// Compares results with those of the graph as the user wrote it, which no rewrite has touched.
#pragma once

#include "ir/graph.h"
#include "reference/compare.h"

namespace fusewright {

/// A call, with all that the reference evaluator needs to repeat it.
struct HostCall {
  /// One for each input, on the CPU. The comparisons never write to them.
  std::vector<Argument> arguments;
  Sizes sizes;
  RandomState random;
  /// It is called once for each evaluation, so it must have no effects.
  OpaqueHandler call_opaque;
};

/// A line for each of a device's `outputs` that differs from what the reference evaluator makes of
/// `written`. `rewritten` is the graph that the device ran, and serves only to choose the
/// tolerances.
std::vector<std::string> outputsThatDiffer(const Graph& written, const Graph& rewritten,
                                           const HostCall& call, llvm::ArrayRef<Tensor> outputs);

/// A line for each output, and each operand of an opaque call, that the reference evaluator
/// computes differently from the two graphs.
std::vector<std::string> valuesThatRewritesChange(const Graph& written, const Graph& rewritten,
                                                  const HostCall& call);

}  // namespace fusewright
