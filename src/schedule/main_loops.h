// What each main loop needs of a segment, of a chip and of a TileSchedule.
#pragma once

#include <optional>
#include <string>

#include "schedule/device_info.h"
#include "schedule/runtime_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// The rows of one mma.sync instruction, and of one wgmma.
constexpr int mma_rows = 16;
constexpr int wgmma_rows = 64;
constexpr int warpgroup_threads = 4 * warp_size;
/// The most columns of a result that one warp accumulates without spills. They take half as many
/// registers in each of its threads.
constexpr int64_t max_part_columns = 256;

/// Whether the contractions are a plain product and then one through a softmax.
bool isAttention(const TileInfo& tiles);

/// What keeps wgmma from running this attention under any schedule, or nothing.
std::optional<std::string_view> missingForWgmma(const TileInfo& tiles, const DeviceInfo& device);

/// Whether the main loop has producer warps that can load operands by TMA.
bool loadsByTma(MainLoop main_loop);
/// The same for one of its streamed or resident operands.
bool mayUseTma(MainLoop main_loop, bool is_streamed);

int threadsPerBlock(const TileSchedule& schedule);
/// For attention, forward or backward. All of it is dynamic shared memory.
int sharedBytes(const TileSchedule& schedule, const TileInfo& tiles);
/// The bytes of one row of a tile that mma.sync reads.
int paddedRowBytes(const TileOperandInfo& operand);

/// Gives the pipelines the most stages that fit shared memory, with the resident operands' first.
/// Returns false if not even the fewest fit.
bool fitStages(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule);

/// Every schedule that passes this check lowers to a correct kernel.
std::optional<std::string> whyInvalid(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);

std::string describe(const TileSchedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
