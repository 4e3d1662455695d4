// ONNX asks for nodes in topological order, but some tools write them in another.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Puts each node after those that give its inputs, and otherwise keeps their order. Throws
/// UserError if the nodes form a cycle, or if a value is given twice.
void sortNodes(Source& source);

}  // namespace fusewright::onnx
