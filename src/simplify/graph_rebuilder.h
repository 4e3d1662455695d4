// The frame of a pass that copies a graph node by node, and replaces some nodes afterwards.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// A node that is replaced stays in the new graph, and dies once its users have the replacement.
class GraphRebuilder {
 public:
  explicit GraphRebuilder(const Graph& graph)
      : graph_(graph), builder_(std::make_shared<GraphBuilder>(graph)), new_ids_(graph.size()) {}

  const Graph& graph() const { return graph_; }
  GraphBuilder& builder() const { return *builder_; }
  llvm::ArrayRef<NodeId> newIds() const { return new_ids_; }
  /// What stands for the node in the new graph.
  Value valueOf(NodeId id) const { return builder_->valueOf(new_ids_[id]); }

  /// A node may be copied again, so that it uses the replacements of its operands.
  void copy(NodeId id);
  /// The value is cast and reshaped to fit. A clone stays one, since its users may need its memory.
  void replace(NodeId id, const Value& value);
  Graph finish() const { return builder_->finish(new_ids_); }

 private:
  const Graph& graph_;
  std::shared_ptr<GraphBuilder> builder_;
  std::vector<NodeId> new_ids_;
};

}  // namespace fusewright
