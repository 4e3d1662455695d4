// A graph that is ready to plan: rewritten for one kind of device, and with a separate node for
// each value that must be written to memory.
#pragma once

#include "ir/binding.h"
#include "plan/passes.h"
#include "plan/size_classes.h"
#include "schedule/device_info.h"
#include "segment/seed_order.h"

namespace fusewright {

struct Program {
  /// `example` answers the passes' questions about named sizes.
  explicit Program(const Graph& original, RewriteTarget target = {},
                   SizeGuards example = SizeGuards(), PassObserver observe = nullptr);

  /// Whether the passes would have made this same program for such a call.
  bool serves(RewriteTarget call_target, const Sizes& sizes) const {
    return call_target == target && guards.holdFor(sizes);
  }

  RewriteTarget target;
  /// What the passes have assumed about named sizes.
  SizeGuards guards;
  /// A sentence for each op that the passes had to leave on a slow path.
  std::vector<std::string> slow_paths;
  /// The graph before any rewrite, which check mode compares with.
  std::shared_ptr<const Graph> written;
  /// The rewritten graph. Planning relies on these rules:
  ///
  /// - The outputs, other than views, are distinct nodes. None is an input or a host scalar.
  /// - The first operand of a write is a clone or an earlier write, and shares the write's memory.
  /// - A packed output is the clone of a clone, so that one kernel can do nothing but pack it.
  /// - A product's operands are clones that only products use, and a product is never an output.
  Graph graph;
  /// The nodes that kernels must write to memory: the outputs, the operands of opaque calls and
  /// products, writes and their clones, and the values that must be saved before a write.
  std::vector<NodeId> stored;
  /// A separate check for each node that can fault. Each plan chooses those that it needs.
  std::vector<SeparateCheck> checks;
  /// For each in-place output, a clone of its node that can copy it into the input after everything
  /// else has run. It is -1 for the other outputs.
  std::vector<NodeId> write_backs;
  /// The fresh outputs that only copy a view of a product.
  std::vector<NodeId> product_outputs;
  /// Sorts the calls of this program into size classes.
  SizeClassifier classifier;
};

RewriteTarget targetOf(const DeviceInfo& device);

/// The sizes in `given`, and those that the shapes of a call's complete arguments imply.
Sizes sizesOfCall(const Graph& graph, llvm::ArrayRef<Argument> arguments, const Sizes& given);

/// Makes the program that serves one call, whose arguments are complete.
Program programFor(const Graph& graph, const DeviceInfo& device, llvm::ArrayRef<Argument> arguments,
                   const Sizes& sizes, PassObserver observe = nullptr);

}  // namespace fusewright
