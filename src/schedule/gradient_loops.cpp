#include "schedule/gradient_loops.h"

#include "llvm/Support/MathExtras.h"
#include "schedule/main_loops.h"
#include "schedule/rules.h"

namespace fusewright {
namespace {

/// A consumer needs its other registers for addresses, and for what its pieces load.
constexpr int max_gradient_accumulators = 192;

}  // namespace

bool isGradient(const TileInfo& tiles) {
  return tiles.contractions.back().combiner == Combiner::Sum;
}

int gradientAccumulators(const TileSchedule& schedule, const TileInfo& tiles) {
  const int unit = schedule.main_loop == MainLoop::WgmmaGradient ? 64 : 16;
  int64_t columns = int64_t{tiles.firsts} * schedule.stream_tile;
  for (const ContractionInfo& last : tiles.lasts())
    columns += ceilDiv(last.columns, int64_t{unit}) * unit;
  return static_cast<int>(columns / 2);
}

/// The layout is that of runtime/tiles/gradient_mma.cuh.
int mmaGradientBytes(const TileSchedule& schedule, const TileInfo& tiles) {
  int bytes = 0;
  for (const TileOperandInfo& operand : tiles.operands)
    bytes +=
        paddedRowBytes(operand) * (operand.is_streamed ? 2 * schedule.stream_tile : schedule.rows);
  return bytes;
}

std::optional<std::string> whyNotGpuGradient(const TileSchedule& schedule, const TileInfo& tiles,
                                             const DeviceInfo& device) {
  if (auto why = firstBroken({
          {gradientAccumulators(schedule, tiles) <= max_gradient_accumulators,
           "the sums and the scores must fit a thread's registers"},
          {schedule.column_parts == 1, "the main loop does not split the columns"},
          {schedule.splits == 1, "the main loop does not split the stream axis"},
          {schedule.tile_scheduler == TileScheduler::RoundRobin, "the blocks take tasks in rounds"},
          {!schedule.folds_factor, "the main loop has no softmax to fold a factor into"},
      }))
    return why;
  if (schedule.main_loop == MainLoop::MmaGradient) {
    return firstBroken({
        {schedule.max_blocks == 0, "each task needs a block"},
        {isOneOf(schedule.rows, {16, 32, 64, 128}), "a block has 16, 32, 64 or 128 rows"},
        {isOneOf(schedule.stream_tile, {16, 32, 64}), "a tile has 16, 32 or 64 positions"},
        {schedule.stream_tile <= threadsPerBlock(schedule),
         "each position of a tile needs a thread"},
    });
  }
  return firstBroken({
      {device.arch == 90, "wgmma needs sm_90"},
      {isOneOf(schedule.rows, {64, 128}), "a block has 64 or 128 rows"},
      {isOneOf(schedule.stream_tile, {64, 128}), "a tile has 64 or 128 positions"},
      {schedule.producers == 1, "a block has one producer"},
      {schedule.blocks_per_sm == 1, "a block takes all the registers of an SM"},
      {isOneOf(schedule.stages, {2, 3, 4}), "the pipeline has 2, 3 or 4 stages"},
      {isOneOf(schedule.resident_stages, {1, 2}), "the resident operands have 1 or 2 stages"},
  });
}

}  // namespace fusewright
