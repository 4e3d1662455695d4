// Works out what a contraction's mask does to a whole span of the stream axis. A kernel can then
// skip a tile, or the masking of one, without testing each position.
#pragma once

#include "indexing/tile_roles.h"

namespace fusewright {

/// Tests of a span, for a mask that cannot be judged by comparing positions alone. They rest on the
/// mask's *labels*: the integers and bools that each position has for all rows, such as the number
/// of its document, or whether it is padding. In a *sorted* span no integer label falls, and no
/// bool label changes. The labels at its two ends then bound all the others.
///
/// A test is an operation in a MaskSummary, and a piece in a TileProgram.
template <class Test>
struct SortedSpanTests {
  /// Whether the labels at the span's two ends are in order. A span is sorted if this holds for all
  /// neighbours in it. There is none if the mask has no labels, and every span is then sorted.
  std::optional<Test> is_in_order;
  // As in MaskSummary, but they are right only for a sorted span.
  std::optional<Test> hides_all;
  std::optional<Test> shows_all;
};

struct MaskSummary {
  /// The span runs from the stream axis's own variable up to and including this one.
  const Atom* last_position = nullptr;

  // Each of these is an operation, if one could be derived.
  /// It holds only if the row sees no position of the span, and hidden positions may be skipped.
  std::optional<int> hides_all;
  /// It holds only if the row sees all of them. There is none unless the whole mask compares
  /// positions, so that a span which passes neither test is not worth testing further.
  std::optional<int> shows_all;
  /// Only a mask that differs among rows, and that has no `shows_all`, has any of these.
  SortedSpanTests<int> sorted;
  /// For each last contraction, its left operand at a position that is not hidden.
  llvm::SmallVector<int, 2> unmasked_lefts;
};

/// Adds the summary's operations to the space, whose last contractions must have a mask.
MaskSummary summarizeMask(IterationSpace& space, const TileRoles& roles);

}  // namespace fusewright
