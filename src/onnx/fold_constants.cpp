#include "onnx/fold_constants.h"

#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

// A constant that grows beyond this, as by Expand, is cheaper to compute where it is used.
constexpr int64_t max_grown_elements = int64_t{1} << 16;

bool isRandom(const std::string& op) {
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial";
}

}  // namespace

std::vector<Item> foldedResults(const SourceNode& source, const std::vector<Item*>& inputs) {
  if (isRandom(source.op)) return {};
  std::vector<Item> copies(inputs.size());
  std::vector<Item*> constant_inputs(inputs.size());
  int64_t allowed = max_grown_elements;
  for (size_t number = 0; number < inputs.size(); ++number) {
    if (inputs[number] == nullptr) continue;
    const std::optional<Tensor>& constant = inputs[number]->constant;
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
