#include "fusewright/tensor_info.h"

#include "ir/graph.h"

namespace fusewright {

std::vector<TensorInfo> inputsOf(const Fusion& fusion) {
  const Graph& graph = fusion.graph();
  std::vector<TensorInfo> infos;
  for (const Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    infos.push_back({node.name, node.dtype, node.shape});
  }
  return infos;
}

std::vector<TensorInfo> outputsOf(const Fusion& fusion) {
  const Graph& graph = fusion.graph();
  std::vector<TensorInfo> infos;
  for (const Output& output : graph.outputs)
    infos.push_back({output.name, graph[output.node].dtype, graph[output.node].shape});
  return infos;
}

}  // namespace fusewright
