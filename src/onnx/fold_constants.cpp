#include "onnx/fold_constants.h"

#include "onnx/ops.h"
#include "onnx/quantization.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

// A constant that grows beyond this, as by Expand, is cheaper to compute where it is used.
constexpr int64_t max_grown_elements = int64_t{1} << 16;

bool isRandom(const std::string& op) {
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial";
}

class GraphFolder {
 public:
  explicit GraphFolder(SourceGraph& graph) : graph_(graph) {
    for (const std::string& name : graph.outputs) ++readers_[name];
    for (const SourceNode& node : graph.nodes) {
      for (const std::string& name : node.inputs) ++readers_[name];
    }
  }

  void run() && {
    Nodes others;
    for (SourceNode& node : graph_.nodes) {
      if (!fold(node)) others.push_back(std::move(node));
      node = {};
    }
    graph_.nodes.clear();
    for (const auto& [name, item] : constants_) {
      graph_.nodes.push_back({.op = "Constant",
                              .label = labels_.at(name),
                              .outputs = {name},
                              .attributes = {{"value", *item.constant}}});
      if (item.narrow_type != 0)
        graph_.nodes.back().attributes[narrow_type_attribute] = item.narrow_type;
    }
    std::ranges::move(others, std::back_inserter(graph_.nodes));
  }

 private:
  /// Gives no items if the node must wait for the import. That also reports a node's faults, since
  /// no call may ever reach one that is in a branch.
  std::vector<Item> resultsOf(const SourceNode& source) try {
    std::vector<Item*> inputs;
    for (const std::string& name : source.inputs) {
      if (!name.empty() && !constants_.contains(name)) return {};
      inputs.push_back(name.empty() ? nullptr : &constants_.at(name));
    }
    Target unused("constants");
    const Node node(source, inputs, unused);
    const OpTables& ops = opTables();
    if (source.op == "Constant" || source.op == "Identity") return {ops.items.at(source.op)(node)};
    if (!ops.values.contains(source.op) || ops.expansions.contains(source.op) ||
        source.op == "CastLike")
      return {};
    const int64_t narrow_type = narrowTypeOfResults(node);
    std::vector<Item> items = foldedResults(source, inputs);
    for (Item& item : items) item.narrow_type = narrow_type;
    return items;
  } catch (const UserError&) {
    return {};
  }

  bool fold(const SourceNode& node) {
    const std::vector<Item> results = resultsOf(node);
    if (results.empty() || results.size() < node.outputs.size()) return false;
    for (size_t number = 0; number < node.outputs.size(); ++number) {
      const std::string& name = node.outputs[number];
      if (name.empty() || !readers_.contains(name)) continue;
      constants_[name] = results[number];
      labels_[name] = node.label;
    }
    for (const std::string& name : node.inputs) {
      if (--readers_[name] == 0) constants_.erase(name);
    }
    return true;
  }

  SourceGraph& graph_;
  /// How many of the nodes that are left, and of the outputs, read each value.
  std::map<std::string, int> readers_;
  Items constants_;
  std::map<std::string, std::string> labels_;
};

}  // namespace

void foldConstantNodes(SourceGraph& graph) {
  GraphFolder(graph).run();
}

std::vector<Item> foldedResults(const SourceNode& source, const std::vector<Item*>& inputs) {
  if (isRandom(source.op)) return {};
  std::vector<Item> copies(inputs.size());
  std::vector<Item*> constant_inputs(inputs.size());
  int64_t allowed = max_grown_elements;
  for (size_t number = 0; number < inputs.size(); ++number) {
    if (inputs[number] == nullptr) continue;
    const std::optional<Constant>& constant = inputs[number]->constant;
    if (!constant) return {};
    allowed += constant->numel();
    copies[number] = {.constant = constant, .narrow_type = inputs[number]->narrow_type};
    constant_inputs[number] = &copies[number];
  }
  Target scratch("constants");
  const std::vector<Value> results = translate({source, constant_inputs, scratch});
  if (fixed(productOf(results[0].shape())) > allowed) return {};
  std::vector<Item> items;
  for (const Tensor& tensor : scratch.evaluate(results)) items.push_back({.constant = tensor});
  return items;
}

}  // namespace fusewright::onnx
