// What the ops for attention share: the layout of heads, and the rotary embedding.
#pragma once

#include "onnx/node.h"

namespace fusewright::onnx {

/// Turns [batch, length, heads * size] into [batch, heads, length, size].
Value inHeads(const Value& x, int64_t heads);
/// Undoes inHeads if the node's first input has 3 axes, and gives the result that input's dtype.
Value asFirstInput(const Node& node, const Value& heads);

/// Turns the first `pairs` pairs of each head of x, in at least f32. The tables are [batch, length,
/// pairs]. The two elements of a pair are neighbours if `interleaved`, and otherwise `pairs` apart.
Value rotated(const Value& x, const Extent& pairs, const Value& cosines, const Value& sines,
              bool interleaved);

}  // namespace fusewright::onnx
