#include "onnx/import.h"

#include <algorithm>

#include "api/describe.h"
#include "onnx/fold_constants.h"
#include "onnx/graphs.h"
#include "onnx/ops.h"
#include "onnx/quantization.h"
#include "onnx/tensors.h"
#include "onnx/unsigned_ops.h"

namespace fusewright::onnx {
namespace {

void pushNodes(std::vector<NodeRef>& pending, const std::shared_ptr<const Nodes>& nodes) {
  for (auto node = nodes->rbegin(); node != nodes->rend(); ++node)
    pending.emplace_back(nodes, &*node);
}

Item itemWithSizes(Item item, const Sizes& sizes) {
  if (item.numbers) {
    for (Extent& element : item.numbers->elements) element = withSizes(element, sizes);
    return itemOf(*item.numbers);
  }
  if (item.stored) {
    for (Extent& extent : item.stored->shape) extent = withSizes(extent, sizes);
  }
  if (item.sequence) {
    std::vector<Item> elements = *item.sequence;
    for (Item& element : elements) element = itemWithSizes(element, sizes);
    item.sequence = std::make_shared<const std::vector<Item>>(std::move(elements));
  }
  return item;
}

/// The builder's messages end in advice on how to call it, which the user of a model cannot follow.
/// A list of the valid choices is kept.
std::string_view withoutAdvice(std::string_view message) {
  const size_t advice = message.rfind("; ");
  const bool lists_choices = message.find("; use one of") != std::string_view::npos;
  return lists_choices ? message : message.substr(0, advice);
}

class Importer {
 public:
  explicit Importer(Frame frame) : frame_(std::move(frame)), target_(frame_.name) {}

  ImportedStage run() && {
    for (const std::string& name : std::exchange(frame_.parameters, {}))
      target_.valueOf(itemNamed(name), name);
    const Stop stop = importUntilStop();
    if (!stop.read && !stop.node && frame_.returns_outputs) {
      returnOutputs();
    } else if (!frame_.written_inputs.empty()) {
      throwUserError(
          "{}: a cache in place is not supported in a model that must wait for data here",
          frame_.pending.back()->label);
    } else {
      storeLiveValues();
    }
    if (stop.node) frame_.pending.pop_back();
    if (outputs_.empty()) target_.builder.output("none", target_.builder.constant(false));
    return {target_.builder.build(), target_.inputs, outputs_, stop, std::move(frame_)};
  }

 private:
  Stop importUntilStop() {
    for (int64_t count = 0; !frame_.pending.empty(); ++count) {
      const NodeRef node = frame_.pending.back();
      try {
        if (count > max_nodes)
          throwUserError("the model has more than {} nodes once its loops are unrolled", max_nodes);
        if (!importNext()) return {.node = node};
      } catch (const NeedsElements& need) {
        return {.read = need};
      } catch (const UserError& error) {
        throwUserError("{}: {}", node->label, withoutAdvice(error.what()));
      }
    }
    return {};
  }

  /// Imports the next node, or returns false if it runs outside any fusion.
  bool importNext() {
    const NodeRef source = frame_.pending.back();
    std::vector<Item*> inputs;
    for (const std::string& name : source->inputs)
      inputs.push_back(name.empty() ? nullptr : &itemNamed(name));
    // CastLike reads only the type of its second input, so its result must not wait for elements.
    Item type_only;
    if (source->op == "CastLike" && inputs.size() == 2 && inputs[1] != nullptr) {
      type_only = {.constant = zeros(inputs[1]->dtype(), {}),
                   .narrow_type = inputs[1]->narrow_type};
      inputs[1] = &type_only;
    }
    const Node node(*source, inputs, target_);
    const OpTables& ops = opTables();
    if (ops.expansions.contains(source->op)) {
      if (std::optional<Nodes> nodes = ops.expansions.at(source->op)(node)) {
        frame_.pending.pop_back();
        pushNodes(frame_.pending, std::make_shared<const Nodes>(std::move(*nodes)));
        return true;
      }
    }
    // A host op would forget a narrow type, so this refuses one.
    if (ops.host.contains(source->op)) narrowTypeOfResults(node);
    if (source->op == "Loop" || ops.host.contains(source->op)) return false;
    define(*source, ops.items.contains(source->op) ? std::vector{ops.items.at(source->op)(node)}
                                                   : resultsOf(node, inputs));
    frame_.pending.pop_back();
    return true;
  }

