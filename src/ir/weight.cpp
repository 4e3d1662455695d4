#include "ir/weight.h"

#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

bool isAlignedRowMajor(const Tensor& tensor) {
  return hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()) &&
         reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0;
}

void shiftInputIndicesOfOutputs(Graph& graph, ptrdiff_t by) {
  for (Output& output : graph.outputs) {
    if (output.kind != Output::Kind::Fresh) output.input += static_cast<int>(by);
  }
}

}  // namespace

Weight::Weight(const Tensor& elements)
    : elements_(isAlignedRowMajor(elements) ? elements : copyOf(elements)) {}

std::shared_ptr<void> Weight::form(const std::string& key,
                                   llvm::function_ref<std::shared_ptr<void>()> make) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<void>& known = forms_[key];
  if (!known) known = make();
  return known;
}

const Weight* weightAt(const Graph& graph, NodeId id) {
  const auto found =
      llvm::find_if(graph.weights, [&](const auto& weight) { return weight.node == id; });
  return found != graph.weights.end() ? found->weight.get() : nullptr;
}

Graph withWeightsAsInputs(Graph graph) {
  std::vector<Input> weight_inputs;
  for (const WeightInput& weight : std::exchange(graph.weights, {}))
    weight_inputs.push_back({weight.node});
  graph.inputs.insert(graph.inputs.begin(), weight_inputs.begin(), weight_inputs.end());
  shiftInputIndicesOfOutputs(graph, std::ssize(weight_inputs));
  return graph;
}

Graph withInputsAsWeights(Graph graph, const std::vector<WeightInput>& weights) {
  FW_INVARIANT(weights.size() <= graph.inputs.size(), "there are more weights than inputs");
  for (const auto& [input, original] : llvm::zip(graph.inputs, weights))
    graph.weights.push_back({input.node, original.weight});
  graph.inputs.erase(graph.inputs.begin(), graph.inputs.begin() + std::ssize(weights));
  shiftInputIndicesOfOutputs(graph, -std::ssize(weights));
  verify(graph);
  return graph;
}

}  // namespace fusewright
