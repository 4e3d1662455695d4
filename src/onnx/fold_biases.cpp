#include "onnx/fold_biases.h"

#include <set>

namespace fusewright::onnx {
namespace {

bool isBinary(const SourceNode& node, const char* op) {
  return node.op == op && node.inputs.size() == 2 && node.outputs.size() == 1;
}

/// The initializer that `sum` adds to the product, if it has one element for each column.
const std::string* biasOf(const Source& source, const SourceNode& product, const SourceNode& sum) {
  const auto weight = source.initializers.find(product.inputs[1]);
  if (weight == source.initializers.end() || weight->second.shape().size() != 2) return nullptr;
  for (const std::string& name : sum.inputs) {
    const auto bias = source.initializers.find(name);
    if (bias != source.initializers.end() && bias->second.dtype() == weight->second.dtype() &&
        bias->second.shape() == std::vector{weight->second.shape()[1]})
      return &name;
  }
  return nullptr;
}

}  // namespace

void foldBiases(Source& source) {
  // Null stands for the model's outputs.
  std::map<std::string, std::vector<const SourceNode*>> users;
  for (const std::string& name : source.outputs) users[name].push_back(nullptr);
  for (const SourceNode& node : source.nodes) {
    for (const std::string& name : node.inputs) users[name].push_back(&node);
  }
  const auto only_user = [&](const SourceNode& node) {
    const std::vector<const SourceNode*>& all = users[node.outputs[0]];
    return all.size() == 1 ? all[0] : nullptr;
  };

  std::vector<SourceNode> nodes;
  std::set<const SourceNode*> folded_sums;
  for (const SourceNode& node : source.nodes) {
    if (folded_sums.contains(&node)) continue;
    const SourceNode* sum = isBinary(node, "MatMul") ? only_user(node) : nullptr;
    const std::string* bias =
        sum != nullptr && isBinary(*sum, "Add") ? biasOf(source, node, *sum) : nullptr;
    if (bias == nullptr) {
      nodes.push_back(node);
      continue;
    }
    // The importer's Gemm takes any rank.
    nodes.push_back({.op = "Gemm",
                     .label = node.label,
                     .inputs = {node.inputs[0], node.inputs[1], *bias},
                     .outputs = sum->outputs});
    folded_sums.insert(sum);
  }
  source.nodes = std::move(nodes);
}

}  // namespace fusewright::onnx
