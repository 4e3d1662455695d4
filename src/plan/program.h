// A graph made ready to plan: simplified, and with a node of its own for each thing to write.
#pragma once

#include "ir/binding.h"
#include "schedule/device_info.h"
#include "segment/seed_order.h"
#include "simplify/adapt_products.h"

namespace fusewright {

/// Those that a call's products go to. Its arguments are complete.
Libraries librariesFor(const Graph& graph, const DeviceInfo& device,
                       llvm::ArrayRef<Argument> arguments, const Sizes& sizes);
/// The same for a call in which no product has an empty operand, which no library takes.
Libraries librariesFor(const Graph& graph, const DeviceInfo& device);
bool hasEmptySum(const Graph& graph, const Binding& binding);

struct Program {
  explicit Program(const Graph& original, Libraries libraries = Libraries::None,
                   bool is_for_cpu = false);

  /// A GPU's kernel has no room for every value of a named head size.
  bool serves(const Binding& binding) const;

  Libraries libraries;
  /// The graph before any rewrite, which check mode compares with.
  std::shared_ptr<const Graph> written;
  /// Outputs other than views are distinct nodes, and none is an input or a number. The first
  /// operand of a write is a clone or an earlier write, and the two share their memory. A packed
  /// output is the clone of a clone, so that a kernel can pack it and do nothing else. A product's
  /// operands are clones that only products use, and it is no output itself.
  Graph graph;
  /// What kernels must write to memory: those outputs, the operands of calls, writes with their
  /// clones, and the values that must be saved from a write.
  std::vector<NodeId> stored;
  /// One for each node that can fault. A plan stores those of the checks that it needs.
  std::vector<SeparateCheck> checks;
  /// For each in-place output, a clone of its node, which can copy it into the input after
  /// everything else has run; -1 for the other outputs.
  std::vector<NodeId> write_backs;
  /// The fresh outputs that only copy a view of a product.
  std::vector<NodeId> product_outputs;
};

/// One that serves the call, whose arguments are complete.
Program programFor(const Graph& graph, const DeviceInfo& device, llvm::ArrayRef<Argument> arguments,
                   const Sizes& sizes);

}  // namespace fusewright
