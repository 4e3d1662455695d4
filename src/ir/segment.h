// A part of a graph that runs as one kernel, and the reasons why a part cannot.
#pragma once

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct Segment {
  /// What the kernel computes, in ascending order. It reads their other operands from memory.
  /// A cheap node may be in several segments.
  std::vector<NodeId> nodes;
  /// The nodes that it writes to memory, in ascending order.
  std::vector<NodeId> results;
  /// It merges with no other: an opaque call, a product that only a library can run, a contraction,
  /// a scatter, or the copy that a scatter writes into.
  bool stays_alone = false;

  bool isOpaque(const Graph& graph) const { return graph[nodes[0]].kind == NodeKind::Opaque; }
  /// Whether it is one product with nothing fused, which a library may run.
  bool isBareProduct(const Graph& graph) const {
    return nodes.size() == 1 && graph[nodes[0]].isProduct();
  }
  /// Whether the host program or a library may run it, in place of a generated kernel.
  bool isCall(const Graph& graph) const { return isOpaque(graph) || isBareProduct(graph); }
  std::vector<NodeId> products(const Graph& graph) const {
    std::vector<NodeId> found;
    std::ranges::copy_if(nodes, std::back_inserter(found),
                         [&](NodeId id) { return graph[id].isProduct(); });
    return found;
  }
};

enum class RefusalKind : uint8_t {
  NoCommonShape,
  DifferentReductionAxes,
  ReductionUsedElsewhere,
  TooLarge,
  HasReduction,
  NoReduction,
  HasScan,
  NoScan,
  ReusesReduction,
  NoReuse,
  NothingTransposed,
  OtherProduct,
  TooFewBlocks,
  DeviceLimit,
  Cycle,
  Slower,
};

struct Refusal {
  RefusalKind kind;
  std::string detail;
};

template <class T>
using OrRefusal = std::variant<T, Refusal>;

}  // namespace fusewright
