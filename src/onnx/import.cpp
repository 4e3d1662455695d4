#include "onnx/import.h"

#include <algorithm>

#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

// A constant that grows beyond this, as by Expand, is cheaper to compute where it is used.
constexpr int64_t max_grown_elements = int64_t{1} << 16;

class Importer {
 public:
  explicit Importer(const Source& source) : source_(source), target_(source.name) {}

  Fusion run(const std::vector<Assumption>& assumptions) && {
    for (size_t number = 0; number < assumptions.size(); ++number)
      addInput(number, assumptions[number]);
    for (const auto& [name, tensor] : source_.initializers) items_[name] = {.constant = tensor};
    for (const SourceNode& node : source_.nodes) {
      try {
        addNode(node);
      } catch (const UserError& error) {
        throwUserError("{}: {}", node.label, error.what());
      }
    }
    for (const std::string& name : source_.outputs)
      target_.builder.output(name, target_.valueOf(itemNamed(name), name));
    return target_.builder.build();
  }

 private:
  void addInput(size_t number, const Assumption& assumed) {
    const SourceInput& input = source_.inputs[number];
    const std::optional<Shape>& shape = assumed.shape ? assumed.shape : input.shape;
    if (!shape) throw NeedsCall();
    const Value value = target_.builder.tensor(input.name, input.dtype, *shape);
    items_[input.name] = assumed.elements ? Item{.constant = assumed.elements}
                                          : Item{.value = value, .inputs = {number}};
  }

  Item& itemNamed(const std::string& name) {
    const auto found = items_.find(name);
    if (found == items_.end()) throwUserError("no input, initializer or node gives '{}'", name);
    return found->second;
  }

  /// Constant folding. Gives no items unless all the inputs are constants, and the results are not
  /// much larger than those.
  std::vector<Item> folded(const SourceNode& source, const std::vector<Item*>& inputs) const {
    std::vector<Item> copies(inputs.size());
    std::vector<Item*> constant_inputs(inputs.size());
    int64_t allowed = max_grown_elements;
    for (size_t number = 0; number < inputs.size(); ++number) {
      if (inputs[number] == nullptr) continue;
      const std::optional<Tensor>& constant = inputs[number]->constant;
      if (!constant) return {};
      allowed += constant->numel();
      copies[number].constant = constant;
      constant_inputs[number] = &copies[number];
    }
    Target scratch("constants");
    const std::vector<Value> results =
        opTable().at(source.op)({source, source_.opset, constant_inputs, scratch}).values;
    if (fixed(productOf(results[0].shape())) > allowed) return {};
    std::vector<Item> items;
    for (const Tensor& tensor : scratch.evaluate(results)) items.push_back({.constant = tensor});
    return items;
  }

  std::vector<Item> resultsOf(const SourceNode& source, const std::vector<Item*>& inputs) {
    const Node node(source, source_.opset, inputs, target_);
    if (std::optional<Item> item = resultOnHost(node)) return {std::move(*item)};
    std::vector<Item> items = folded(source, inputs);
    if (!items.empty()) return items;
    std::set<size_t> origins;
    for (const Item* input : inputs) {
      if (input != nullptr) origins.insert(input->inputs.begin(), input->inputs.end());
    }
    for (const Value& value : opTable().at(source.op)(node).values)
      items.push_back({.value = value, .inputs = origins});
    return items;
  }

  void addNode(const SourceNode& source) {
    std::vector<Item*> inputs;
    for (const std::string& name : source.inputs)
      inputs.push_back(name.empty() ? nullptr : &itemNamed(name));
    // CastLike reads only the type of its second input, so its result must not wait for elements.
    Item type_only;
    if (source.op == "CastLike" && inputs.size() == 2 && inputs[1] != nullptr) {
      type_only.constant = zeros(inputs[1]->dtype(), {});
      inputs[1] = &type_only;
    }
    std::vector<Item> results = resultsOf(source, inputs);
    for (size_t number = 0; number < source.outputs.size(); ++number) {
      const std::string& name = source.outputs[number];
      if (name.empty()) continue;
      if (number >= results.size()) throwUnsupported(fmt::format("its output {}", number));
      if (const OptionalValue& value = results[number].value) target_.builder.name(*value, name);
      items_[name] = std::move(results[number]);
    }
  }

  const Source& source_;
  Target target_;
  std::map<std::string, Item> items_;
};

}  // namespace

const OpTable& opTable() {
  static const OpTable table = [] {
    // resultOnHost takes these.
    OpTable ops{
        {"Constant", nullptr}, {"Identity", nullptr}, {"Shape", nullptr}, {"Size", nullptr}};
    for (const auto add :
         {addElementwiseOps, addQuantizationOps, addReductionOps, addNormalizationOps,
          addMovementOps, addIndexedOps, addSourceOps, addWindowOps, addResizeOp, addAttentionOps})
      add(ops);
    return ops;
  }();
  return table;
}

Fusion importModel(const Source& source, const std::vector<Assumption>& assumptions) {
  return Importer(source).run(assumptions);
}

}  // namespace fusewright::onnx
