// What is left of a plan once its kernels are compiled: how to launch them, for any of its sizes.
#pragma once

#include <map>

#include "device/argument_holder.h"
#include "device/device.h"
#include "plan/plan.h"

namespace fusewright {

/// Its extents are over the sizes in the units of `ranges`. A bundle stores it as it is.
struct Recipe {
  struct Launch {
    std::string name;
    Extent blocks;
    int threads = 0;
    int cluster = 1;
    int dynamic_shared_bytes = 0;
    /// As in RuntimeInfo, for each block.
    double instructions = 0;
    std::vector<Field> fields;
  };

  /// As in Plan.
  struct Action {
    /// Or else it is the call that `results` come from.
    std::optional<Launch> launch;
    NodeId call = -1;
    std::vector<NodeId> results;
    /// With their bytes.
    std::vector<std::pair<BufferId, Extent>> allocations;
    std::vector<BufferId> releases;
  };

  struct Layout {
    BufferId buffer = 0;
    std::vector<Extent> strides;
    Extent offset;
  };

  /// Empty if it serves just the call that it was planned for.
  SizeRanges ranges;
  /// It serves only the calls in which all of these fit 32 bits.
  std::vector<Extent> narrow;
  std::vector<NodeId> host_nodes;
  std::vector<Action> actions;
  /// Of the fresh outputs, the products, and the operands of calls.
  std::map<NodeId, Layout> layouts;

  /// Whether the sizes lie in its ranges, and its indices are wide enough for them.
  bool serves(const Sizes& sizes) const;
  bool checksIndices() const;
};

/// A Recipe::Layout, for the sizes of one call.
struct Location {
  BufferId buffer = 0;
  std::vector<int64_t> strides;
  int64_t offset = 0;
};

Recipe recipeOf(const Graph& graph, const Plan& plan);
Recipe::Layout recipeOf(const Storage& storage);
Grid gridFor(const Recipe::Launch& launch, const Sizes& units);
Location locationFor(const Recipe::Layout& layout, const Sizes& units);

}  // namespace fusewright
