#include "segment/seeds.h"

#include "indexing/placement.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"
#include "segment/contraction_seeds.h"

namespace fusewright {
namespace {

// A few instructions for each element cost less than writing the element and reading it back.
constexpr int max_recomputed_cost = 8;
constexpr int max_recomputed_nodes = 12;
constexpr int64_t wide_broadcast = 64;

// This keeps a seed far below a kernel's limits, even if each node is a cat of max_cat_operands
// inputs.
constexpr int max_seed_nodes = 48;

using Operands = llvm::SmallSetVector<NodeId, 4>;

Operands operandsOnDevice(const BoundGraph& bound, NodeId id) {
  Operands operands;
  for (const NodeId operand : bound.graph()[id].operands) {
    if (bound.isOnDevice(operand)) operands.insert(operand);
  }
  return operands;
}

/// What it takes to compute a value again from values that are in memory anyway.
struct Recomputation {
  int cost = 0;
  int nodes = 0;
  Operands sources;
};

int costOf(const Node& node) {
  if (node.kind == NodeKind::Elementwise) return infoOf(node.op).cost;
  if (node.isView() || node.kind == NodeKind::Iota || node.kind == NodeKind::Constant) return 0;
  return node.kind == NodeKind::Pad || node.kind == NodeKind::Check ? 2 : max_recomputed_cost + 1;
}

/// On iotas and numbers, such an op becomes part of an index expression.
bool isIndexArithmetic(const Node& node) {
  return node.kind == NodeKind::Elementwise && node.dtype == DType::I64 &&
         llvm::is_contained(
             {Op::Add, Op::Sub, Op::Mul, Op::FloorDivide, Op::TruncDivide, Op::Remainder, Op::Fmod},
             node.op);
}

/// The values that are cheap to compute, and no narrower than what they are computed from. So a
/// cut falls before a widening cast or a broadcast, and after a narrowing cast.
llvm::BitVector findRecomputable(const BoundGraph& bound) {
  const Graph& graph = bound.graph();
  llvm::BitVector recomputable(graph.size());
  std::vector<Recomputation> recomputations(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Recomputation again{costOf(graph[id]), 1};
    for (const NodeId operand : operandsOnDevice(bound, id)) {
      again.cost += recomputations[operand].cost;
      again.nodes += recomputations[operand].nodes;
      again.sources.set_union(recomputations[operand].sources);
    }
    if (again.sources.empty() && isIndexArithmetic(graph[id])) again.cost -= costOf(graph[id]);
    // What feeds a wide broadcast is computed once for many elements.
    if (graph[id].kind == NodeKind::Broadcast &&
        bound[id].numel >= wide_broadcast * bound[graph[id].operands[0]].numel)
      again = {.nodes = 1, .sources = again.sources};
    int64_t bytes = 0;
    for (const NodeId source : again.sources) bytes += bound.bytes(source);
    recomputable[id] =
        graph[id].isView() || (!graph[id].ends_kernel && again.cost <= max_recomputed_cost &&
                               again.nodes <= max_recomputed_nodes && bytes <= bound.bytes(id));
    // A view is never stored. But if it is a small part of its source, its users read only that
    // part, and so count the view as their source.
    const bool shrinks = graph[id].isView() && bound.bytes(id) < bytes;
    if (!recomputable[id] || shrinks) {
      again = {};
      again.sources.insert(id);
    }
    recomputations[id] = std::move(again);
  }
  return recomputable;
}

/// How often a user evaluates each element of its operand, beyond what other users do. Any number
/// above 1 means more than once.
int usesPerElement(const BoundGraph& bound, NodeId user, NodeId operand) {
  const Node& node = bound.graph()[user];
  switch (node.kind) {
    case NodeKind::Cat: return static_cast<int>(llvm::count(node.operands, operand));
    case NodeKind::Gather:
      if (node.operands[0] == node.operands[1]) return 2;
      break;
    case NodeKind::Scatter:
    case NodeKind::Overwrite: return 1;
    case NodeKind::SegmentReduce:
      // Runs with gaps between them take the rows that another reduction leaves out.
      if (operand == node.operands[0]) return node.step > 1 ? 0 : 1;
      return 2;
    case NodeKind::Pad: return operand == node.operands[0] ? 1 : 2;
    default: break;
  }
  return bound[user].numel > bound[operand].numel ? 2 : 1;
}

using SeedsByResult = llvm::SmallDenseMap<NodeId, const Segment*>;

struct Marks {
  /// The values that some seed computes.
  llvm::BitVector live;
  /// Those that are stored, each as the result of a seed.
  llvm::BitVector root;
};

/// `chains` has the seeds of contractions, by each of their results.
Marks findRoots(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs,
                const SeedsByResult& chains) {
  const Graph& graph = bound.graph();
  const llvm::BitVector recomputable = findRecomputable(bound);
  Marks marks{llvm::BitVector(graph.size()), llvm::BitVector(graph.size())};
  std::vector<int> uses(graph.size());
  llvm::BitVector is_read(graph.size());
  for (const NodeId output : outputs) marks.root[output] = bound[output].numel > 0;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    // A call's operands are roots already.
    if (graph[id].isGiven() || graph[id].kind == NodeKind::Opaque) continue;
    if (const Segment* seed = chains.lookup(id)) {
      for (const NodeId input : inputsOf(bound, *seed)) marks.root[input] = !graph[input].isGiven();
      marks.root.reset(id);
      continue;
    }
    if (!is_read[id] && !marks.root[id]) continue;
    marks.live.set(id);
    const bool must_be_stored = isCollective(bound, id) || graph[id].ends_kernel;
    if (must_be_stored || (uses[id] > 1 && !recomputable[id])) marks.root.set(id);
    // Only some schedules can store packed elements, and a plain copy always has one.
    if (bound[id].storage.packed) marks.root.set(graph[id].operands[0]);
    const int evaluations = marks.root[id] ? 1 : std::clamp(uses[id], 1, 2);
    for (const NodeId operand : operandsOnDevice(bound, id)) {
      is_read.set(operand);
      uses[operand] += evaluations * usesPerElement(bound, id, operand);
    }
  }
  return marks;
}

/// Makes roots of the largest subtrees until no tree is too large.
void limitTrees(const BoundGraph& bound, Marks& marks) {
  std::vector<int> sizes(bound.graph().size(), 1);
  for (const unsigned live : marks.live.set_bits()) {
    const auto id = static_cast<NodeId>(live);
    const Node& node = bound.graph()[id];
    // An elementwise op reads all its operands at one position, so a repeated one counts once.
    const Operands distinct = operandsOnDevice(bound, id);
    const auto operands =
        node.kind == NodeKind::Elementwise ? distinct.getArrayRef() : llvm::ArrayRef(node.operands);
    while (true) {
      sizes[id] = 1;
      for (const NodeId operand : operands) sizes[id] += sizes[operand];
      if (sizes[id] <= max_seed_nodes) break;
      const NodeId largest =
          *llvm::max_element(operands, [&](NodeId a, NodeId b) { return sizes[a] < sizes[b]; });
      marks.root.set(largest);
      sizes[largest] = 1;
    }
    if (marks.root[id]) sizes[id] = 1;
  }
}

Segment collectTree(const BoundGraph& bound, const Marks& marks, NodeId root) {
  llvm::SmallSetVector<NodeId, 16> nodes;
  nodes.insert(root);
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (const NodeId operand : operandsOnDevice(bound, nodes[next])) {
      if (marks.live[operand] && !marks.root[operand]) nodes.insert(operand);
    }
  }
  Segment segment{{nodes.begin(), nodes.end()}, {root}};
  llvm::sort(segment.nodes);
  return segment;
}

}  // namespace

