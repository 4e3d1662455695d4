// A mapping to the machine for a kernel with a main loop. For attention, indexing/tile_roles.h
// defines batches, rows, the stream axis, and resident and streamed operands. A matmul streams both
// its operands along K, and indexing/fused_matmul.h defines its terms.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "schedule/device_info.h"
#include "schedule/schedule.h"

namespace fusewright {

/// The written loop that calls a kernel's generated pieces. main_loops.cpp, gradient_loops.cpp,
/// matmul_loops.cpp and thin_matmul.cpp say what each needs.
enum class MainLoop : uint8_t {
  CpuAttention,
  MmaAttention,
  WgmmaAttention,
  CpuGradient,
  MmaGradient,
  WgmmaGradient,
  MmaMatmul,
  WgmmaMatmul,
  ThinMatmul
};

/// How blocks get their tasks, as in runtime/tiles/tile_schedulers.cuh. A task is one block of rows
/// with its share of the stream axis.
enum class TileScheduler : uint8_t {
  /// Blocks take the tasks in order. With as many blocks as tasks, each has one.
  RoundRobin,
  /// Each block has one task, and those of the longest batches start first.
  LongestFirst,
  /// Stream-K: each block takes an equal share of the tiles of all batches.
  EqualShares,
};

/// In bf16, a CPU pads each sum to a multiple of this many terms, which AMX takes at once.
constexpr int bf16_terms_per_step = 32;

struct TileSchedule {
  MainLoop main_loop = MainLoop::CpuAttention;

  // The tiles.
  /// The elements that a piece loads or stores at once.
  int vector = 0;
  /// The rows of a block.
  int rows = 0;
  /// The columns of a matmul's tile, in all its panels together.
  int columns = 0;
  /// The positions of the stream axis in one tile.
  int stream_tile = 0;
  /// So many warps or warpgroups share the same rows, each with a part of the result's columns.
  int column_parts = 1;
  /// In a tile that no mask touches, the last factor of the logits joins the multiply-add of the
  /// softmax's exponent. That rounds differently, so a row's bits then depend on its block.
  bool folds_factor = true;

  // The pipeline of a warp-specialized main loop.
  /// The warpgroups that only load.
  int producers = 0;
  /// The tiles of each streamed operand that shared memory holds at once.
  int stages = 0;
  /// The same for the resident operands. With 2, a block loads its next task during the present
  /// one.
  int resident_stages = 0;

  // The grid.
  /// Split-K: so many tasks share the stream axis. Above 1, a second launch merges their results.
  int64_t splits = 1;
  /// Those tasks take runs of so many tiles in turns.
  int tiles_per_run = 1;
  TileScheduler tile_scheduler = TileScheduler::RoundRobin;
  /// If set, the kernel is persistent: at most so many blocks are launched.
  int max_blocks = 0;
  /// The compiler must leave registers for this many blocks on an SM.
  int blocks_per_sm = 0;

  // For a matmul.
  /// So many blocks with neighbouring rows are a cluster. Each loads a part of their right operand,
  /// for all of them.
  int multicast = 1;
  /// The tiles are taken in *bands* of so many clusters' rows, and column by column within a band.
  int band = 1;
  /// Each of its blocks is one tile.
  std::optional<Schedule> epilogue;

  // For a thin matmul: see thin_info.h.
  /// The warps of a block.
  int warps = 0;
  /// A block's rows are cut into so many parts. The warps of a part share the summed axes.
  int row_parts = 1;
  /// The vectors that a thread loads of each of its rows in one step.
  int unroll = 0;

  // For a CPU.
  CpuProducts cpu_products = CpuProducts::F32;
  /// The vectors that a product accumulates in registers at once. AMX does not use this.
  int accumulators = 0;
  /// A first product is summed in runs of this many instructions, which keeps rounding errors
  /// small. AMX does not use this.
  int summation_run = 0;

  /// For reports: what a faster main loop would have needed, if there is one.
  std::string_view faster_loop_needs;

  /// Whether a CPU keeps the operands in bf16, and rounds the computed ones to it.
  bool multipliesBf16() const { return cpu_products != CpuProducts::F32; }
  bool operator==(const TileSchedule&) const = default;
};

}  // namespace fusewright
