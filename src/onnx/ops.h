// The ops that can be imported. Each file of them adds its own to the table.
#pragma once

#include <functional>

#include "onnx/node.h"

namespace fusewright::onnx {

/// An op's outputs. It may leave off those at the end that the node does not want.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(const Value& value) : values{value} {}
  Results(std::vector<Value> values) : values(std::move(values)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Value> values;
};

using OpTable = std::map<std::string, std::function<Results(const Node&)>>;
const OpTable& opTable();

void addAttentionOps(OpTable& ops);
void addElementwiseOps(OpTable& ops);
void addQuantizationOps(OpTable& ops);
void addReductionOps(OpTable& ops);
void addNormalizationOps(OpTable& ops);
void addMovementOps(OpTable& ops);
void addIndexedOps(OpTable& ops);
void addResizeOp(OpTable& ops);
void addSourceOps(OpTable& ops);
void addWindowOps(OpTable& ops);

/// The node's one result, if that follows without a kernel from sizes or from an attribute.
std::optional<Item> resultOnHost(const Node& node);

/// The smallest or the largest value of an integer or float dtype.
Value endOfRange(DType dtype, bool is_smallest);
/// Converts whole numbers to the integer `dtype`, and clamps those that it cannot hold.
Value saturated(const Value& x, DType dtype);

/// The quantized x minus its zero point, in i32.
Value centred(const Value& x, const OptionalValue& zero);

}  // namespace fusewright::onnx
