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
  FusedMatmul& matmul = space.matmul.value();
  const int pitch = schedule.columns + tile_row_padding;
  const int64_t panel_columns = schedule.columns / std::ssize(matmul.panels);
  const IndexExpr row_offset = rowOffset(space, matmul);
  IndexExpr row = space.flatIndex(matmul.row_axes) % schedule.rows;
  if (matmul.hasGroupsOfRows() && !matmul.row_axes.empty()) {
    const Quantity rows = space.length(matmul.row_axes);
    matmul.tile_rows = {&space.pool->variable("first_row", rows, 0),
                        &space.pool->variable("end_row", rows + 1, 0)};
    row = space.flatIndex(matmul.row_axes) - IndexExpr(*matmul.tile_rows->first);
  }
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
  const auto& [offset, width, is_depth_major, stride, batch_stride, matrices] = operand.layout;
  const int64_t bytes = bytesOf(buffer.dtype);
  const bool is_shared = batch_stride == 0;
  return {.buffer = operand.buffer,
          .offset = offset * bytes,
          .rows = chunk_lines,
          .extents = {is_depth_major ? program.depth : width,
                      is_depth_major ? width : program.depth, matrices, 1, 1},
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
      .rows = space.length(matmul.row_axes),
      .row_tiles = ceilDiv(space.length(matmul.row_axes), schedule.rows),
      .column_tiles = ceilDiv(space.length(matmul.column_axes), epilogueColumns(schedule, info)),
      .depth = depth,
      .steps = ceilDiv(depth, chunk_line_bytes / 2)};
}

/// With groups of rows it is an upper bound, since each group may end in a task that is not full.
Quantity taskCountOf(const MatmulProgram& program) {
  Quantity cluster_rows = ceilDiv(program.row_tiles, program.schedule.multicast);
  if (program.matmul.hasGroupsOfRows())
    cluster_rows = lesserOf(cluster_rows + program.matmul.groups.value().count, program.rows);
  return program.batches * cluster_rows * program.column_tiles;
}

}  // namespace

bool needsTile(const Kernel& kernel, const Statement& statement, const FusedMatmul& matmul) {
  if (statement.kind == Statement::Kind::Publish) return true;
  const int buffer = statement.operation.buffer;
  return buffer == matmul.tile ||
         (does(statement, Operation::Kind::Store) && kernel.buffers[buffer].shared);
}

std::vector<Quantity> MatmulProgram::numbers() const {
  std::vector<Quantity> all{column_tiles, steps};
  if (matmul.hasGroupsOfRows())
    all.insert(all.end(), {matmul.groups.value().count, rows});
  else
    all.insert(all.end(), {batches, row_tiles});
  const auto add_matrix = [&](const OperandLayout& layout) {
    if (loadsByTma(schedule.main_loop)) return;
    all.insert(all.end(), {layout.offset, layout.width, depth, layout.stride, layout.batch_stride});
  };
  if (matmul.gathersRows())
    all.insert(all.end(), {matmul.left.layout.offset, depth, matmul.left.layout.stride});
  else
    add_matrix(matmul.left.layout);
  for (const Panel& panel : matmul.panels) {
    add_matrix(panel.right.layout);
    all.push_back(panel.first_column);
    if (panel.bias) all.insert(all.end(), {panel.bias_offset, panel.right.layout.width});
  }
  for (const BlockScales& scales : matmul.allScales())
    all.insert(all.end(), {scales.offset, scales.lines, scales.line_stride, scales.step_stride});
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
    const auto add_map = [&](const MatrixOperand& operand) {
      kernel.tensor_maps.push_back(tensorMapOf(operand, *program, space.buffers[operand.buffer]));
    };
    if (!matmul.gathersRows()) add_map(matmul.left);
    for (const Panel& panel : matmul.panels) add_map(panel.right);
  }
  const Quantity clusters = taskCountOf(*program);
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
