#include "segment/attention_seeds.h"

#include "indexing/attention_space.h"
#include "ir/uses.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"
#include "segment/seeds.h"

namespace fusewright {
namespace {

// A key or a value is loaded again for each block of queries, so only a few cheap ops go with it.
constexpr int max_load_cost = 8;
// Without these, a whole cache would be converted, or an index stored for each token that fits it.
constexpr int max_gathered_cost = 48;
constexpr int max_score_cost = 200;
constexpr size_t max_epilogue_nodes = 48;

using Nodes = llvm::SmallSetVector<NodeId, 32>;

class Seeder {
 public:
  Seeder(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs)
      : bound_(bound), graph_(bound.graph()), uses_(graph_), in_memory_(graph_.size()) {
    for (const NodeId id : outputs) in_memory_.set(id);
  }

  /// `parts` are the Attention nodes of one attention, in ascending order.
  Segment seed(llvm::ArrayRef<NodeId> parts) {
    const Nodes core = withSources(parts);
    Segment segment = withEpilogue(core, parts);
    if (!waitsForNothingLater(segment, parts[0]) || !maps(segment))
      segment = segmentOf(core, parts);
    if (!maps(segment)) segment = segmentOf(coreOf(parts), parts);
    for (const NodeId id : inputsOf(bound_, segment)) in_memory_.set(id);
    for (const NodeId id : segment.results) in_memory_.set(id);
    return segment;
  }

 private:
  static Segment segmentOf(const Nodes& nodes, llvm::ArrayRef<NodeId> results) {
    Segment segment{{nodes.begin(), nodes.end()}, results.vec(), true};
    llvm::sort(segment.nodes);
    return segment;
  }

  /// The Scores node, all that is made from it up to the logits, and the parts.
  Nodes coreOf(llvm::ArrayRef<NodeId> parts) const {
    Nodes nodes;
    nodes.insert(scoresOf(parts[0]));
    for (size_t next = 0; next < nodes.size(); ++next) {
      if (graph_[nodes[next]].kind != NodeKind::Attention)
        nodes.set_union(uses_.users[nodes[next]]);
    }
    return nodes;
  }

  /// No other attention lies between the two, since each is added whole.
  NodeId scoresOf(NodeId id) const {
    while (graph_[id].kind != NodeKind::Scores) --id;
    return id;
  }

  /// Computes in the kernel what `start` is made from, nearest first, while `budget` lasts. A value
  /// of fewer than `least` elements is better computed once.
  void addSources(Nodes& nodes, llvm::ArrayRef<NodeId> start, int budget, int64_t least) const {
    Nodes waiting;
    waiting.insert(start.begin(), start.end());
    for (size_t next = 0; next < waiting.size(); ++next) {
      const NodeId id = waiting[next];
      const Node& node = graph_[id];
      if (in_memory_[id] || !bound_.isOnDevice(id) || nodes.contains(id)) continue;
      const bool is_free = node.isView() || node.kind == NodeKind::Iota;
      const int cost = node.kind == NodeKind::Elementwise ? std::max(infoOf(node.op).cost, 1) : 2;
      const bool is_plain = llvm::is_contained(
          {NodeKind::Elementwise, NodeKind::Gather, NodeKind::Pad, NodeKind::Cat, NodeKind::Check},
          node.kind);
      if (!is_free && (!is_plain || cost > budget || (bound_[id].numel < least && cost > 1)))
        continue;
      budget -= is_free ? 0 : cost;
      nodes.insert(id);
      if (node.kind != NodeKind::Gather) {
        waiting.set_union(node.operands);
        continue;
      }
      for (const NodeId operand : node.operands) addSources(nodes, operand, max_gathered_cost, 0);
    }
  }

  bool mayJoin(NodeId user, NodeId operand) const {
    return follows(bound_, user, operand) && !bound_[user].shown && !bound_[user].storage.packed &&
           !claimed_.contains(user);
  }

  /// The output, and the ops that follow it one after another, element by element.
  Nodes epilogueOf(NodeId id) const {
    Nodes chain;
    for (chain.insert(id);
         !in_memory_[id] && uses_.users[id].size() == 1 && chain.size() < max_epilogue_nodes;) {
      const NodeId user = uses_.users[id][0];
      if (!mayJoin(user, id)) break;
      chain.insert(id = user);
    }
    while (graph_[chain.back()].isView()) chain.pop_back();
    return chain;
  }

