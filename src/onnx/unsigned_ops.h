// uint16, uint32 and uint64, which have no dtype.
//
// The first two are held in i32 and i64, and a result that may have left their range is wrapped.
// uint64 is held as the i64 with the same bits. A model's input or output of such a type crosses as
// the signed type of the same width.
#pragma once

#include "onnx/node.h"

namespace fusewright::onnx {

/// If the ONNX type is one of the three: the signed one of the same width. Otherwise 0.
int64_t signedTwinOf(int64_t type);

/// Makes the graph take or give the value `name` as the signed twin of its `type`.
void crossAsSigned(SourceGraph& graph, const std::string& name, int64_t type);

/// If the node is arithmetic on unsigned values, or a cast to or from them: the ONNX type of its
/// first result if that is unsigned too, or else 0. Any other node gives nothing.
std::optional<int64_t> typeOfUnsignedOp(const Node& node);
/// The results of such a node. `translate_signed` gives those of the same op on the held values.
std::vector<Value> translateUnsigned(
    const Node& node, const std::function<std::vector<Value>(const Node&)>& translate_signed);

}  // namespace fusewright::onnx
