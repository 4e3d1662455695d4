#include "onnx/join_products.h"

#include <set>

#include "onnx/quantization.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

bool isBinary(const SourceNode& node, const char* op) {
  return node.op == op && node.inputs.size() == 2 && node.outputs.size() == 1;
}

using Constants = std::map<std::string, Constant>;

Constants constantsOf(const SourceGraph& graph) {
  Constants constants;
  for (const SourceNode& node : graph.nodes) {
    const auto value = node.attributes.find("value");
    if (node.op != "Constant" || value == node.attributes.end() || node.outputs.empty()) continue;
    if (node.attributes.contains(narrow_type_attribute)) continue;
    if (const auto* tensor = std::get_if<Constant>(&value->second))
      constants.emplace(node.outputs[0], *tensor);
  }
  return constants;
}

/// The constant that `sum` adds to the product, if it has one element for each column.
const std::string* biasOf(const Constants& constants, const SourceNode& product,
                          const SourceNode& sum) {
  const auto weight = constants.find(product.inputs[1]);
  if (weight == constants.end() || weight->second.shape().size() != 2) return nullptr;
  for (const std::string& name : sum.inputs) {
    const auto bias = constants.find(name);
    if (bias != constants.end() && bias->second.dtype() == weight->second.dtype() &&
        bias->second.shape() == std::vector{weight->second.shape()[1]})
      return &name;
  }
  return nullptr;
}

int64_t integerIn(const SourceNode& node, const std::string& name, int64_t otherwise) {
  const auto found = node.attributes.find(name);
  const int64_t* number =
      found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return number != nullptr ? *number : otherwise;
}

/// The DequantizeLinear nodes of a graph that turn 8-bit integers into floats.
class Dequantizers {
 public:
  explicit Dequantizers(const SourceGraph& graph) : constants_(constantsOf(graph)) {
    for (const SourceNode& node : graph.nodes) {
      if (node.op == "DequantizeLinear" && node.outputs.size() == 1 && takesBytes(node))
        nodes_.emplace(node.outputs[0], &node);
    }
  }

  /// The integers, the scale and the zero point that give the value, if the scale can leave a sum.
  /// For that it must be one number, or vary only along `free_axis` of a constant.
  std::optional<Names> partsOf(const std::string& name, std::optional<int> free_axis) const {
    if (!nodes_.contains(name)) return std::nullopt;
    const SourceNode& node = *nodes_.at(name);
    Names parts = node.inputs;
    parts.resize(3);
    const Constant& scale = constants_.at(parts[1]);
    if (scale.shape().size() > 1) return std::nullopt;
    if (scale.numel() == 1) return parts;
    if (!free_axis || !constants_.contains(parts[0])) return std::nullopt;
    const int64_t rank = std::ssize(constants_.at(parts[0]).shape());
    const bool is_free =
        rank > 1 && (integerIn(node, "axis", 1) + rank) % rank == (*free_axis + rank) % rank;
    return is_free ? std::optional(parts) : std::nullopt;
  }

 private:
  std::optional<DType> constantType(const SourceNode& node, size_t input) const {
    if (input >= node.inputs.size() || !constants_.contains(node.inputs[input]))
      return std::nullopt;
    return constants_.at(node.inputs[input]).dtype();
  }

  bool takesBytes(const SourceNode& node) const {
    // The zero point tells the type of integers that are computed.
    const std::optional<DType> dtype =
        constantType(node, 0) ? constantType(node, 0) : constantType(node, 2);
    return (dtype == DType::I8 || dtype == DType::U8) && constantType(node, 1) == DType::F32 &&
           integerIn(node, "block_size", 0) == 0 && integerIn(node, "output_dtype", 0) == 0;
  }

  Constants constants_;
  std::map<std::string, const SourceNode*> nodes_;
};

}  // namespace

void joinQuantizedProducts(SourceGraph& graph) {
  const Dequantizers dequantizers(graph);
  for (SourceNode& node : graph.nodes) {
    const bool is_convolution = node.op == "Conv";
    if ((!is_convolution && node.op != "Gemm" && node.op != "MatMul") || node.inputs.size() < 2)
      continue;
    const int output_axis = is_convolution || integerIn(node, "transB", 0) != 0 ? 0 : -1;
    const std::optional<Names> a = dequantizers.partsOf(node.inputs[0], std::nullopt);
    const std::optional<Names> b = dequantizers.partsOf(node.inputs[1], output_axis);
    if (!a || !b) continue;
    node.inputs.erase(node.inputs.begin(), node.inputs.begin() + 2);
    node.inputs.insert(node.inputs.begin(), b->begin(), b->end());
    node.inputs.insert(node.inputs.begin(), a->begin(), a->end());
    node.op.clear();
    node.translation = is_convolution ? dequantizedConvolution : dequantizedGemm;
  }
}

void foldBiases(SourceGraph& graph) {
  const Constants constants = constantsOf(graph);
  // Null stands for the graph's outputs.
  std::map<std::string, std::vector<const SourceNode*>> users;
  for (const std::string& name : graph.outputs) users[name].push_back(nullptr);
  for (const SourceNode& node : graph.nodes) {
    for (const std::string& name : node.inputs) users[name].push_back(&node);
  }
  const auto only_user = [&](const SourceNode& node) {
    const std::vector<const SourceNode*>& all = users[node.outputs[0]];
    return all.size() == 1 ? all[0] : nullptr;
  };

  // The Gemm takes the place of the sum, where the bias is sure to be known.
  std::set<const SourceNode*> folded_products;
  std::map<const SourceNode*, SourceNode> replacements;
  for (const SourceNode& node : graph.nodes) {
    const SourceNode* sum = isBinary(node, "MatMul") ? only_user(node) : nullptr;
    const std::string* bias =
        sum != nullptr && isBinary(*sum, "Add") ? biasOf(constants, node, *sum) : nullptr;
    if (bias == nullptr) continue;
    folded_products.insert(&node);
    // The importer's Gemm takes any rank.
    replacements[sum] = {.op = "Gemm",
                         .label = node.label,
                         .inputs = {node.inputs[0], node.inputs[1], *bias},
                         .outputs = sum->outputs};
  }
  Nodes nodes;
  for (const SourceNode& node : graph.nodes) {
    if (folded_products.contains(&node)) continue;
    nodes.push_back(replacements.contains(&node) ? replacements.at(&node) : node);
  }
  graph.nodes = std::move(nodes);
}

}  // namespace fusewright::onnx
