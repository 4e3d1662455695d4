// All that running needs of a plan: what to allocate, launch and release, for any of its sizes.
#pragma once

#include <map>

#include "device/argument_holder.h"
#include "device/device.h"
#include "plan/plan.h"

namespace fusewright {

/// Its extents are formulas in which a size's name stands for the size divided by its range's unit;
/// `inUnits` converts a call's sizes. A bundle stores this struct field by field.
struct LaunchPlan {
  struct Launch {
    std::string name;
    Extent blocks;
    int threads = 0;
    int cluster = 1;
    int dynamic_shared_bytes = 0;
    /// An estimate of the instructions that one block runs.
    double instructions = 0;
    std::vector<Field> fields;
  };

  /// One kernel launch, or one call of a library or of the host.
  struct Action {
    /// Empty for a call.
    std::optional<Launch> launch;
    /// For a call: its product or Opaque node, and the nodes that it gives values to.
    NodeId call = -1;
    std::vector<NodeId> results;
    /// The buffers to allocate before the action, with their sizes in bytes.
    std::vector<std::pair<BufferId, Extent>> allocations;
    /// The buffers to release after it.
    std::vector<BufferId> releases;
  };

  /// Where a value lies in a buffer, counted in elements.
  struct Layout {
    BufferId buffer = 0;
    std::vector<Extent> strides;
    Extent offset;
  };

  /// The sizes that it serves. Empty for an exact plan.
  SizeRanges ranges;
  /// The largest values of its 32-bit indices. It serves only the calls in which all of them fit.
  std::vector<Extent> narrow;
  /// The scalar nodes that the host evaluates at each call, in order.
  std::vector<NodeId> host_nodes;
  std::vector<Action> actions;
  /// The layouts of the fresh outputs, the products, and the operands of calls.
  std::map<NodeId, Layout> layouts;

  /// Whether the sizes lie in its ranges, and its indices are wide enough for them.
  bool serves(const Sizes& sizes) const;
  bool checksIndices() const;
};

/// A LaunchPlan::Layout, for the sizes of one call.
struct Location {
  BufferId buffer = 0;
  std::vector<int64_t> strides;
  int64_t offset = 0;
};

LaunchPlan launchPlanOf(const Graph& graph, const Plan& plan);
LaunchPlan::Layout launchLayoutOf(const Storage& storage);
Grid gridFor(const LaunchPlan::Launch& launch, const Sizes& units);
Location locationFor(const LaunchPlan::Layout& layout, const Sizes& units);

}  // namespace fusewright
