// Tensors that belong to a fusion, such as a model's parameters.
#pragma once

#include <map>

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "support/fork_guard.h"

namespace fusewright {

/// All copies of a graph share it. Its methods may be called from any thread.
class Weight {
 public:
  /// It copies a CPU tensor only if that is not row-major and aligned.
  explicit Weight(const Tensor& elements);

  const Tensor& elements() const { return elements_; }
  /// The same numbers in another form: on a GPU, or in a library's order. Each is made once.
  std::shared_ptr<void> form(const std::string& key,
                             llvm::function_ref<std::shared_ptr<void>()> make) const;

 private:
  Tensor elements_;
  mutable ForkSafeMutex mutex_;
  mutable std::map<std::string, std::shared_ptr<void>> forms_;
};

/// Null unless the node is a weight.
const Weight* weightAt(const Graph& graph, NodeId id);

/// For .fuse text, which holds no tensors: the weights become the first inputs.
Graph withWeightsAsInputs(Graph graph);
/// The way back.
Graph withInputsAsWeights(Graph graph, const std::vector<WeightInput>& weights);

}  // namespace fusewright