NodeId placeOf(const Graph& graph, const Segment& seed) {
  if (seed.isCall(graph)) return seed.nodes[0];
  NodeId place = seed.results[0];
  for (const NodeId id : seed.nodes) {
    if (graph[id].isContraction()) place = std::max(place, id);
  }
  return place;
}

std::vector<Segment> seedSegments(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs) {
  const std::vector<Segment> chains = seedContractions(bound, outputs);
  SeedsByResult by_result;
  llvm::DenseMap<NodeId, const Segment*> by_place;
  for (const Segment& seed : chains) {
    for (const NodeId id : seed.results) by_result[id] = &seed;
    by_place[placeOf(bound.graph(), seed)] = &seed;
  }
  Marks marks = findRoots(bound, outputs, by_result);
  limitTrees(bound, marks);
  std::vector<Segment> seeds;
  llvm::DenseMap<NodeId, size_t> numbers;
  for (NodeId id = 0; id < bound.graph().size(); ++id) {
    const Node& node = bound.graph()[id];
    if (node.kind == NodeKind::OpaqueResult)
      seeds[numbers.at(node.operands[0])].results.push_back(id);
    if (const Segment* seed = by_place.lookup(id)) {
      for (const NodeId result : seed->results) numbers[result] = seeds.size();
      seeds.push_back(*seed);
    }
    if (node.isProduct() && bound[id].numel > 0)
      seeds.push_back({{id}, {id}, whyNoMainLoop(bound, id) != nullptr});
    if (!marks.root[id] && node.kind != NodeKind::Opaque) continue;
    numbers[id] = seeds.size();
    seeds.push_back(marks.root[id] ? collectTree(bound, marks, id)
                                   : Segment{.nodes = {id}, .stays_alone = true});
    if (node.isWrite())
      seeds.back().stays_alone = seeds[numbers.at(node.operands[0])].stays_alone = true;
  }
  return seeds;
}

std::vector<NodeId> inputsOf(const BoundGraph& bound, const Segment& segment) {
  std::vector<NodeId> inputs;
  for (const NodeId id : segment.nodes) {
    for (const NodeId operand : bound.graph()[id].operands) {
      if (bound.isOnDevice(operand) && !llvm::binary_search(segment.nodes, operand))
        inputs.push_back(bound[operand].shown.value_or(operand));
    }
  }
  llvm::sort(inputs);
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
  return inputs;
}

}  // namespace fusewright
