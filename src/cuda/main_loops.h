// Connects a tile kernel's pieces to its main loop in runtime/tiles/.
#pragma once

#include "cuda/pieces.h"

namespace fusewright {

/// Writes the pieces, the constants of the schedule, and the call of the main loop.
void emitTileProgram(const Kernel& kernel, SourceWriter& out, StatementSpelling statements);

/// Nothing for a kernel without one.
std::optional<MainLoop> mainLoopOf(const Kernel& kernel);

/// The files of runtime/ that the main loop needs.
std::vector<std::string_view> runtimeFilesOf(MainLoop main_loop);

/// ptxas serializes all wgmma instructions of a kernel that calls any function.
bool mayCallFunctions(MainLoop main_loop);

}  // namespace fusewright