  Item& itemNamed(const std::string& name) {
    const auto found = frame_.items.find(name);
    if (found == frame_.items.end())
      throwUserError("no input, initializer or node gives '{}'", name);
    return found->second;
  }

  static std::vector<Item> resultsOf(const Node& node, const std::vector<Item*>& inputs) {
    const int64_t narrow_type = narrowTypeOfResults(node);
    // Arithmetic on sizes knows no wrapping.
    std::vector<Item> items =
        narrow_type != 0 || typeOfUnsignedOp(node) ? std::vector<Item>() : shapeArithmetic(node);
    if (items.empty()) items = foldedResults(node.source, inputs);
    if (items.empty()) {
      for (const Value& value : translate(node)) items.push_back({.value = value});
    }
    for (Item& item : items) item.narrow_type = narrow_type;
    return items;
  }

  void define(const SourceNode& source, std::vector<Item> results) {
    for (size_t number = 0; number < source.outputs.size(); ++number) {
      const std::string& name = source.outputs[number];
      if (name.empty()) continue;
      if (number >= results.size()) throwUnsupported(fmt::format("its output {}", number));
      if (const OptionalValue& value = results[number].value) target_.builder.name(*value, name);
      if (!frame_.items.emplace(name, std::move(results[number])).second)
        throwUserError("the name '{}' is already that of another value", name);
    }
  }

  void returnOutputs() {
    for (const std::string& name : frame_.outputs) {
      const Item& item = itemNamed(name);
      if (!item.isTensor())
        throwUnsupported(fmt::format("the output '{}', which is no tensor,", name));
      if (item.narrow_type != 0)
        throwUnsupported(
            fmt::format("the type {} of the output '{}'", nameOfType(item.narrow_type), name));
      const Value value = target_.valueOf(item, name);
      if (const auto written = frame_.written_inputs.find(name);
          written != frame_.written_inputs.end())
        target_.builder.outputInPlace(name, value,
                                      target_.valueOf(itemNamed(written->second), name));
      else
        target_.builder.output(name, value);
    }
    outputs_ = frame_.outputs;
    frame_.items.clear();
  }

  /// Leaves the frame with the items that later stages read, and makes the fusion return those that
  /// it computes.
  void storeLiveValues() {
    for (const std::string& name : frame_.pending.empty() ? frame_.outputs : Names())
      itemNamed(name);
    std::set live(frame_.outputs.begin(), frame_.outputs.end());
    for (const NodeRef& node : frame_.pending)
      live.insert(node->inputs.begin(), node->inputs.end());
    std::erase_if(frame_.items, [&](const auto& entry) { return !live.contains(entry.first); });
    for (auto& [name, item] : frame_.items) store(item, name);
  }

  void store(Item& item, const std::string& name) {
    if (item.sequence) {
      std::vector<Item> elements = *item.sequence;
      for (size_t number = 0; number < elements.size(); ++number)
        store(elements[number], scoped(name, fmt::format("[{}]", number)));
      item.sequence = std::make_shared<const std::vector<Item>>(std::move(elements));
    }
    if (item.value && !item.constant && !item.numbers && !item.stored) {
      target_.builder.output(name, *item.value);
      outputs_.push_back(name);
      item.stored = Stored{name, item.dtype(), item.shape()};
    }
    item.value.reset();
  }

  Frame frame_;
  Target target_;
  Names outputs_;
};

}  // namespace

Frame Frame::of(std::string name, const GraphRef& graph) {
  Frame frame{.name = std::move(name), .outputs = graph->outputs};
  pushNodes(frame.pending, {graph, &graph->nodes});
  return frame;
}

Frame Frame::withSizes(const Sizes& sizes) const {
  Frame frame = *this;
  for (auto& [item_name, item] : frame.items) item = itemWithSizes(item, sizes);
  return frame;
}

ImportedStage importStage(Frame frame) {
  return Importer(std::move(frame)).run();
}

}  // namespace fusewright::onnx
