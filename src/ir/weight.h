// The weights of a graph.
#pragma once

#include "ir/graph.h"
#include "support/weight.h"

namespace fusewright {

/// The weight that the node stands for, or null if it is none.
const Weight* weightAt(const Graph& graph, NodeId id);

/// Turns the weights into the graph's first inputs, since .fuse text cannot hold tensors.
Graph withWeightsAsInputs(Graph graph);
/// Undoes withWeightsAsInputs: turns the first inputs into these weights.
Graph withInputsAsWeights(Graph graph, const std::vector<WeightInput>& weights);

}  // namespace fusewright
