// Writes the nodes that an op expands into.
#pragma once

#include <utility>

#include "onnx/ops.h"

namespace fusewright::onnx {

/// The new nodes have the label of the node that they replace, and values with names of their own.
class NodeWriter {
 public:
  explicit NodeWriter(const SourceNode& origin);

  /// The name of an input of the original node. It is empty if the node has no such input.
  std::string input(size_t number) const;
  std::string newName();

  /// Adds a node, and gives the names of its `count` outputs.
  Names add(SourceNode node, size_t count);
  /// These add a node with one output, and give the name of that. An op follows the newest opset.
  std::string op(const std::string& name, Names inputs, Attributes attributes = {});
  std::string constant(const Tensor& elements);
  std::string integer(int64_t number) { return constant(scalarOf(number)); }

  /// Adds a node that `Function` translates, and that has the original node's opset and attributes.
  template <auto Function>
  Names steps(Names inputs, size_t count, Attributes more = {}) {
    more.insert(origin_.attributes.begin(), origin_.attributes.end());
    const Translation translation = [](const Node& node) -> Results { return Function(node); };
    return add({.opset = origin_.opset,
                .inputs = std::move(inputs),
                .attributes = std::move(more),
                .translation = translation},
               count);
  }
  template <auto Function>
  std::string step(Names inputs, Attributes more = {}) {
    return steps<Function>(std::move(inputs), 1, std::move(more))[0];
  }

  /// Adds a copy of the graph, and gives the names of its outputs.
  Names call(const SourceGraph& graph, const Names& arguments);

  /// Takes the nodes so far.
  Nodes take() { return std::exchange(nodes_, {}); }
  /// The same, with these values as the outputs of the original node.
  Nodes finish(const Names& results);

 private:
  const SourceNode& origin_;
  std::string scope_;
  int64_t name_count_ = 0;
  Nodes nodes_;
};

}  // namespace fusewright::onnx
