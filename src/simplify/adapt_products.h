// Leaves a graph only the products that a device's libraries take, in the forms that they run fast.
#pragma once

#include "ir/graph.h"

namespace fusewright {

enum class Libraries : uint8_t {
  None,
  Cpu,
  Gpu,
  /// The same for calls whose named head sizes may be too large, so that attention with one is not
  /// fused.
  GpuForAnyHeads,
};

/// Why the product will be generated as a reduction, if it will.
const char* whyNoLibrary(const Node& product, Libraries libraries);

Graph adaptProducts(const Graph& graph, Libraries libraries);

}  // namespace fusewright
