// The reference evaluator: the oracle, so it shares no indexing code with the compiler.
#pragma once

#include <vector>

#include "fusewright/tensor.h"
#include "ir/binding.h"
#include "ir/graph.h"
#include "reference/products.h"

namespace fusewright {

struct ReferenceResult {
  /// One for each output. An in-place output is the argument that it was written into.
  std::vector<Tensor> outputs;
  /// The first node that met an index out of range or a false condition.
  std::optional<NodeId> fault;
};

/// What the evaluator does at an index out of range or a false condition.
enum class AtFault : uint8_t {
  Continue,  ///< It records the fault and goes on, as a GPU does.
  Throw,     ///< It throws, before any input changes.
};

/// Evaluates op by op. The arguments are complete, and on the CPU.
ReferenceResult evaluate(const Graph& graph, const Binding& binding,
                         llvm::ArrayRef<Argument> arguments, RandomState random,
                         const OpaqueHandler& handler = nullptr,
                         AtFault at_fault = AtFault::Continue, const ProductVariant& variant = {});

/// The value of an Elementwise node, given its operands' values. Allocates nothing.
Scalar evaluateElement(const Graph& graph, const Node& node, llvm::ArrayRef<Scalar> operands);

}  // namespace fusewright
