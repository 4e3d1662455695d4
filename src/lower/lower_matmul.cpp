// Lowers a matmul's epilogue as an ordinary kernel, whose block is one tile, and adds what the main
// loop needs around it.
#include "indexing/find_panels.h"
#include "lower/lower.h"
#include "lower/matmul_program.h"
#include "schedule/main_loops.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Gives the loads of the product their places in the tile in shared memory.
IterationSpace withTileAddresses(IterationSpace space, const TileSchedule& schedule) {
  const FusedMatmul& matmul = space.matmul.value();
  const int pitch = schedule.columns + tile_row_padding;
  const int64_t panel_columns = schedule.columns / std::ssize(matmul.panels);
  const IndexExpr row_offset = rowOffset(space, matmul);
  const IndexExpr row = space.flatIndex(matmul.row_axes) % schedule.rows;
  for (Operation& load : space.operations) {
    if (load.buffer != matmul.tile) continue;
    const IndexExpr column = (load.index - row_offset) % panel_columns;
    load.index = row * pitch + column + load.part * panel_columns;
  }
  Buffer& tile = space.buffers[matmul.tile];
  tile.elements = int64_t{schedule.rows} * pitch;
  tile.end = tile.elements;
  return space;
}

TensorMap tensorMapOf(const MatrixOperand& operand, const MatmulProgram& program,
                      const Buffer& buffer) {
  const auto& [offset, width, is_depth_major, stride, batch_stride] = operand.layout;
  const int64_t bytes = bytesOf(buffer.dtype);
  const bool is_shared = batch_stride == 0;
  return {
      .buffer = operand.buffer,
      .offset = offset * bytes,
      .rows = chunk_lines,
      .extents = {is_depth_major ? program.depth : width, is_depth_major ? width : program.depth,
                  is_shared ? 1 : program.batches, 1, 1},
      .strides = {stride * bytes, is_shared ? max_access_bytes : batch_stride * bytes,
                  max_access_bytes, max_access_bytes}};
}

MatmulProgram programOf(const IterationSpace& space, const MatmulInfo& info,
                        const TileSchedule& schedule) {
  const FusedMatmul& matmul = space.matmul.value();
  const Quantity depth = matmul.depth * bytesOf(info.operand_type) / 2;
  return {
      .schedule = schedule,
      .matmul = matmul,
      .registers = shareRegisters(schedule, info, schedule.epilogue.value().threads()),
      .batches = space.length(matmul.batch_axes),
      .row_tiles = ceilDiv(space.length(matmul.row_axes), schedule.rows),
      .column_tiles = ceilDiv(space.length(matmul.column_axes), epilogueColumns(schedule, info)),
      .depth = depth,
      .steps = ceilDiv(depth, chunk_line_bytes / 2)};
}

}  // namespace

bool needsTile(const Kernel& kernel, const Statement& statement, const FusedMatmul& matmul) {
  if (statement.kind == Statement::Kind::Publish) return true;
  const int buffer = statement.operation.buffer;
  return buffer == matmul.tile ||
         (does(statement, Operation::Kind::Store) && kernel.buffers[buffer].shared);
}

std::vector<Quantity> MatmulProgram::numbers() const {
  std::vector<Quantity> all{batches, row_tiles, column_tiles, steps};
  const auto add_matrix = [&](const OperandLayout& layout) {
    if (loadsByTma(schedule.main_loop)) return;
    all.insert(all.end(), {layout.offset, layout.width, depth, layout.stride, layout.batch_stride});
  };
  add_matrix(matmul.left.layout);
  for (const Panel& panel : matmul.panels) {
    add_matrix(panel.right.layout);
    all.push_back(panel.first_column);
    if (panel.bias) all.insert(all.end(), {panel.bias_offset, panel.right.layout.width});
  }
  return all;
}

Kernel lowerMatmul(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
                   const TileSchedule& schedule) {
  const MatmulInfo& info = runtime.matmul.value();
  const auto program = std::make_shared<MatmulProgram>(programOf(space, info, schedule));
  const FusedMatmul& matmul = program->matmul;
  Kernel kernel =
      lower(bound, withTileAddresses(space, schedule), runtime, schedule.epilogue.value());
  // The loads of small operands need not wait.
  insertOnceBefore(kernel.statements, Statement::Kind::AwaitTile, [&](const Statement& statement) {
    return needsTile(kernel, statement, matmul);
  });

  if (loadsByTma(schedule.main_loop)) {
    kernel.tensor_maps = {tensorMapOf(matmul.left, *program, space.buffers[matmul.left.buffer])};
    for (const Panel& panel : matmul.panels) {
      kernel.tensor_maps.push_back(
          tensorMapOf(panel.right, *program, space.buffers[panel.right.buffer]));
    }
  }
  const Quantity clusters =
      program->batches * ceilDiv(program->row_tiles, schedule.multicast) * program->column_tiles;
  kernel.blocks =
      schedule.max_blocks > 0
          ? lesserOf(clusters, schedule.max_blocks / schedule.multicast) * schedule.multicast
          : clusters;
  kernel.cluster = schedule.multicast;
  kernel.threads = threadsPerBlock(schedule);
  kernel.resident = schedule.blocks_per_sm;
  kernel.dynamic_shared_bytes = matmulSharedBytes(schedule, info);
  kernel.matmul_program = program;
  kernel.parameters.clear();
  declareParameters(kernel, bound);
  // The main loop counts its tasks in 32 bits.
  kernel.reaches.push_back(clusters * schedule.multicast);
  return kernel;
}

}  // namespace fusewright
