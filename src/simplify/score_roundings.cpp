#include "simplify/score_roundings.h"

#include <cmath>

#include "llvm/ADT/SetVector.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// A mask or a bias that is made of more nodes than this counts as unknown.
constexpr size_t max_source_nodes = 64;

// An f32 sum of this size still has a finer last bit than an f16 score of 1.
constexpr double max_harmless_constant = 4096;

/// What a search does at a node.
enum class Verdict : uint8_t { Accept, Reject, SearchOperands };

/// Without the condition of a `where`, which only chooses between the others.
llvm::ArrayRef<NodeId> valueOperandsOf(const Node& node) {
  return llvm::ArrayRef(node.operands).drop_front(node.is(Op::Where) ? 1 : 0);
}

/// Whether `judge` rejects none of the nodes that the elements of `start` are made from.
bool acceptsSources(const Graph& graph, NodeId start, Verdict (*judge)(const Graph&, NodeId)) {
  llvm::SmallSetVector<NodeId, 16> sources;
  sources.insert(start);
  for (size_t next = 0; next < sources.size(); ++next) {
    const Verdict verdict = judge(graph, sources[next]);
    if (verdict == Verdict::Reject || next == max_source_nodes) return false;
    if (verdict == Verdict::Accept) continue;
    const Node& node = graph[sources[next]];
    sources.set_union(valueOperandsOf(node));
  }
  return true;
}

bool isLogarithmOfBool(const Graph& graph, const Node& node) {
  if (!node.is(Op::Log)) return false;
  NodeId id = viewedNode(graph, node.operands[0]);
  while (graph[id].is(Op::Cast) && graph[id].dtype != DType::Bool)
    id = viewedNode(graph, graph[id].operands[0]);
  return graph[id].dtype == DType::Bool;
}

/// Accepts a value whose elements are all zero or not finite. No rounding changes such a value.
Verdict judgeInfiniteMask(const Graph& graph, NodeId id) {
  if (const std::optional<double> number = uniformValue(graph, id))
    return *number == 0 || std::isinf(*number) ? Verdict::Accept : Verdict::Reject;
  const Node& node = graph[id];
  if (isLogarithmOfBool(graph, node)) return Verdict::Accept;
  const bool passes_elements_on = node.isView() || node.isClone() || node.is(Op::Where) ||
                                  node.is(Op::Add) || node.is(Op::Neg) ||
                                  (node.is(Op::Cast) && bitsOf(node.dtype) >= 16);
  return passes_elements_on && categoryOf(node.dtype) == Category::Float ? Verdict::SearchOperands
                                                                         : Verdict::Reject;
}

/// Accepts a value that is computed from positions, conditions and small constants, as ALiBi is.
/// Any number that comes from memory may be a mask.
Verdict judgePositionBias(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.dtype == DType::Bool || node.kind == NodeKind::Iota || node.kind == NodeKind::Size)
    return Verdict::Accept;
  if (node.kind == NodeKind::Constant) {
    const double size = std::abs(std::get<double>(castScalar(node.value, DType::F64)));
    return size <= max_harmless_constant || std::isinf(size) ? Verdict::Accept : Verdict::Reject;
  }
  return node.isView() || node.kind == NodeKind::Elementwise ? Verdict::SearchOperands
                                                             : Verdict::Reject;
}

/// Whether the roundings matter because of one node of the path. `is_rounded_later` says that a
/// later node of the path is narrower than f32.
bool needsRoundings(const Graph& graph, llvm::ArrayRef<NodeId> path, const Node& node,
                    bool is_rounded_later) {
  if (node.kind != NodeKind::Elementwise) return false;
  auto terms = llvm::to_vector(valueOperandsOf(node));
  llvm::erase_if(terms, [&](NodeId id) { return llvm::is_contained(path, id); });
  const auto term_is = [&](auto judge) {
    return terms.size() == 1 && acceptsSources(graph, terms[0], judge);
  };
  switch (node.op) {
    case Op::Cast:
    case Op::Clone:
    case Op::Neg:
    case Op::Mul:
    case Op::Div:
    case Op::Tanh:
    case Op::FastTanh: return false;
    // A later rounding may merge two finite fill values, or make one infinite.
    case Op::Where:
    case Op::Maximum:
    case Op::Minimum: return is_rounded_later && !term_is(judgeInfiniteMask);
    case Op::Add:
    case Op::Sub:
      return !term_is(judgeInfiniteMask) && (is_rounded_later || !term_is(judgePositionBias));
    default: return true;
  }
}

}  // namespace

bool comparesScores(const Graph& graph, const WrittenAttention& attention) {
  return llvm::any_of(attention.path, [&](NodeId id) { return graph[id].jumps(); });
}

bool roundingsMatter(const Graph& graph, const WrittenAttention& attention) {
  bool is_rounded_later = false;
  for (const NodeId id : llvm::reverse(attention.path)) {
    if (needsRoundings(graph, attention.path, graph[id], is_rounded_later)) return true;
    is_rounded_later |= graph[id].is(Op::Cast) && isNarrowFloat(graph[id].dtype);
  }
  return comparesScores(graph, attention);
}

bool hasFiniteTerms(const Graph& graph, const WrittenAttention& attention) {
  const auto may_be_finite = [&](NodeId term) {
    return !llvm::is_contained(attention.path, term) &&
           !acceptsSources(graph, term, judgeInfiniteMask);
  };
  return llvm::any_of(attention.path, [&](NodeId id) {
    const Node& node = graph[id];
    const bool takes_terms =
        node.kind == NodeKind::Elementwise &&
        llvm::is_contained({Op::Where, Op::Maximum, Op::Minimum, Op::Add, Op::Sub, Op::Fma},
                           node.op);
    return takes_terms && llvm::any_of(valueOperandsOf(node), may_be_finite);
  });
}

}  // namespace fusewright
