#include "segment/contraction_seeds.h"

#include "indexing/contraction_placement.h"
#include "ir/uses.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"
#include "segment/seeds.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// These are budgets of instructions for each element.
// A streamed operand is loaded again by each block of rows, so only a few cheap ops go with it.
constexpr int max_load_cost = 8;
// A backward pass has no registers to convert an operand with. It takes only the widening cast.
constexpr int max_gradient_load_cost = 1;
// A gather gets more for its source and for its index. Otherwise a whole cache would be converted,
// or an index be stored for each token that the cache can hold.
constexpr int max_gathered_cost = 48;
// For what is combined with the result of one contraction on its way to the next.
constexpr int max_between_cost = 200;

constexpr size_t max_epilogue_nodes = 48;

using Nodes = llvm::SmallSetVector<NodeId, 32>;

/// The nodes of one chain's contractions.
struct ChainNodes {
  llvm::SmallVector<NodeId, 2> first;
  /// The last contractions, or the parts of the last one, in ascending order.
  llvm::SmallVector<NodeId, 3> last;
};

/// The rewrite that makes a chain adds it whole, so no other chain's nodes lie among its own.
std::vector<ChainNodes> findChains(const Graph& graph) {
  std::vector<ChainNodes> chains;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind == NodeKind::Contract) {
      if (chains.empty() || !chains.back().last.empty()) chains.emplace_back();
      chains.back().first.push_back(id);
    } else if (graph[id].isContraction()) {
      chains.back().last.push_back(id);
    }
  }
  return chains;
}

class ChainSeeder {
 public:
  ChainSeeder(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs)
      : bound_(bound), graph_(bound.graph()), uses_(graph_), in_memory_(graph_.size()) {
    for (const NodeId id : outputs) in_memory_.set(id);
  }

  /// Takes the largest of three segments that maps to one space: with the operands' sources and an
  /// epilogue, with the sources only, or with neither.
  Segment seed(const ChainNodes& chain) {
    stored_scores_ = storedScoresOf(chain);
    const Nodes with_sources = withSources(chain);
    Segment segment = withEpilogue(with_sources, chain.last);
    if (!waitsForNothingLater(segment, chain.last[0]) || !maps(segment))
      segment = segmentOf(with_sources, chain.last);
    if (!maps(segment)) segment = segmentOf(coreOf(chain), chain.last);
    for (const NodeId id : inputsOf(bound_, segment)) in_memory_.set(id);
    for (const NodeId id : segment.results) in_memory_.set(id);
    return segment;
  }

 private:
  Segment segmentOf(const Nodes& nodes, llvm::ArrayRef<NodeId> results) const {
    Segment segment{
        .nodes = {nodes.begin(), nodes.end()}, .results = stored_scores_, .stays_alone = true};
    llvm::append_range(segment.results, results);
    llvm::sort(segment.nodes);
    llvm::sort(segment.results);
    return segment;
  }

  /// The contractions, and all that is made from the first ones before the last.
  Nodes coreOf(const ChainNodes& chain) const {
    Nodes nodes;
    nodes.set_union(chain.first);
    for (size_t next = 0; next < nodes.size(); ++next) {
      if (llvm::is_contained(chain.last, nodes[next])) continue;
      for (const NodeId user : uses_.users[nodes[next]]) {
        if (user <= chain.last.back()) nodes.insert(user);
      }
    }
    return nodes;
  }

  /// The values between the contractions that other segments read.
  std::vector<NodeId> storedScoresOf(const ChainNodes& chain) const {
    const Nodes core = coreOf(chain);
    Nodes storable = core;
    storable.remove_if([&](NodeId id) { return graph_[id].isView(); });
    std::vector<NodeId> stored;
    llvm::copy_if(storable, std::back_inserter(stored), [&](NodeId id) {
      return !llvm::is_contained(chain.last, id) && bound_[id].numel > 0 &&
             isNeededOutside(id, core, storable);
    });
    return stored;
  }

