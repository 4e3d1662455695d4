#include "schedule/matmul_loops.h"

#include <fmt/format.h>

#include "ir/contraction.h"
#include "schedule/main_loops.h"
#include "schedule/registers.h"
#include "schedule/rules.h"
#include "schedule/validity.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Swizzled chunks start at multiples of this, after the static shared memory.
constexpr int swizzle_bytes = 1024;

bool usesWgmma(const TileSchedule& schedule) {
  return schedule.main_loop == MainLoop::WgmmaMatmul;
}

int wgmmaWarpgroups(const TileSchedule& schedule, int epilogue_threads) {
  return epilogue_threads / warpgroup_threads + schedule.rows / wgmma_rows + schedule.producers;
}

/// Whether the groups, the first of them innermost, cover `columns` consecutive columns.
bool coversColumns(llvm::ArrayRef<AxisGroup> groups, int columns, const RuntimeInfo& runtime) {
  const MatmulInfo& matmul = runtime.matmul.value();
  AxisList axes;
  int covered = 1;
  for (const AxisGroup& group : groups) {
    const bool is_whole =
        group.tile() == runtime.points(group.axes) && (group.axisSet() & ~matmul.fixed_axes) == 0;
    if (&group != &groups.back() && !is_whole) return false;
    axes.append(group.axes);
    covered *= group.tile();
  }
  return axes == matmul.column_axes && covered == columns;
}

/// A launch that merges partial results has no tile. It needs none if all of the tile's elements
/// have gone into those results.
bool mergesWithoutTile(const Schedule& epilogue, const RuntimeInfo& runtime) {
  return llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return epilogue.finishes(reduction.along, runtime) ||
           llvm::all_of(runtime.accesses, [&](const AccessInfo& access) {
             return !access.is_on_chip || (access.axes & reduction.along) != 0;
           });
  });
}

bool reducesRows(const RuntimeInfo& runtime) {
  const Dependencies rows = axisSetOf(runtime.matmul.value().row_axes);
  return llvm::any_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return (reduction.along & rows) != 0;
  });
}

/// A block of the epilogue's schedule must be just one tile. So its groups are those of the
/// columns, then the rows, and then the batches.
std::optional<std::string> whyNotEpilogue(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                          const DeviceInfo& device) {
  const MatmulInfo& matmul = runtime.matmul.value();
  const Schedule& epilogue = schedule.epilogue.value();
  if (epilogue.groups.size() < 3) return "an epilogue has groups of columns, rows and batches";
  if (auto why = whyInvalid(epilogue, runtime, device)) return why;
  const llvm::ArrayRef<AxisGroup> groups = epilogue.groups;
  const AxisGroup& rows = groups.end()[-2];
  const AxisGroup& batches = groups.back();
  const auto is_staged_tile = [&](const AccessInfo& access) {
    return access.is_on_chip && llvm::is_contained(epilogue.staged, access.operation);
  };
  return firstBroken({
      {coversColumns(groups.drop_back(2), epilogueColumns(schedule, matmul), runtime),
       "the epilogue's block must have the tile's columns"},
      {rows.axes == matmul.row_axes && rows.tile() * rows.fixed_steps == schedule.rows &&
           epilogue.in_stretches,
       "the epilogue's block must have the tile's rows"},
      {batches.axes == matmul.batch_axes && batches.tile() == 1,
       "the epilogue's block must have one batch"},
      {epilogue.cluster() == 1 && epilogue.skewed_for < 0 && !epilogue.backwards &&
           !epilogue.packs && llvm::none_of(runtime.accesses, is_staged_tile),
       "an epilogue has a plain schedule"},
      {mergesWithoutTile(epilogue, runtime), "a second launch would need the product"},
  });
}

std::optional<std::string> whyNotWgmmaMatmul(const TileSchedule& schedule,
                                             const DeviceInfo& device) {
  return firstBroken({
      {device.arch == 90, "wgmma needs sm_90"},
      {isOneOf(schedule.epilogue.value().threads(), {128, 256}),
       "the epilogue has one warpgroup or two"},
      {schedule.producers == 1, "a block has one producer"},
      {isOneOf(schedule.multicast, {1, 2}) && schedule.multicast <= device.max_cluster,
       "a cluster has one block or two"},
      {schedule.max_blocks > 0 && schedule.max_blocks % schedule.multicast == 0,
       "the grid must have whole clusters"},
  });
}

std::optional<std::string> whyNotMmaMatmul(const TileSchedule& schedule) {
  return firstBroken({
      {schedule.epilogue.value().threads() == mma_matmul_threads,
       "all of a block's threads run the epilogue"},
      {schedule.multicast == 1 && schedule.max_blocks == 0, "each block has one tile to itself"},
  });
}

}  // namespace

int epilogueColumns(const TileSchedule& schedule, const MatmulInfo& matmul) {
  return schedule.columns / matmul.panels / matmul.spread;
}

