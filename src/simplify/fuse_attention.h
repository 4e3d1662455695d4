// Turns written-out attention into Scores and Attention nodes, where a kernel covers its needs.
#pragma once

#include "simplify/adapt_products.h"
#include "simplify/find_attention.h"

namespace fusewright {

/// The features that it requires, and what each implementation supports and lacks. Nothing if one
/// of them covers it.
std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       Libraries libraries);

/// Those of the attentions that a graph has fused.
std::vector<Extent> fusedHeadSizes(const Graph& graph);
bool hasTooWideHeads(const Graph& graph, const Sizes& sizes);

/// The graph is simplified. The result needs to be again.
Graph fuseAttention(const Graph& graph, Libraries libraries);

}  // namespace fusewright
