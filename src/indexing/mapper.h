// Turns a segment into operations, by pulling each result's position back to the loads.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// A value that a kernel needs at a position, without storing it.
struct Demand {
  NodeId node = 0;
  Position position;
  /// Gets the operation that holds it.
  int* operation = nullptr;
};

/// Adds the operations of the demands, and of a store for each result at its home. Demands that
/// read the same elements in the same way get one operation.
std::optional<Refusal> mapOperations(const BoundGraph& bound, const Segment& segment,
                                     Placement placement, llvm::ArrayRef<Demand> demands,
                                     IterationSpace& space);

/// With these axes, and no operations.
IterationSpace emptySpace(llvm::ArrayRef<Quantity> extents);

/// Splits an axis that some reshape divides evenly, so that the division goes away. `extents` are
/// those of `axes`.
bool splitAnAxis(const AtomPool& pool, llvm::ArrayRef<Axis> axes, Quantities& extents);

}  // namespace fusewright
