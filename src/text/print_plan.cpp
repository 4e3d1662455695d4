#include "text/print_plan.h"

#include "ir/binding.h"
#include "llvm/ADT/STLExtras.h"
#include "support/error.h"
#include "text/name_pool.h"

namespace fusewright::text {
namespace {

/// About this many ops fit in a line.
constexpr int max_ops_in_statement = 4;

std::vector<bool> findUnnamedWithOneUser(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  std::vector<bool> found(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    found[id] = uses[id] == 1 && graph[id].name.empty() && graph[id].kind != NodeKind::Input;
  for (const Output& output : graph.outputs) found[output.node] = false;
  return found;
}

/// Chooses the nodes that are printed inside their user's expression. Parsing builds an
/// expression's operands from left to right, and then the expression. To keep the nodes' order, a
/// node can inline only the operands that directly precede it. `waiting` is the stack of those
/// candidates.
std::vector<bool> chooseInlined(const Graph& graph) {
  const std::vector<bool> eligible = findUnnamedWithOneUser(graph);
  std::vector<bool> inlined(graph.size());
  std::vector<int> ops(graph.size(), 1);
  std::vector<NodeId> waiting;
  for (NodeId id = 0; id < graph.size(); ++id) {
    inlined[id] = eligible[id] && isLiteral(graph[id]);
    if (inlined[id] || graph[id].kind == NodeKind::Input) continue;
    for (const NodeId operand : llvm::reverse(graph[id].operands)) {
      if (waiting.empty() || waiting.back() != operand) continue;
      if (ops[id] + ops[operand] > max_ops_in_statement) break;
      ops[id] += ops[operand];
      inlined[operand] = true;
      waiting.pop_back();
    }
    if (eligible[id]) {
      waiting.push_back(id);
    } else {
      waiting.clear();
    }
  }
  return inlined;
}

/// A free name for each wish. Wishes that are valid as they are go first, so that a repaired name
/// cannot displace one.
std::vector<std::string> grantWishes(NamePool& pool, llvm::ArrayRef<std::string_view> wishes) {
  std::vector<std::string> names(wishes.size());
  for (auto [name, wish] : llvm::zip(names, wishes)) {
    if (pool.claim(wish)) name = wish;
  }
  for (auto [name, wish] : llvm::zip(names, wishes)) {
    if (name.empty()) name = pool.make(wish);
  }
  return names;
}

void nameAsUserDid(const Graph& graph, NamePool& pool, PrintPlan& plan) {
  std::vector<NodeId> named;
  // Callers know inputs by their names, so those have the first claim.
  for (const Input& input : graph.inputs) named.push_back(input.node);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != NodeKind::Input && !graph[id].name.empty()) named.push_back(id);
  }
  std::vector<std::string_view> wishes;
  for (const NodeId id : named) wishes.emplace_back(graph[id].name);
  const std::vector<std::string> names = grantWishes(pool, wishes);
  for (const auto [id, name] : llvm::zip(named, names)) plan.names[id] = name;
}

std::vector<std::string> nameOutputs(const Graph& graph) {
  std::vector<std::string_view> wishes;
  for (const Output& output : graph.outputs) wishes.emplace_back(output.name);
  NamePool pool;
  return grantWishes(pool, wishes);
}

NamePool poolWithoutSizes(const Graph& graph) {
  NamePool pool;
  // The parser gives no node this name.
  pool.claim("_");
  for (const std::string& size : sizeNames(graph)) pool.claim(size);
  for (const auto& [size, value] : graph.default_sizes) pool.claim(size);
  return pool;
}

}  // namespace

bool isLiteral(const Node& node) {
  return node.kind == NodeKind::Constant || node.kind == NodeKind::Size;
}

PrintPlan planPrinting(const Graph& graph) {
  PrintPlan plan = {std::vector<std::string>(graph.size()), nameOutputs(graph)};
  NamePool pool = poolWithoutSizes(graph);
  nameAsUserDid(graph, pool, plan);
  for (const auto [output, name] : llvm::zip(graph.outputs, plan.output_names)) {
    if (plan.names[output.node].empty()) plan.names[output.node] = pool.make(name);
  }
  const std::vector<bool> inlined = chooseInlined(graph);
  int temporaries = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (plan.names[id].empty() && !inlined[id])
      plan.names[id] = pool.make(fmt::format("t{}", temporaries++));
  }
  return plan;
}

}  // namespace fusewright::text
