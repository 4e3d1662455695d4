// The heuristic for a matmul's epilogue: an ordinary schedule, whose block is one tile.
#pragma once

#include "schedule/tile_schedule.h"

namespace fusewright {

/// `tiles` has its main loop, rows and columns. Each of the `threads` may have `registers`. The
/// result may be invalid, if no schedule suits such tiles.
Schedule scheduleEpilogue(const RuntimeInfo& runtime, const TileSchedule& tiles, int threads,
                          int registers);

/// Whether the epilogue loads something that varies with both rows and columns, such as a residual.
bool loadsWholeTiles(const RuntimeInfo& runtime);

/// Whether a thread of the epilogue is likely to need no more than `registers`.
bool fitsRegisters(const Schedule& epilogue, const RuntimeInfo& runtime, int registers);

}  // namespace fusewright
