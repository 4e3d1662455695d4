// Decides which element of each result and reduction belongs to a point of the iteration space.
#pragma once

#include "indexing/iteration_space.h"
#include "indexing/position.h"

namespace fusewright {

/// Where a contraction reads its operands.
struct ContractionPlace {
  Position left;
  Position right;
  /// The axis that it sums along, and those of its result.
  Dependencies along = 0;
  Dependencies axes = 0;
};

/// How a space computes the reductions that have only a few elements.
enum class ShortReductions : uint8_t {
  /// As any other: along axes of the space, and only at its home.
  Collective,
  /// With elementwise operations, wherever it is needed.
  SpelledOut,
};

/// A value's *home* is the position of the element that each point of the space is responsible for.
/// As the axes that it uses run through their ranges, a home meets each element exactly once.
struct Placement {
  /// Every result, reduction and scan has one, and other values may. A scatter has that of its
  /// index.
  llvm::DenseMap<NodeId, Position> homes;
  /// A home with a guard meets each element once among the points where that holds.
  llvm::DenseMap<NodeId, Predicate> guards;
  /// A result that has one of these meets half of its elements there, and half at its home.
  llvm::DenseMap<NodeId, Position> second_homes;
  /// For every reduction: where it reads its operand.
  llvm::DenseMap<NodeId, Position> operands;
  /// For every node of a contraction.
  llvm::DenseMap<NodeId, ContractionPlace> contractions;
  ShortReductions short_reductions = ShortReductions::Collective;
};

/// The *anchor* is the value whose shape gives the iteration space its axes: the largest operand of
/// a reduction or scan or, without one, the largest result. For a scatter it is the index.
NodeId chooseAnchor(const BoundGraph& bound, const Segment& segment,
                    ShortReductions short_reductions);

/// `axes` are those of the anchor's shape, outermost first, where some may be split into several.
OrRefusal<Placement> place(const BoundGraph& bound, const Segment& segment, NodeId anchor,
                           llvm::ArrayRef<Axis> axes, ShortReductions short_reductions);

/// The axes that a reduction or a scan runs over, if it reads its operand at `position`.
Dependencies axesAlong(const Node& collective, const Position& position);

/// Whether it is a Reduce node with elements to reduce. One without any is only a constant.
bool isReduction(const BoundGraph& bound, NodeId id);
/// Whether it is a reduction, a contraction, or a scan of several elements. The threads of a row
/// compute it together, so it exists only at its home.
bool isCollective(const BoundGraph& bound, NodeId id);
/// Whether it is a reduction that the space computes as if it were not collective.
bool isSpelledOut(const BoundGraph& bound, NodeId id, ShortReductions short_reductions);

/// Whether the axes, outermost first, meet each reduction's elements in row-major order.
bool reducesInOrder(const BoundGraph& bound, const Placement& placement, llvm::ArrayRef<Axis> axes);

}  // namespace fusewright
