#include "ir/weight.h"

#include "support/error.h"

namespace fusewright {
namespace {

void shiftInputIndicesOfOutputs(Graph& graph, ptrdiff_t by) {
  for (Output& output : graph.outputs) {
    if (output.kind != Output::Kind::Fresh) output.input += static_cast<int>(by);
  }
}

}  // namespace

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
