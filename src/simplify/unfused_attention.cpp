#include "simplify/unfused_attention.h"

#include <fmt/format.h>

#include <set>

#include "ir/contraction.h"
#include "simplify/find_attention.h"
#include "simplify/fuse_attention.h"
#include "simplify/source_search.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// A softmax between two matmuls.
struct Lookalike {
  NodeId scores = 0;
  /// The reduction that takes the maximum of the logits.
  NodeId max = 0;
  NodeId exponential = 0;
  NodeId output = 0;
  /// Which operand of `output` has the weights.
  int side = 0;
};

bool onlyPassesOn(const Node& node) {
  return node.isView() || node.isClone() || node.is(Op::Cast);
}

NodeId pastCastsAndViews(const Graph& graph, NodeId id) {
  while (onlyPassesOn(graph[id])) id = graph[id].operands[0];
  return id;
}

/// Whether the second matmul sums over the keys, with or without a sink, or over the queries. The
/// softmax of a router or a gate is followed by other matmuls.
bool sumsOverScores(const Graph& graph, const Lookalike& found) {
  const Extent& summed = graph[graph[found.output].operands[0]].shape.back();
  const llvm::ArrayRef<Extent> logits = graph[graph[found.max].operands[0]].shape;
  return summed + 1 == logits.back() || llvm::is_contained(logits.take_back(2), summed);
}

/// The gradient of a softmax or a cross entropy is a sum with the weights in one term. It is
/// multiplied by an operand of the first matmul.
bool isGradient(const Graph& graph, const Lookalike& found) {
  const Node& second = graph[found.output];
  const NodeId factor = pastCastsAndViews(graph, second.operands[1 - found.side]);
  const auto is_factor = [&](NodeId id) { return pastCastsAndViews(graph, id) == factor; };
  const auto is_later_sum = [&](NodeId id) {
    return id > found.exponential && (graph[id].is(Op::Add) || graph[id].is(Op::Sub));
  };
  return llvm::any_of(graph[found.scores].operands, is_factor) &&
         nearestSource(graph, second.operands[found.side], is_later_sum);
}

std::optional<Lookalike> lookalikeAt(const Graph& graph, const Uses& uses, NodeId output,
                                     int side) {
  const auto back_from = [&](std::optional<NodeId> start, auto is_wanted) {
    return start ? nearestSource(graph, *start, is_wanted) : std::nullopt;
  };
  const auto exponential = back_from(graph[output].operands[side], [&](NodeId id) {
    return graph[id].is(Op::Exp) || graph[id].is(Op::FastExp2);
  });
  const auto shifted = back_from(exponential, [&](NodeId id) { return graph[id].is(Op::Sub); });
  const auto logits =
      back_from(shifted, [&](NodeId id) { return maximumOf(graph, uses, id).has_value(); });
  const auto scores =
      back_from(logits, [&](NodeId id) { return graph[id].kind == NodeKind::Matmul; });
  if (!exponential || !logits || !scores) return std::nullopt;
  const Lookalike found{*scores, maximumOf(graph, uses, *logits).value(), *exponential, output,
                        side};
  if (!sumsOverScores(graph, found) || isGradient(graph, found)) return std::nullopt;
  return found;
}

/// The node's op, as the user would call it.
std::string writtenOpOf(const Graph& graph, const Node& node) {
  if (node.kind == NodeKind::Opaque || node.kind == NodeKind::OpaqueResult)
    return "an op outside the fusion";
  const auto is_random = [&](NodeId id) { return graph[id].kind == NodeKind::RandomBits; };
  const bool is_dropout = node.is(Op::Mul) && nearestSource(graph, node.operands[1], is_random) &&
                          graph[node.operands[1]].shape == node.shape;
  return is_dropout ? "dropout" : opName(node);
}

/// Such as "mul (line 4)" in .fuse text, and "mul (model.py:4)" in Python.
std::string mention(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const std::string op = writtenOpOf(graph, node);
  const auto [line, column, file] = node.location;
  if (line == 0) return node.name.empty() ? op : fmt::format("{} ('{}')", op, node.name);
  if (column == 0) return fmt::format("{} ({}:{})", op, graph.files.at(file), line);
  return fmt::format("{} (line {})", op, line);
}

