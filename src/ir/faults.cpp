#include "ir/faults.h"

#include "ir/contraction.h"
#include "ir/writes.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Names an index, or else the named values that it is computed from.
std::string describeIndex(const Graph& graph, NodeId index) {
  constexpr size_t max_searched_nodes = 64;
  llvm::SmallSetVector<NodeId, 16> sources;
  sources.insert(index);
  std::vector<std::string> names;
  for (size_t next = 0; next < std::min(sources.size(), max_searched_nodes); ++next) {
    const Node& node = graph[sources[next]];
    if (node.name.empty())
      sources.set_union(node.operands);
    else
      names.push_back(describe(graph, sources[next]));
  }
  if (sources.size() == 1 || names.empty()) return "an index in " + describe(graph, index);
  return fmt::format("an index that is computed from {}", llvm::join(names, " and "));
}

/// Names a value, and also what it views if it has no name of its own.
std::string describeIndexed(const Graph& graph, NodeId id) {
  const NodeId viewed = viewedNode(graph, id);
  if (!graph[id].name.empty() || graph[viewed].name.empty()) return describe(graph, id);
  return fmt::format("{}, a view of {}", describe(graph, id), describe(graph, viewed));
}

}  // namespace

bool canFault(const Node& node) {
  return (node.kind == NodeKind::Gather && !node.in_range) || node.kind == NodeKind::Scatter ||
         node.kind == NodeKind::Check;
}

NodeId indexedValue(const Node& node) {
  return node.kind == NodeKind::Scatter ? writtenView(node) : node.operands[0];
}

Extent indexLimit(const Graph& graph, const Node& node) {
  return graph[indexedValue(node)].shape[node.axes[0]];
}

std::string faultMessage(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.kind == NodeKind::Check || !node.message.empty()) return node.message;
  if (node.isGroupedMatmul()) {
    return fmt::format("the ends of the groups in {} must not fall, and must be from 0 to {}",
                       describe(graph, viewedNode(graph, node.operands[2])),
                       groupedExtent(graph, node).str());
  }
  const NodeId indexed = indexedValue(node);
  // A front end checks an index by gathering from an iota, of which its user knows nothing.
  const std::string place =
      graph[indexed].kind == NodeKind::Iota
          ? ""
          : fmt::format(" for axis {} of {}", node.axes[0], describeIndexed(graph, indexed));
  return fmt::format("{} is out of range{}; every index must be at least 0 and less than {}",
                     describeIndex(graph, viewedNode(graph, node.operands[1])), place,
                     indexLimit(graph, node).str());
}

void throwFault(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const std::string message = locationPrefix(graph, node.location) + faultMessage(graph, id);
  switch (node.kind == NodeKind::Check ? node.fault : Fault::Index) {
    case Fault::Index: throw IndexError(message);
    case Fault::ZeroDivision: throw ZeroDivisionError(message);
    case Fault::Value: break;
  }
  throw UserError(message);
}

}  // namespace fusewright
