// Computes a node whose inputs are constants once, while importing.
#pragma once

#include "onnx/item.h"
#include "onnx/source.h"

namespace fusewright::onnx {

/// The node's results as constants. Gives none unless all the inputs are constants, and the results
/// are neither random nor much larger than those. `inputs` has null for one that is left out.
std::vector<Item> foldedResults(const SourceNode& source, const std::vector<Item*>& inputs);

/// Replaces each node that can be folded by Constant nodes, so that no import folds it again. A
/// constant is freed as soon as nothing else reads it.
void foldConstantNodes(SourceGraph& graph);

}  // namespace fusewright::onnx
