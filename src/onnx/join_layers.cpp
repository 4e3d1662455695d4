#include "onnx/join_layers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "onnx/item.h"

namespace fusewright::onnx {
namespace {

// All their results are alive at once, where a decoder would use one for each of its layers.
constexpr size_t max_joined = 3;
// Each result's rows then start where a vector load can.
constexpr int64_t column_multiple = 8;

/// A MatMul by an initializer, and the Add of another that may follow it.
struct Layer {
  SourceNode* product = nullptr;
  Tensor weight;
  SourceNode* sum = nullptr;
  /// The initializer that `sum` adds.
  std::string bias;

  int64_t columns() const { return weight.shape()[1]; }
};

bool isBinary(const SourceNode& node, const char* op) {
  return node.op == op && node.inputs.size() == 2 && node.outputs.size() == 1;
}

class Joiner {
 public:
  explicit Joiner(Source& source) : source_(source) {
    for (const std::string& name : source.outputs) users_[name].push_back(nullptr);
    std::set<std::string> needed(source.outputs.begin(), source.outputs.end());
    for (auto node = source.nodes.rbegin(); node != source.nodes.rend(); ++node) {
      const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
      if (std::ranges::any_of(node->outputs, is_needed))
        needed.insert(node->inputs.begin(), node->inputs.end());
      else
        dead_.insert(&*node);
    }
    for (SourceNode& node : source.nodes) {
      for (const std::string& name : node.inputs) users_[name].push_back(&node);
      for (const std::string& name : node.outputs) users_[name];
    }
  }

  void run() {
    std::vector<SourceNode> nodes;
    for (const SourceNode& node : source_.nodes) {
      if (joined_.contains(&node)) continue;
      if (const std::vector<Layer> layers = layersBeside(node); layers.size() > 1)
        join(layers, nodes);
      else
        nodes.push_back(node);
    }
    const auto is_joined = [&](const SourceNode* user) { return joined_.contains(user); };
    for (const auto& [name, users] : users_) {
      if (!users.empty() && std::ranges::all_of(users, is_joined)) source_.initializers.erase(name);
    }
    source_.nodes = std::move(nodes);
  }

 private:
  const Tensor* initializer(const std::string& name) const {
    const auto found = source_.initializers.find(name);
    return found != source_.initializers.end() ? &found->second : nullptr;
  }

  std::optional<Layer> layerAt(SourceNode* node) const {
    if (node == nullptr || !isBinary(*node, "MatMul") || joined_.contains(node) ||
        dead_.contains(node))
      return std::nullopt;
    const Tensor* weight = initializer(node->inputs[1]);
    if (weight == nullptr || initializer(node->inputs[0]) != nullptr ||
        weight->shape().size() != 2 || weight->numel() == 0 ||
        weight->shape()[1] % column_multiple != 0)
      return std::nullopt;
    Layer layer{node, *weight};
    const std::vector<SourceNode*>& users = users_.at(node->outputs[0]);
    if (users.size() != 1 || users[0] == nullptr || !isBinary(*users[0], "Add")) return layer;
    for (const std::string& name : users[0]->inputs) {
      const Tensor* bias = initializer(name);
      if (bias != nullptr && bias->dtype() == weight->dtype() &&
          bias->shape() == std::vector{layer.columns()})
        return Layer{node, *weight, users[0], name};
    }
    return layer;
  }

  /// The node's own layer and the next few on its input, if it is one.
  std::vector<Layer> layersBeside(const SourceNode& node) const {
    std::vector<Layer> layers;
    if (!isBinary(node, "MatMul")) return layers;
    for (SourceNode* user : users_.at(node.inputs[0])) {
      const std::optional<Layer> layer = layerAt(user);
      if (!layer || user->inputs[0] != node.inputs[0]) continue;
      const bool fits = layers.empty()
                            ? user == &node
                            : layer->weight.dtype() == layers[0].weight.dtype() &&
                                  layer->weight.shape()[0] == layers[0].weight.shape()[0];
      if (fits) layers.push_back(*layer);
      if (layers.size() == max_joined) break;
    }
    return layers;
  }

  std::string freshName(std::string name) {
    while (users_.contains(name) || initializer(name) != nullptr) name += "_joined";
    users_[name];
    return name;
  }

  /// Layers that share their weights share the joined ones too.
  std::string joinInitializers(const std::vector<std::string>& names,
                               const std::vector<Tensor>& parts) {
    const auto [known, is_new] = joined_names_.try_emplace(names);
    if (is_new) {
      known->second = freshName(fmt::format("{}", fmt::join(names, "+")));
      source_.initializers.emplace(known->second, sideBySide(parts));
    }
    return known->second;
  }

  void join(const std::vector<Layer>& layers, std::vector<SourceNode>& nodes) {
    const SourceNode& first = *layers[0].product;
    SourceNode split{.op = "Split", .label = first.label, .inputs = {freshName(first.outputs[0])}};
    std::vector<int64_t> widths;
    std::vector<std::string> weight_names;
    std::vector<std::string> bias_names;
    std::vector<Tensor> weights;
    std::vector<Tensor> biases;
    for (const Layer& layer : layers) {
      widths.push_back(layer.columns());
      weight_names.push_back(layer.product->inputs[1]);
      const bool has_bias = layer.sum != nullptr;
      bias_names.push_back(has_bias ? layer.bias : "no bias for " + weight_names.back());
      weights.push_back(layer.weight);
      biases.push_back(has_bias ? *initializer(layer.bias)
                                : zeros(layer.weight.dtype(), {layer.columns()}));
      split.outputs.push_back((has_bias ? layer.sum : layer.product)->outputs[0]);
      joined_.insert(layer.product);
      if (has_bias) joined_.insert(layer.sum);
    }
    split.attributes = {{"axis", int64_t{-1}}, {"split", widths}};
    // The importer's Gemm takes any rank.
    nodes.push_back({.op = "Gemm",
                     .label = first.label,
                     .inputs = {first.inputs[0], joinInitializers(weight_names, weights),
                                joinInitializers(bias_names, biases)},
                     .outputs = split.inputs});
    nodes.push_back(std::move(split));
  }

  Source& source_;
  /// Of every name that a node has. Null stands for the model's outputs.
  std::map<std::string, std::vector<SourceNode*>> users_;
  std::set<const SourceNode*> dead_;
  std::set<const SourceNode*> joined_;
  std::map<std::vector<std::string>, std::string> joined_names_;
};

}  // namespace

void joinLinearLayers(Source& source) {
  Joiner(source).run();
}

}  // namespace fusewright::onnx
