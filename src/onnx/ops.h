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

/// Ops that become values of a fusion.
using OpTable = std::map<std::string, std::function<Results(const Node&)>>;
/// Ops whose one result follows from what the importer knows of their inputs.
using ItemOps = std::map<std::string, std::function<Item(const Node&)>>;
/// Ops that become other nodes. One that gives nothing is left to the other tables.
using Expansions = std::map<std::string, std::function<std::optional<Nodes>(const Node&)>>;
/// Ops that run on the CPU between two fusions. The node's inputs are constants.
using HostOps = std::map<std::string, std::function<std::vector<Tensor>(const Node&)>>;

struct OpTables {
  bool has(const std::string& op) const;

  OpTable values;
  ItemOps items;
  Expansions expansions;
  HostOps host;
};
const OpTables& opTables();

void addAttentionOps(OpTable& ops);
void addContribAttentionOps(OpTable& ops);
void addContribOps(OpTables& ops);
void addControlFlowOps(Expansions& ops);
void addElementwiseOps(OpTable& ops);
void addHostOps(HostOps& ops);
void addIndexedOps(OpTable& ops);
void addMovementOps(OpTable& ops);
void addNormalizationOps(OpTable& ops);
void addQuantizationOps(OpTable& ops);
void addQuantizedOps(OpTables& ops);
void addRandomOps(OpTable& ops);
void addRecurrentOps(Expansions& ops);
void addReductionOps(OpTable& ops);
void addResizeOps(OpTables& ops);
void addSamplingOps(OpTables& ops);
void addSelectionOps(Expansions& ops);
void addSequenceOps(ItemOps& ops);
void addShapeOps(ItemOps& ops);
void addSignalOps(OpTable& ops);
void addSourceOps(OpTables& ops);
void addWindowOps(OpTable& ops);

/// The node's results, if they are arithmetic on named sizes and so need no kernel. Otherwise none.
std::vector<Item> shapeArithmetic(const Node& node);
/// Whether each element of the op's results is one of its first input, or for Concat of any input.
bool onlyMovesElements(const std::string& op);

/// The node's results as values of its fusion.
std::vector<Value> translate(const Node& node);

/// The arguments of the builder's convolution for a node with the attributes of Conv.
struct ConvolutionInput {
  /// It has the padding that `padding` cannot express.
  Value x;
  std::vector<int> strides;
  std::vector<int> padding;
  std::vector<int> dilations;
  int groups;
};
ConvolutionInput convolutionInput(const Node& node, const Value& x, const Value& filters,
                                  const Value& fill);

/// The smallest or the largest value of an integer or float dtype.
Value endOfRange(DType dtype, bool is_smallest);
/// Converts whole numbers to the integer `dtype`, and clamps those that it cannot hold.
Value saturated(const Value& x, DType dtype);

}  // namespace fusewright::onnx
