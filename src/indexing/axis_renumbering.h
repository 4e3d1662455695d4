// Gives the axes of an iteration space new numbers, in a copy that drops, joins or shortens some.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

class AxisRenumbering {
 public:
  /// Adds an axis to `copy` that takes the place of `original`, and returns its index.
  IndexExpr add(IterationSpace& copy, const Axis& original, Quantity extent) {
    const Dependencies new_bit = bit(static_cast<int>(copy.axes.size()));
    const Atom& variable = copy.pool->variable("axis", extent, new_bit);
    copy.axes.push_back({extent, &variable});
    old_bits_.push_back(original.variable->dependencies);
    return IndexExpr(variable);
  }

  /// The axes of the copy that have taken the places of these.
  Dependencies operator()(Dependencies originals) const {
    Dependencies axes = 0;
    for (const auto& [number, old_bit] : llvm::enumerate(old_bits_))
      axes |= (originals & old_bit) != 0 ? bit(static_cast<int>(number)) : 0;
    return axes;
  }

 private:
  /// For each axis of the copy, the bit of its original.
  llvm::SmallVector<Dependencies, 8> old_bits_;
};

}  // namespace fusewright
