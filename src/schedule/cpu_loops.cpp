#include "schedule/cpu_loops.h"

#include "schedule/rules.h"

namespace fusewright {
namespace {

/// The f32s of a register that the products sum in. A row of an AMX tile has as many as AVX-512.
int registerLanes(CpuProducts products, const DeviceInfo& device) {
  return products == CpuProducts::F32 ? device.vector_bytes / static_cast<int>(sizeof(float)) : 16;
}

int rowsOfCpuBlock(const TileInfo& tiles, const DeviceInfo& device, int vector) {
  // Loading a tile costs about as much as using it for a dozen rows. This many queries and their
  // outputs take a quarter of L2 at a head size of 128.
  constexpr int64_t max_block_rows = 256;
  constexpr int64_t blocks_per_core = 4;

  const int64_t to_fill_cores = ceilDiv(blocks_per_core * device.sm_count, tiles.batches);
  const int64_t fewest_blocks = ceilDiv(tiles.rows, max_block_rows);
  const int64_t most_blocks = ceilDiv(tiles.rows, max_block_rows / 4);
  const int64_t blocks_per_batch = std::clamp(to_fill_cores, fewest_blocks, most_blocks);
  const int64_t vectors = ceilDiv(ceilDiv(tiles.rows, int64_t{vector}), blocks_per_batch);
  return static_cast<int>(vectors) * vector;
}

std::optional<std::string> whyNotInVectorRegisters(const TileSchedule& schedule) {
  if (schedule.accumulators < 1) return "a product needs an accumulator";
  return firstBroken({
      {schedule.vector % schedule.accumulators == 0 &&
           schedule.stream_tile % schedule.accumulators == 0,
       "the accumulators must divide a vector and a tile"},
      {schedule.summation_run > 0, "a run of a sum must have a term"},
  });
}

}  // namespace

TileSchedule scheduleCpuLoop(MainLoop main_loop, const TileInfo& tiles, const DeviceInfo& device) {
  const CpuProducts products =
      tiles.operand_type == DType::BF16 ? device.bf16_products : CpuProducts::F32;
  const int register_lanes = registerLanes(products, device);
  const bool has_many_rows = tiles.rows > register_lanes;
  // With two registers, each element of a key is loaded once for two multiplications.
  const int registers = has_many_rows ? 2 : 1;
  const int vector = registers * register_lanes;
  TileSchedule schedule{.main_loop = main_loop,
                        .vector = vector,
                        .rows = rowsOfCpuBlock(tiles, device, vector),
                        .folds_factor = false,
                        .cpu_products = products};
  if (products == CpuProducts::Amx) {
    // The outputs enter and leave the tile registers once for each tile, so a longer one pays. The
    // scores of a vector of rows then take a third of these chips' L1.
    schedule.stream_tile = 128;
    return schedule;
  }
  // The scores of a vector of rows take a quarter of L1.
  schedule.stream_tile = 64;
  // The accumulators take half of the registers. Only chips with 64-byte ones are sure to have 32.
  schedule.accumulators = std::min((device.vector_bytes >= 64 ? 16 : 8) / registers, vector);
  // Few rows wait for memory, so the additions of short runs cost them nothing.
  schedule.summation_run = has_many_rows || device.batch_invariant ? 128 : 16;
  return schedule;
}

std::optional<std::string> whyNotOnCpu(const TileSchedule& schedule, const TileInfo& tiles,
                                       const DeviceInfo& device) {
  if (!device.isCpu()) return "the main loop is for a CPU";
  const int register_lanes = registerLanes(schedule.cpu_products, device);
  if (!isOneOf(schedule.vector, {register_lanes, 2 * register_lanes}))
    return "a vector must be one register or two";
  if (auto why = firstBroken({
          {schedule.rows % schedule.vector == 0, "a block's rows must be whole vectors"},
          {schedule.tile_scheduler == TileScheduler::RoundRobin && schedule.max_blocks == 0,
           "the main loop has no tile scheduler"},
          {schedule.splits == 1 && schedule.column_parts == 1, "a CPU splits only the rows"},
          {!schedule.folds_factor, "a CPU does not fold a factor into the softmax"},
          {!schedule.multipliesBf16() || tiles.operand_type == DType::BF16,
           "products in bf16 need operands in bf16"},
          {!schedule.multipliesBf16() || schedule.stream_tile % bf16_terms_per_step == 0,
           "a tile in bf16 has a multiple of 32 positions"},
      }))
    return why;
  if (schedule.cpu_products == CpuProducts::Amx) return std::nullopt;
  return whyNotInVectorRegisters(schedule);
}

}  // namespace fusewright
