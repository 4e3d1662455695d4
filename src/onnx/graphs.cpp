#include "onnx/graphs.h"

#include <algorithm>
#include <queue>
#include <set>

#include "support/error.h"

namespace fusewright::onnx {
namespace {

/// An adjacency list: for each node, the indices of its neighbours.
using Edges = std::vector<std::vector<size_t>>;

/// For each node, the nodes that give its inputs.
Edges producersOf(const SourceGraph& graph) {
  const std::set given(graph.inputs.begin(), graph.inputs.end());
  std::map<std::string, size_t> by_name;
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const SourceNode& node = graph.nodes[number];
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      if (given.contains(name))
        throwUserError("{} gives '{}', which is already an input", node.label, name);
      if (const auto [other, is_new] = by_name.emplace(name, number); !is_new)
        throwUserError("both {} and {} give '{}'", graph.nodes[other->second].label, node.label,
                       name);
    }
  }
  Edges producers(graph.nodes.size());
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    for (const std::string& name : graph.nodes[number].inputs) {
      if (by_name.contains(name)) producers[number].push_back(by_name.at(name));
    }
  }
  return producers;
}

/// `missing` counts, for each node, the producers that could not be sorted. Such a node has a
/// producer of the same kind, so going back from it must come to some node twice.
size_t nodeOnCycle(const Edges& producers, const std::vector<size_t>& missing) {
  const auto is_unsorted = [&](size_t number) { return missing[number] > 0; };
  size_t number = 0;
  while (!is_unsorted(number)) ++number;
  std::set<size_t> visited;
  while (visited.insert(number).second)
    number = *std::ranges::find_if(producers[number], is_unsorted);
  return number;
}

}  // namespace

// Kahn's algorithm. Of the nodes that are ready, the first in the file goes next.
void sortNodes(SourceGraph& graph) {
  const Edges producers = producersOf(graph);
  Edges users(producers.size());
  std::vector<size_t> missing(producers.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t number = 0; number < producers.size(); ++number) {
    for (const size_t producer : producers[number]) users[producer].push_back(number);
    missing[number] = producers[number].size();
    if (missing[number] == 0) ready.push(number);
  }
  std::vector<SourceNode> sorted;
  while (!ready.empty()) {
    const size_t number = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[number]));
    for (const size_t user : users[number]) {
      if (--missing[user] == 0) ready.push(user);
    }
  }
  if (sorted.size() < graph.nodes.size())
    throwUserError("its nodes form a cycle: {} depends on its own output",
                   graph.nodes[nodeOnCycle(producers, missing)].label);
  graph.nodes = std::move(sorted);
}

void removeDeadNodes(SourceGraph& graph) {
  std::set live(graph.outputs.begin(), graph.outputs.end());
  const auto is_live = [&](const std::string& name) {
    return !name.empty() && live.contains(name);
  };
  Nodes kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_live)) continue;
    live.insert(node->inputs.begin(), node->inputs.end());
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

Names freeNames(const SourceGraph& graph) {
  std::set names(graph.outputs.begin(), graph.outputs.end());
  for (const SourceNode& node : graph.nodes) names.insert(node.inputs.begin(), node.inputs.end());
  for (const std::string& name : graph.inputs) names.erase(name);
  for (const SourceNode& node : graph.nodes) {
    for (const std::string& name : node.outputs) names.erase(name);
  }
  names.erase("");
  return {names.begin(), names.end()};
}

std::string scoped(const std::string& scope, const std::string& name) {
  return scope + "|" + name;
}

Nodes inlined(const SourceGraph& graph, const std::string& scope, const Names& arguments,
              const Names& results) {
  if (arguments.size() > graph.inputs.size() || results.size() > graph.outputs.size())
    throwUserError("it has more inputs or outputs than the graph that it runs");
  std::map<std::string, std::string> bound{{"", ""}};
  for (size_t number = 0; number < graph.inputs.size(); ++number)
    bound.emplace(graph.inputs[number], number < arguments.size() ? arguments[number] : "");
  const auto renamed = [&](const std::string& name) {
    return bound.contains(name) ? bound.at(name) : scoped(scope, name);
  };

  Nodes nodes = graph.nodes;
  for (SourceNode& node : nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), renamed);
    std::ranges::transform(node.outputs, node.outputs.begin(), renamed);
  }
  for (size_t number = 0; number < results.size(); ++number) {
    nodes.push_back({.op = "Identity",
                     .label = fmt::format("the subgraph's output '{}'", graph.outputs[number]),
                     .inputs = {renamed(graph.outputs[number])},
                     .outputs = {results[number]}});
  }
  return nodes;
}

}  // namespace fusewright::onnx
