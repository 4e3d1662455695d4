// Writes the lambdas by which a main loop fills the tile of an operand.
#pragma once

#include "cuda/pieces.h"

namespace fusewright {

/// For the program's operand `number`. Returns a ByThreads, a ByTma or a ByPages of those lambdas.
std::string writeOperandLoad(const Kernel& kernel, size_t number, SourceWriter& out,
                             StatementSpelling statements);

/// Whether threads compute the operand's vectors or put them together, so that neither TMA nor
/// cp.async can copy them.
bool passesThroughRegisters(const Kernel& kernel, const OperandLoad& operand);

}  // namespace fusewright
