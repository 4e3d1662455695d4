// Finds out how much of a tile a CPU's main loop must compute under the program's mask.
#pragma once

#include "cpu/tile_pieces.h"

namespace fusewright::cpu {

/// The part of a tile that a vector of rows needs.
struct VisibleSpan {
  /// It starts where the tile does, and ends with the last position that any row sees. Its length
  /// is 0 if the tile can be skipped.
  Span positions;
  /// If this holds, every row sees every position.
  Vector is_unmasked;
};

/// The mask's tests for one tile. The constructor emits those that all rows share.
class TileMasking {
 public:
  TileMasking(TilePieces& pieces, const Span& tile);

  /// For the present vector of rows, whose first `rows` lanes are in use.
  VisibleSpan visibleSpan(const Vector& rows) const;

 private:
  /// Whether the mask's SortedSpanTests are right for the tile.
  Vector isSorted() const;
  Vector holdsForAll(const Vector& test, const Vector& rows) const;
  /// Whether the two ends of the tile prove something for all rows, by either form of a test.
  Vector endsProve(const std::optional<Piece>& test, const std::optional<Piece>& test_if_sorted,
                   const Vector& rows) const;
  Vector lengthWithoutHiddenEnd(const Vector& rows) const;

  TilePieces& pieces_;
  Code& code_;
  const TileProgram& program_;
  Span tile_;
  Vector is_sorted_;
};

}  // namespace fusewright::cpu
