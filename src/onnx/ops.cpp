#include "onnx/ops.h"

#include "onnx/unsigned_ops.h"

namespace fusewright::onnx {

bool OpTables::has(const std::string& op) const {
  return values.contains(op) || items.contains(op) || expansions.contains(op) || host.contains(op);
}

const OpTables& opTables() {
  static const OpTables tables = [] {
    OpTables ops;
    for (const auto add : {addAttentionOps, addContribAttentionOps, addElementwiseOps,
                           addIndexedOps, addMovementOps, addNormalizationOps, addQuantizationOps,
                           addRandomOps, addReductionOps, addSignalOps, addWindowOps})
      add(ops.values);
    for (const auto add : {addSequenceOps, addShapeOps}) add(ops.items);
    for (const auto add : {addControlFlowOps, addRecurrentOps, addSelectionOps})
      add(ops.expansions);
    addHostOps(ops.host);
    for (const auto add :
         {addContribOps, addQuantizedOps, addResizeOps, addSamplingOps, addSourceOps})
      add(ops);
    return ops;
  }();
  return tables;
}

std::vector<Value> translate(const Node& node) {
  if (node.source.translation != nullptr) return node.source.translation(node).values;
  const auto from_table = [](const Node& held) {
    return opTables().values.at(held.source.op)(held).values;
  };
  return typeOfUnsignedOp(node) ? translateUnsigned(node, from_table) : from_table(node);
}

}  // namespace fusewright::onnx
