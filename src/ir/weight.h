// Tensors that belong to a fusion, such as a model's parameters.
#pragma once

#include <map>

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "support/fork_guard.h"

namespace fusewright {

/// The elements of one weight. All copies of a graph share it. Its methods may be called from any
/// thread.
class Weight {
 public:
  /// Takes a CPU tensor, and copies it only if it is not row-major and aligned.
  explicit Weight(const Tensor& elements);

  const Tensor& elements() const { return elements_; }
  /// The elements in another form, such as on a GPU or in a library's layout. `make` is called once
  /// for each `key`, and its result is kept.
  std::shared_ptr<void> form(const std::string& key,
                             llvm::function_ref<std::shared_ptr<void>()> make) const;

 private:
  Tensor elements_;
  mutable ForkSafeMutex mutex_;
  mutable std::map<std::string, std::shared_ptr<void>> forms_;
};

/// The weight that the node stands for, or null if it is none.
const Weight* weightAt(const Graph& graph, NodeId id);

/// Turns the weights into the graph's first inputs, since .fuse text cannot hold tensors.
Graph withWeightsAsInputs(Graph graph);
/// Undoes withWeightsAsInputs: turns the first inputs into these weights.
Graph withInputsAsWeights(Graph graph, const std::vector<WeightInput>& weights);

}  // namespace fusewright
