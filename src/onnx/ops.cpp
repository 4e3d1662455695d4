#include "onnx/ops.h"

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
  return opTables().values.at(node.source.op)(node).values;
}

}  // namespace fusewright::onnx
