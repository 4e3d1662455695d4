#include "schedule/matmul_info.h"

namespace fusewright {

std::optional<MatmulInfo> describeMatmul(const IterationSpace& space) {
  if (!space.matmul) return std::nullopt;
  const FusedMatmul& matmul = *space.matmul;
  MatmulInfo info{.batch_axes = matmul.batch_axes,
                  .row_axes = matmul.row_axes,
                  .column_axes = matmul.column_axes,
                  .panels = static_cast<int>(matmul.panels.size()),
                  .spread = matmul.spread,
                  .column_group = matmul.column_group,
                  .batches = space.length(matmul.batch_axes).value,
                  .rows = space.length(matmul.row_axes).value,
                  .columns = space.length(matmul.column_axes).value,
                  .depth = matmul.depth.value,
                  .operand_type = space.buffers[matmul.left.buffer].dtype,
                  .tile_type = space.buffers[matmul.tile].dtype,
                  .has_block_scales = matmul.left_scales.has_value()};
  if (matmul.groups) {
    info.groups = matmul.groups->count.value;
    info.has_groups_of_rows = matmul.hasGroupsOfRows();
    info.gathers_rows = matmul.gathersRows();
    if (!info.has_groups_of_rows) info.depth = ceilDiv(info.depth, info.groups);
  }
  for (const Axis& axis : space.axes)
    info.fixed_axes |= axis.extent.varies() ? 0 : axis.variable->dependencies;
  const Quantity all_rows = space.length(matmul.batch_axes) * space.length(matmul.row_axes);
  info.least_share =
      std::min(1.0, static_cast<double>(all_rows.lowest()) / static_cast<double>(all_rows.value));

  const auto bytes_of = [&](const MatrixOperand& operand, int64_t width) {
    const int64_t matrices = operand.layout.batch_stride == 0 ? 1 : info.batches * info.rowGroups();
    return space.buffers[operand.buffer].bytes(matrices * width * info.depth);
  };
  info.operand_bytes = bytes_of(matmul.left, info.rows);
  for (const Panel& panel : matmul.panels) {
    info.operand_bytes += bytes_of(panel.right, info.columns * info.spread);
    info.has_bias |= panel.bias.has_value();
  }
  info.has_f64 = llvm::any_of(space.operations, [](const Operation& operation) {
    return operation.kind == Operation::Kind::Elementwise && operation.dtype == DType::F64;
  });
  return info;
}

}  // namespace fusewright