/// The first node from `user` on that does more than pass a value on, or that is an output.
NodeId finalUser(const Graph& graph, const Uses& uses, NodeId user) {
  while (onlyPassesOn(graph[user]) && !uses.is_output[user]) user = uses.users[user].front();
  return user;
}

std::string reasonFor(const Graph& graph, const Uses& uses, AttentionObstacle obstacle) {
  using Kind = AttentionObstacle::Kind;
  if (obstacle.kind == Kind::UsesScores || obstacle.kind == Kind::UsesWeights) {
    obstacle.node = finalUser(graph, uses, obstacle.node);
    if (onlyPassesOn(graph[obstacle.node]))
      obstacle.kind =
          obstacle.kind == Kind::UsesScores ? Kind::ReturnsScores : Kind::ReturnsWeights;
  }
  const std::string op = mention(graph, obstacle.node);
  switch (obstacle.kind) {
    case Kind::BeforeSoftmax:
      return op + " stands between the first matmul and the softmax, and is not pointwise";
    case Kind::InSoftmax: return op + " is inside the softmax, and is no known step of one";
    case Kind::AfterSoftmax: return op + " stands between the softmax and the second matmul";
    case Kind::UsesScores: return op + " also uses the scores";
    case Kind::UsesWeights: return op + " also uses the softmax's weights";
    case Kind::ReturnsScores: return "the scores are returned, or saved for a backward pass";
    case Kind::ReturnsWeights:
      return "the softmax's weights are returned, or saved for a backward pass";
    case Kind::UsesStatistics:
      return op + " needs the softmax's maximum or sum before the second matmul has run";
  }
  FW_BUG("an obstacle has no reason");
}

std::string reasonFor(const Graph& graph, const Uses& uses, const Lookalike& found,
                      RewriteContext& context) {
  if (found.side == 1) return "the weights are the right operand of the second matmul";
  const Node& max = graph[found.max];
  if (!llvm::ArrayRef(max.axes).equals(graph[max.operands[0]].rank() - 1))
    return "the softmax is not over the last axis";
  for (const NodeId id : {found.scores, found.output}) {
    if (isWideningMatmul(graph, graph[id])) return mention(graph, id) + " widens its result";
  }
  const OrObstacle<WrittenAttention> match = matchAttention(graph, uses, found.output);
  if (const auto* obstacle = std::get_if<AttentionObstacle>(&match))
    return reasonFor(graph, uses, *obstacle);
  return whyNotFused(graph, std::get<WrittenAttention>(match), context)
      .value_or("its first matmul is the second of another attention");
}

}  // namespace

std::vector<UnfusedAttention> findUnfusedAttention(const Graph& graph, RewriteContext& context) {
  const Uses uses(graph);
  std::vector<UnfusedAttention> all;
  // A softmax is named once, with the first matmul that uses it.
  std::set<NodeId> maxima;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != NodeKind::Matmul) continue;
    std::optional<Lookalike> found = lookalikeAt(graph, uses, id, 0);
    if (!found) found = lookalikeAt(graph, uses, id, 1);
    if (found && maxima.insert(found->max).second)
      all.push_back({id, reasonFor(graph, uses, *found, context)});
  }
  return all;
}

Graph reportUnfusedAttention(const Graph& graph, RewriteContext& context) {
  for (const auto& [output, reason] : findUnfusedAttention(graph, context)) {
    const bool is_from_python =
        graph[output].location.line > 0 && graph[output].location.column == 0;
    std::string sentence =
        fmt::format("the attention of {} runs unfused: {}",
                    is_from_python ? mention(graph, output) : describe(graph, output), reason);
    // The layers of a model share their lines of source.
    if (!llvm::is_contained(context.slow_paths, sentence))
      context.slow_paths.push_back(std::move(sentence));
  }
  return graph;
}

}  // namespace fusewright
