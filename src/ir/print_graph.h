// Prints a graph node by node, for people who work on the compiler. Unlike .fuse text, this shows
// every kind of node as it is, and cannot be parsed.
#pragma once

#include "ir/graph.h"

namespace fusewright {

class GraphPrinter {
 public:
  explicit GraphPrinter(const Graph& graph);

  /// Such as "%y", or "%7" for node 7 if it has no name. A constant is spelled as its value.
  const std::string& nameOf(NodeId id) const { return names_[id]; }
  /// Such as "%y = mul(%6, 0.5) : f32[n, 4096]".
  std::string nodeText(NodeId id) const;
  /// A line for each node but the constants, and one for the outputs.
  std::string graphText() const;

 private:
  const Graph& graph_;
  std::vector<std::string> names_;
};

/// A constant in at most seven digits.
std::string shortScalarText(const Scalar& value);

}  // namespace fusewright