  /// Adds what `start` is made from, the nearest ops first, while `budget` lasts. A costly value of
  /// fewer than `least_elements` is left out, since another kernel computes it just once.
  void addSources(Nodes& nodes, llvm::ArrayRef<NodeId> start, int budget,
                  int64_t least_elements) const {
    Nodes waiting;
    waiting.insert(start.begin(), start.end());
    for (size_t next = 0; next < waiting.size(); ++next) {
      const NodeId id = waiting[next];
      const Node& node = graph_[id];
      if (in_memory_[id] || !bound_.isOnDevice(id) || nodes.contains(id)) continue;
      if (!node.isView() && !node.isClone() && node.kind != NodeKind::Iota) {
        const bool is_elementwise = node.kind == NodeKind::Elementwise;
        const bool only_selects = llvm::is_contained(
            {NodeKind::Gather, NodeKind::Pad, NodeKind::Cat, NodeKind::Check}, node.kind);
        const int cost = is_elementwise ? std::max(infoOf(node.op).cost, 1) : 2;
        const bool is_better_apart = cost > 1 && bound_[id].numel < least_elements;
        if (!(is_elementwise || only_selects) || cost > budget || is_better_apart) continue;
        budget -= cost;
      }
      nodes.insert(id);
      if (node.kind != NodeKind::Gather) {
        waiting.set_union(node.operands);
        continue;
      }
      for (const NodeId operand : node.operands) addSources(nodes, operand, max_gathered_cost, 0);
    }
  }

  Nodes withSources(const ChainNodes& chain) const {
    Nodes nodes = coreOf(chain);
    Nodes between;
    for (const NodeId id : llvm::drop_begin(nodes, chain.first.size()))
      between.set_union(graph_[id].operands);
    Nodes loaded;
    for (const NodeId id : chain.first) loaded.set_union(graph_[id].operands);
    for (const NodeId id : chain.last) {
      const auto& operands = graph_[id].operands;
      loaded.insert(operands[1]);
      between.remove(operands[1]);
      // Whether hidden tiles may be skipped is one bool, which the kernel only loads.
      if (operands.size() > 3) between.remove(operands[3]);
    }
    const bool has_softmax = graph_[chain.last[0]].kind == NodeKind::SoftmaxContract;
    addSources(nodes, between.getArrayRef(), max_between_cost,
               longestSideOf(chain.first[0], has_softmax) + 1);
    for (const NodeId id : loaded)
      addSources(nodes, id, has_softmax ? max_load_cost : max_gradient_load_cost, 0);
    return nodes;
  }

  /// A value that is larger than both sides of the scores may be as large as all of them, and so
  /// must not pass through memory. A backward pass also has statistics for each batch and column.
  int64_t longestSideOf(NodeId scores, bool has_softmax) const {
    const llvm::ArrayRef<Quantity> matrix = llvm::ArrayRef(bound_[scores].shape).take_back(2);
    const int64_t elements = bound_[scores].numel;
    const int64_t columns = has_softmax ? matrix[1].value : elements / matrix[0].value;
    return std::max(elements / matrix[1].value, columns);
  }

  bool mayJoinEpilogue(NodeId user, NodeId operand) const {
    return followsElementwise(bound_, user, operand) && !bound_[user].shown &&
           !bound_[user].storage.packed && !in_epilogues_.contains(user);
  }

  /// The result, and the ops that follow it one after another, element by element.
  Nodes epilogueOf(NodeId result) const {
    Nodes ops;
    ops.insert(result);
    while (ops.size() < max_epilogue_nodes) {
      const NodeId id = ops.back();
      const auto& users = uses_.users[id];
      if (in_memory_[id] || users.size() != 1 || !mayJoinEpilogue(users[0], id)) break;
      ops.insert(users[0]);
    }
    while (graph_[ops.back()].isView() || onlyWidens(ops.back())) ops.pop_back();
    // A copy of what is stored costs one more store here, and a whole kernel elsewhere.
    for (size_t next = ops.size() - 1; next < std::min(ops.size(), max_epilogue_nodes); ++next) {
      if (!in_memory_[ops[next]] && !graph_[ops[next]].isClone()) continue;
      for (const NodeId user : uses_.users[ops[next]]) {
        if (graph_[user].isClone() && mayJoinEpilogue(user, ops[next])) ops.insert(user);
      }
    }
    return ops;
  }

