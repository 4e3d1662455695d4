#include "plan/write_hazards.h"

#include <set>

#include "ir/uses.h"
#include "ir/writes.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"
#include "simplify/graph_copier.h"

namespace fusewright {
namespace {

/// The writes that lead from an input to the output that is written into it.
llvm::BitVector findWritesIntoInputs(const Graph& graph) {
  llvm::BitVector found(graph.size());
  for (const Output& output : graph.outputs) {
    if (output.kind != Output::Kind::InPlace) continue;
    if (beforeWrites(graph, output.node) != graph.inputs[output.input].node) continue;
    for (NodeId id = output.node; graph[id].isWrite(); id = graph[id].operands[0]) found.set(id);
  }
  return found;
}

/// Whether a node always runs at its own place in the graph. Any other may be computed as late as
/// its users are, and again by each of them.
bool runsInOrder(const Node& node) {
  return node.kind == NodeKind::Reduce || node.kind == NodeKind::Opaque || node.isProduct() ||
         node.isWrite();
}

class HazardResolver {
 public:
  explicit HazardResolver(const Graph& graph)
      : graph_(graph),
        uses_(graph),
        into_inputs_(findWritesIntoInputs(graph)),
        is_read_at_end_(graph.size()),
        is_saved_(graph.size()),
        copier_(graph) {
    for (const Output& output : graph.outputs) {
      if (output.kind != Output::Kind::View) is_read_at_end_.set(output.node);
    }
  }

  GraphWithSafeWrites run() && {
    std::vector<NodeId> unsaved_ids;
    for (NodeId id = 0; id < graph_.size(); ++id)
      unsaved_ids.push_back(
          copier_.keep(id, graph_[id].isWrite() ? writeFor(id) : copier_.translated(id)));
    Graph result = std::move(copier_).finish();
    // Inputs and view outputs stand for the caller's memory, so they must not refer to a saved
    // copy.
    for (auto [input, old] : llvm::zip_equal(result.inputs, graph_.inputs))
      input.node = unsaved_ids[old.node];
    for (auto [output, old] : llvm::zip_equal(result.outputs, graph_.outputs)) {
      if (output.kind == Output::Kind::View) output.node = unsaved_ids[old.node];
    }
    return {std::move(result), std::move(saved_)};
  }

 private:
  Node writeFor(NodeId id) {
    const Node& original = graph_[id];
    NodeId memory = copier_.newId(original.operands[0]);
    if (into_inputs_[id]) saveOldValues(id);
    if (!mayTakeOperand(id)) {
      Node copy = cloneOf(original, memory);
      copy.name = copier_.kept(memory).name;
      memory = copier_.keep(id, std::move(copy));
    }
    Node write = copier_.translated(id);
    write.operands[0] = memory;
    NodeId view = memory;
    for (const NodeId step : viewsOfWrite(graph_, original)) {
      Node copy = graph_[step];
      copy.operands = {view};
      view = copier_.keep(id, std::move(copy));
    }
    if (view != memory) write.operands[write.kind == NodeKind::Overwrite ? 1 : 3] = view;
    return write;
  }

  bool mayTakeOperand(NodeId id) const {
    const Node& write = graph_[id];
    const NodeId operand = write.operands[0];
    if (!graph_[operand].isWrite()) return false;
    const bool is_only_use = uses_.users[operand].size() == 1 && !uses_.is_output[operand] &&
                             llvm::count(write.operands, operand) == 1;
    return into_inputs_[id] || is_only_use;
  }

  /// Goes through the nodes before the write that would read the old value whenever they are
  /// computed, and saves those that the write itself or anything later needs.
  void saveOldValues(NodeId id) {
    const Node& write = graph_[id];
    std::set<NodeId> waiting{write.operands[0]};
    llvm::DenseSet<NodeId> readers;
    // The readers that read each element only at the position where the write will replace it.
    llvm::DenseSet<NodeId> aligned;
    while (!waiting.empty()) {
      const NodeId reader = waiting.extract(waiting.begin()).value();
      const Node& node = graph_[reader];
      const auto keeps_alignment = [&](NodeId operand) {
        return !readers.contains(operand) || aligned.contains(operand);
      };
      const bool is_target = write.kind == NodeKind::Overwrite && reader == writtenView(write);
      if (is_target || (!readers.empty() && node.kind == NodeKind::Elementwise &&
                        llvm::all_of(node.operands, keeps_alignment)))
        aligned.insert(reader);

      const auto& users = uses_.users[reader];
      const bool is_index = write.kind == NodeKind::Scatter && reader == write.operands[1];
      const bool is_source = reader == write.operands[2] && !aligned.contains(reader);
      const bool is_needed_later = is_read_at_end_[reader] || (!users.empty() && users.back() > id);
      const bool only_shows_memory = readers.empty() || node.isView();
      if (is_index || is_source || is_needed_later) save(reader, only_shows_memory);
      if (is_saved_[reader] && !only_shows_memory) continue;

      readers.insert(reader);
      for (const NodeId user : users) {
        if (user < id && !runsInOrder(graph_[user])) waiting.insert(user);
      }
    }
  }

  /// With `needs_copy`, the users from here on read a clone of the node.
  void save(NodeId id, bool needs_copy) {
    if (is_saved_[id]) return;
    is_saved_.set(id);
    if (needs_copy) copier_.keep(id, cloneOf(graph_[id], copier_.newId(id)));
    saved_.push_back(copier_.newId(id));
  }

  const Graph& graph_;
  Uses uses_;
  llvm::BitVector into_inputs_;
  llvm::BitVector is_read_at_end_;
  llvm::BitVector is_saved_;
  GraphCopier copier_;
  std::vector<NodeId> saved_;
};

}  // namespace

GraphWithSafeWrites resolveWriteHazards(const Graph& graph) {
  return HazardResolver(graph).run();
}

}  // namespace fusewright
