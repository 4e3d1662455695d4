// Edits of a graph that need not know what its ops do.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Puts the nodes in topological order. Throws if they form a cycle, or if two give the same value.
void sortNodes(SourceGraph& graph);

/// Removes the nodes that no output depends on.
void removeDeadNodes(SourceGraph& graph);

/// The values that the graph reads, and that none of its inputs or nodes gives.
Names freeNames(const SourceGraph& graph);

/// The name of the value `name` in a copy of a graph. Each copy has a `scope` of its own.
std::string scoped(const std::string& scope, const std::string& name);

/// A copy of the graph's nodes that reads `arguments` and gives `results`. Both lists may be short
/// or have empty names, as the inputs and outputs of a node may.
Nodes inlined(const SourceGraph& graph, const std::string& scope, const Names& arguments,
              const Names& results);

}  // namespace fusewright::onnx
