#include "onnx/sort_nodes.h"

#include <algorithm>
#include <queue>
#include <set>

#include "support/error.h"

namespace fusewright::onnx {
namespace {

/// An adjacency list: for each node, the indices of its neighbours.
using Edges = std::vector<std::vector<size_t>>;

/// For each node, the nodes that give its inputs.
Edges producersOf(const Source& source) {
  std::set<std::string> given;
  for (const SourceInput& input : source.inputs) given.insert(input.name);
  std::map<std::string, size_t> by_name;
  for (size_t number = 0; number < source.nodes.size(); ++number) {
    const SourceNode& node = source.nodes[number];
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      if (given.contains(name) || source.initializers.contains(name))
        throwUserError("{} gives '{}', which is already an input or an initializer", node.label,
                       name);
      if (const auto [other, is_new] = by_name.emplace(name, number); !is_new)
        throwUserError("both {} and {} give '{}'", source.nodes[other->second].label, node.label,
                       name);
    }
  }
  Edges producers(source.nodes.size());
  for (size_t number = 0; number < source.nodes.size(); ++number) {
    for (const std::string& name : source.nodes[number].inputs) {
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
void sortNodes(Source& source) {
  const Edges producers = producersOf(source);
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
    sorted.push_back(std::move(source.nodes[number]));
    for (const size_t user : users[number]) {
      if (--missing[user] == 0) ready.push(user);
    }
  }
  if (sorted.size() < source.nodes.size())
    throwUserError("its nodes form a cycle: {} depends on its own output",
                   source.nodes[nodeOnCycle(producers, missing)].label);
  source.nodes = std::move(sorted);
}

}  // namespace fusewright::onnx
