// Lowers the pieces of a tile kernel. Each is one Pass, in which the main loop's variables take the
// place of the block's and the thread's numbers.
#pragma once

#include "lower/lowering.h"
#include "lower/tile_program.h"

namespace fusewright {

/// Some axes of the space, innermost first, and the main loop's variable that goes along them.
struct PieceAxes {
  AxisList axes;
  Loop loop;
  /// The loop counts vectors of so many points. Only a piece's first axes may have more than one.
  int vector = 1;
};

/// Adds a variable that the main loop sets.
Loop addPieceLoop(Kernel& kernel, const std::string& name, Quantity count);

/// Appends a piece to the kernel's statements. `goals` are one value, or else stores. `prepare`
/// says what the main loop passes to the piece.
Piece lowerPiece(const Graph& graph, const IterationSpace& space, Kernel& kernel,
                 llvm::ArrayRef<int> goals, llvm::ArrayRef<PieceAxes> places,
                 llvm::function_ref<void(Lowering&, Piece&)> prepare = {});

/// Gives the kernel its program, once it has all its pieces.
void finishPieces(Kernel& kernel, TileProgram program);

Kernel lowerThinMatmul(const BoundGraph& bound, const IterationSpace& space,
                       const RuntimeInfo& runtime, const TileSchedule& schedule);

}  // namespace fusewright
