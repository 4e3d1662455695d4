// What the two main loops for matmuls need of a segment, of a chip and of a TileSchedule.
#pragma once

#include <optional>
#include <string>

#include "schedule/device_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// Operands are loaded in *chunks* of this many lines of 128 bytes.
constexpr int chunk_lines = 64;
constexpr int chunk_line_bytes = 128;
/// The elements between the rows of the product's tile, which keep them in different banks.
constexpr int tile_row_padding = 8;
/// The threads of the mma.sync loop, all of which also run its epilogue.
constexpr int mma_matmul_threads = 256;

/// How many of the epilogue's columns a tile has.
int epilogueColumns(const TileSchedule& schedule, const MatmulInfo& matmul);

/// How many registers a thread has in each role of the wgmma loop, and before they are shared out.
struct RegisterShares {
  int at_launch = 0;
  int producer = 0;
  int consumer = 0;
  int epilogue = 0;
};
RegisterShares shareRegisters(const TileSchedule& schedule, const MatmulInfo& matmul,
                              int epilogue_threads);

int matmulThreads(const TileSchedule& schedule);
/// The dynamic shared memory. The epilogue may declare static shared memory besides.
int matmulSharedBytes(const TileSchedule& schedule, const MatmulInfo& matmul);
/// Whether both kinds of shared memory fit a block.
bool fitsSharedMemory(const TileSchedule& schedule, const RuntimeInfo& runtime,
                      const DeviceInfo& device);

std::optional<std::string> whyInvalidMatmul(const TileSchedule& schedule,
                                            const RuntimeInfo& runtime, const DeviceInfo& device);

std::string describeMatmulSchedule(const TileSchedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