RegisterShares shareRegisters(const TileSchedule& schedule, const MatmulInfo& matmul,
                              int epilogue_threads) {
  // For addresses, descriptors and counters.
  constexpr int spare = 32;
  // A thread cannot ask for more.
  constexpr int most = 232;
  // With 8-bit floats there are two sets: the sums of one step, and those of all.
  const int accumulators = isFloat8(matmul.operand_type) ? schedule.columns : schedule.columns / 2;
  // A thread that gathers keeps the numbers of its rows.
  const int picked_rows = matmul.gathers_rows ? register_granularity : 0;
  // A consumer keeps the scales of a step, and their addresses.
  const int scales = matmul.has_block_scales ? 2 * register_granularity : 0;
  const int warpgroups = wgmmaWarpgroups(schedule, epilogue_threads);
  RegisterShares shares{.at_launch = registerBudget(warpgroups * warpgroup_threads, DeviceInfo()),
                        .producer = spare + picked_rows,
                        .consumer = accumulators + spare + scales};
  const int rest = warpgroups * shares.at_launch - shares.producer -
                   schedule.rows / wgmma_rows * shares.consumer;
  const int each = rest * warpgroup_threads / epilogue_threads;
  shares.epilogue = std::min(each / register_granularity * register_granularity, most);
  return shares;
}

int matmulThreads(const TileSchedule& schedule) {
  if (!usesWgmma(schedule)) return mma_matmul_threads;
  return wgmmaWarpgroups(schedule, schedule.epilogue.value().threads()) * warpgroup_threads;
}

/// The layouts are those of runtime/tiles/matmul_wgmma.cuh and matmul_mma.cuh.
int matmulSharedBytes(const TileSchedule& schedule, const MatmulInfo& matmul) {
  constexpr int barrier_bytes = 256;
  const int ring = schedule.stages * (schedule.rows + schedule.columns) * chunk_line_bytes;
  const int tile =
      schedule.rows * (schedule.columns + tile_row_padding) * bytesOf(matmul.tile_type);
  const int bias = schedule.columns * static_cast<int>(sizeof(float));
  return usesWgmma(schedule) ? ring + tile + 2 * bias + barrier_bytes : std::max(ring, tile) + bias;
}

bool fitsSharedMemory(const TileSchedule& schedule, const RuntimeInfo& runtime,
                      const DeviceInfo& device) {
  const int64_t declared = sharedBytes(schedule.epilogue.value(), runtime);
  return ceilDiv(declared, int64_t{swizzle_bytes}) * swizzle_bytes +
             matmulSharedBytes(schedule, runtime.matmul.value()) <=
         device.maxSharedBytes();
}

std::optional<std::string> whyInvalidMatmul(const TileSchedule& schedule,
                                            const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.matmul || (!usesWgmma(schedule) && schedule.main_loop != MainLoop::MmaMatmul))
    return "only a matmul has an epilogue's schedule";
  const MatmulInfo& matmul = *runtime.matmul;
  const int columns = epilogueColumns(schedule, matmul);
  if (auto why = firstBroken({
          {!device.isCpu(), "the main loop is for a GPU"},
          {!runtime.hasScan() && !runtime.hasSort(), "an epilogue cannot scan or sort"},
          {!matmul.has_f64, "an epilogue cannot compute in f64"},
          {!device.batch_invariant || runtime.reductions.empty(),
           "a batch-invariant reduction needs a kernel of its own"},
          {!matmul.has_groups_of_rows || !reducesRows(runtime),
           "an epilogue cannot reduce across rows that are cut into groups"},
          {isOneOf(schedule.rows, {64, 128}), "a tile has 64 or 128 rows"},
          {isOneOf(schedule.columns, {64, 128, 192, 256}) &&
               schedule.columns % (matmul.panels * chunk_lines) == 0,
           "a tile has up to 256 columns, and each panel a multiple of 64"},
          {bytesOf(matmul.operand_type) > 1 || schedule.columns <= 128,
           "a tile of 8-bit operands has up to 128 columns"},
          {columns % matmul.column_group == 0 ||
               (matmul.column_group == matmul.columns && columns >= matmul.columns),
           "a tile would cut a group of columns that the epilogue reads together"},
          {schedule.stages >= 2 && schedule.stages <= 12, "the pipeline has from 2 to 12 stages"},
          {schedule.band > 0 && schedule.splits == 1, "the grid is empty"},
      }))
    return why;
  if (auto why = whyNotEpilogue(schedule, runtime, device)) return why;
  if (!fitsSharedMemory(schedule, runtime, device))
    return "the tiles take more shared memory than a block can have";
  return usesWgmma(schedule) ? whyNotWgmmaMatmul(schedule, device) : whyNotMmaMatmul(schedule);
}

std::string describeMatmulSchedule(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  const MatmulInfo& matmul = runtime.matmul.value();
  std::string text =
      fmt::format("{} matmul along {}, by tiles of {} x {}", dtypeName(matmul.operand_type),
                  matmul.depth, schedule.rows, schedule.columns);
  if (matmul.panels > 1) text += fmt::format(" in {} panels", matmul.panels);
  if (matmul.has_block_scales) text += ", with block scales";
  if (matmul.groups > 0) {
    const char* rows = matmul.gathers_rows ? "of gathered rows" : "of rows";
    text += fmt::format("; {} groups {}", matmul.groups,
                        matmul.has_groups_of_rows ? rows : "along K, of that mean length");
  }
  text += fmt::format("; {}, with {} stages", usesWgmma(schedule) ? "wgmma" : "mma.sync",
                      schedule.stages);
  if (schedule.multicast > 1) text += "; two blocks share the right operand";
  return text + "; epilogue " + describe(schedule.epilogue.value(), runtime);
}

}  // namespace fusewright