  /// The statistics, and all that is made from them row by row, such as the log-sum-exp.
  Nodes rowValuesOf(llvm::ArrayRef<NodeId> statistics) const {
    Nodes values;
    values.set_union(statistics);
    for (size_t next = 0; next < values.size(); ++next) {
      for (const NodeId user : uses_.users[values[next]]) {
        if (values.size() < max_epilogue_nodes && mayJoin(user, values[next])) values.insert(user);
      }
    }
    return values;
  }

  Nodes withSources(llvm::ArrayRef<NodeId> parts) const {
    Nodes nodes = coreOf(parts);
    const Node& attention = graph_[parts[0]];
    const NodeId scores = nodes[0];
    Nodes beside_scores;
    for (const NodeId id : llvm::drop_begin(nodes)) beside_scores.set_union(graph_[id].operands);
    beside_scores.remove(attention.operands[1]);
    // Whether keys may be skipped is one bool, which the kernel only loads.
    if (attention.operands.size() > 3) beside_scores.remove(attention.operands[3]);
    // What has more elements than there are keys or queries might grow with the square of the
    // length.
    const int64_t keys = bound_[scores].shape.back().value;
    const int64_t queries = bound_[scores].numel / keys;
    addSources(nodes, beside_scores.getArrayRef(), max_score_cost, std::max(keys, queries) + 1);
    for (const NodeId id :
         {graph_[scores].operands[0], graph_[scores].operands[1], attention.operands[1]})
      addSources(nodes, id, max_load_cost, 0);
    return nodes;
  }

  Segment withEpilogue(Nodes nodes, llvm::ArrayRef<NodeId> parts) {
    Nodes following = epilogueOf(parts.back());
    following.set_union(rowValuesOf(parts.drop_back()));
    nodes.set_union(following);
    for (const NodeId id : following) {
      if (!llvm::is_contained(parts, id)) addSources(nodes, graph_[id].operands, max_load_cost, 0);
    }
    claimed_.insert(following.begin(), following.end());
    following.remove_if([&](NodeId id) { return graph_[id].isView(); });
    auto results = llvm::to_vector(llvm::make_filter_range(
        following, [&](NodeId id) { return isNeededOutside(id, nodes, following); }));
    llvm::sort(results);
    return segmentOf(nodes, results);
  }

  /// Another segment computes again those of `nodes` that are not `storable`.
  bool isNeededOutside(NodeId id, const Nodes& nodes, const Nodes& storable) const {
    return in_memory_[id] || llvm::any_of(uses_.users[id], [&](NodeId user) {
             return !nodes.contains(user) ||
                    (!storable.contains(user) && isNeededOutside(user, nodes, storable));
           });
  }

  /// A segment runs at the place of its first result.
  bool waitsForNothingLater(const Segment& segment, NodeId first_part) const {
    return segment.results.size() == 1 || llvm::all_of(inputsOf(bound_, segment), [&](NodeId id) {
             return id < first_part || graph_[id].kind == NodeKind::Input;
           });
  }

  bool maps(const Segment& segment) const {
    return std::holds_alternative<AttentionSpace>(mapAttention(bound_, segment));
  }

  const BoundGraph& bound_;
  const Graph& graph_;
  Uses uses_;
  llvm::BitVector in_memory_;
  /// By the epilogues so far.
  llvm::DenseSet<NodeId> claimed_;
};

}  // namespace

std::vector<Segment> seedAttention(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs) {
  const Graph& graph = bound.graph();
  std::vector<Segment> seeds;
  std::optional<Seeder> seeder;
  llvm::SmallVector<NodeId, 3> parts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != NodeKind::Attention || bound[id].numel == 0) continue;
    parts.push_back(id);
    if (graph[id].part != attention_output) continue;
    if (!seeder) seeder.emplace(bound, outputs);
    seeds.push_back(seeder->seed(std::exchange(parts, {})));
  }
  return seeds;
}

}  // namespace fusewright
