// Prints the Kernel IR.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

/// The launch, the shared memory and the statements, each on an indented line. Variable i is "%i".
/// Neighbouring statements that run in the same unrolled loops stand under one "for". A tile
/// kernel's statements are listed piece by piece, without the main loop that calls them.
std::string printKernel(const Kernel& kernel);

/// One statement, without its loops.
std::string printStatement(const Kernel& kernel, const Statement& statement);

}  // namespace fusewright
