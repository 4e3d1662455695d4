// Transposes in registers, for an access that is contiguous along a loop and not along the lanes.
#pragma once

#include "cpu/variables.h"

namespace fusewright::cpu {

using SquareRows = llvm::SmallVector<Vector, 16>;

/// Each vector holds one row of several squares side by side, and a square's row has 16 bytes.
/// Transposes each square in its place.
SquareRows transposeSquares(SquareRows rows);

/// Whether the statement is a staged access that can be done as transposes of squares.
bool canTranspose(const Kernel& kernel, const Statement& statement);

/// Runs such an access for all steps of its loop `across`, between memory and its variable's array.
void transposeAccess(Code& code, const Kernel& kernel, Indices& indices, const Variables& variables,
                     const Statement& statement);

}  // namespace fusewright::cpu