  /// Such a cast is better left to the kernel that reads the value.
  bool onlyWidens(NodeId id) const {
    const Node& node = graph_[id];
    return node.is(Op::Cast) && !in_memory_[id] &&
           bitsOf(node.dtype) > bitsOf(graph_[node.operands[0]].dtype);
  }

  /// The statistics of a softmax, and all that is made from them row by row, such as a log-sum-exp.
  Nodes rowValuesOf(llvm::ArrayRef<NodeId> statistics) const {
    Nodes values;
    values.set_union(statistics);
    for (size_t next = 0; next < values.size(); ++next) {
      for (const NodeId user : uses_.users[values[next]]) {
        if (values.size() < max_epilogue_nodes && mayJoinEpilogue(user, values[next]))
          values.insert(user);
      }
    }
    return values;
  }

  Segment withEpilogue(Nodes nodes, llvm::ArrayRef<NodeId> parts) {
    Nodes epilogue;
    for (const NodeId id : llvm::reverse(parts)) {
      if (graph_[id].isContractionResult()) epilogue.set_union(epilogueOf(id));
    }
    const auto is_statistic = [&](NodeId id) { return !graph_[id].isContractionResult(); };
    epilogue.set_union(rowValuesOf(parts.take_while(is_statistic)));
    nodes.set_union(epilogue);
    for (const NodeId id : epilogue) {
      if (!llvm::is_contained(parts, id)) addSources(nodes, graph_[id].operands, max_load_cost, 0);
    }
    in_epilogues_.insert(epilogue.begin(), epilogue.end());
    epilogue.remove_if([&](NodeId id) { return graph_[id].isView(); });
    const auto results = llvm::to_vector(llvm::make_filter_range(
        epilogue, [&](NodeId id) { return isNeededOutside(id, nodes, epilogue); }));
    return segmentOf(nodes, results);
  }

  /// Those of `nodes` that are not `storable` are computed again by any other segment that uses
  /// them, which then needs their operands.
  bool isNeededOutside(NodeId id, const Nodes& nodes, const Nodes& storable) const {
    return in_memory_[id] || llvm::any_of(uses_.users[id], [&](NodeId user) {
             return !nodes.contains(user) ||
                    (!storable.contains(user) && isNeededOutside(user, nodes, storable));
           });
  }

  /// A segment with several results may run right after its contractions (`placeOf`), so it cannot
  /// read a value that is computed later.
  bool waitsForNothingLater(const Segment& segment, NodeId first_part) const {
    return segment.results.size() == 1 || llvm::all_of(inputsOf(bound_, segment), [&](NodeId id) {
             return id < first_part || graph_[id].kind == NodeKind::Input;
           });
  }

  bool maps(const Segment& segment) const {
    return std::holds_alternative<IterationSpace>(mapSegment(bound_, segment));
  }

  const BoundGraph& bound_;
  const Graph& graph_;
  Uses uses_;
  llvm::BitVector in_memory_;
  /// Those of the present chain.
  std::vector<NodeId> stored_scores_;
  /// The nodes that earlier seeds have taken into their epilogues.
  llvm::DenseSet<NodeId> in_epilogues_;
};

}  // namespace

std::vector<Segment> seedContractions(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs) {
  const std::vector<ChainNodes> chains = findChains(bound.graph());
  if (chains.empty()) return {};
  ChainSeeder seeder(bound, outputs);
  std::vector<Segment> seeds;
  for (const ChainNodes& chain : chains) {
    const NodeId result = chain.last.back();
    if (bound.graph()[result].isContractionResult() && bound[result].numel > 0)
      seeds.push_back(seeder.seed(chain));
  }
  return seeds;
}

}  // namespace fusewright
