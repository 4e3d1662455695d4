// Helps a rewrite that drops or merges nodes to build its result.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

/// Copies chosen nodes of a graph, in order, and renumbers what refers to them.
class GraphCopier {
 public:
  explicit GraphCopier(const Graph& source) : source_(source), new_ids_(source.size(), -1) {
    nodes_.reserve(source.size());
  }

  /// The source's node, with the new ids of its operands.
  Node translated(NodeId id) const;

  /// Appends `node` as the new form of the source's node `id`, and returns its new id.
  NodeId keep(NodeId id, Node node);
  /// Sends the users of the source's node `id` to a node that is already kept.
  void redirect(NodeId id, NodeId new_id) { new_ids_[id] = new_id; }
  NodeId newId(NodeId id) const { return new_ids_[id]; }
  Node& kept(NodeId new_id) { return nodes_[new_id]; }

  /// Every input and output must have been kept or redirected.
  Graph finish() &&;

 private:
  const Graph& source_;
  std::vector<NodeId> new_ids_;
  std::vector<Node> nodes_;
};

}  // namespace fusewright
