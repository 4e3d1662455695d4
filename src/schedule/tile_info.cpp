#include "schedule/tile_info.h"

#include "indexing/mask_summary.h"

namespace fusewright {
namespace {

double mostPointsAlong(const IterationSpace& space, Dependencies along) {
  double count = 1;
  for (const Axis& axis : space.axes) {
    if ((axis.variable->dependencies & along) != 0)
      count *= static_cast<double>(axis.extent.highest());
  }
  return count;
}

/// It takes a copy, since the summary adds operations.
bool canRuleOutSpans(IterationSpace space, const TileRoles& roles) {
  return summarizeMask(space, roles).hides_all.has_value();
}

}  // namespace

int64_t TileInfo::streamedColumns() const {
  int64_t total = 0;
  for (const TileOperandInfo& operand : operands)
    total += operand.is_streamed ? operand.columns : 0;
  return total;
}

double TileInfo::multiplications() const {
  double per_row = 0;
  for (const ContractionInfo& contraction : contractions)
    per_row += static_cast<double>(contraction.depth) * static_cast<double>(contraction.columns);
  return per_row * static_cast<double>(rows) * static_cast<double>(batches);
}

std::optional<TileInfo> describeTiles(const IterationSpace& space) {
  if (!space.hasContraction()) return std::nullopt;
  const TileRoles roles(space);
  const auto length_of = [&](int axis) { return space.axes[axis].extent.value; };
  TileInfo tiles{
      .operand_type = space.operations[roles.contractions[0].operation].multiplied_in,
      .firsts = static_cast<int>(roles.first_count),
      .shares_right_operand = roles.contractions.back().right == roles.contractions[0].right,
      .batches = space.points(roles.batches),
      .rows = space.points(roles.rows),
      .stream_length = length_of(roles.streamAxis()),
      .most_batches = mostPointsAlong(space, roles.batches),
      .most_rows = mostPointsAlong(space, roles.rows),
      .has_mask = roles.hidden.has_value()};
  for (const TileContraction& contraction : roles.contractions) {
    tiles.contractions.push_back({space.operations[contraction.operation].combiner,
                                  length_of(contraction.summed_axis),
                                  length_of(contraction.column_axis)});
  }
  for (const TileOperand& operand : roles.operands) {
    tiles.operands.push_back({length_of(operand.column_axis), operand.is_streamed,
                              !isPlainLoad(space, operand.operation, tiles.operand_type)});
  }
  tiles.is_ragged = roles.hidden && (space.operations[*roles.hidden].axes & roles.batches) != 0;
  tiles.has_lengths = tiles.is_ragged && canRuleOutSpans(space, roles);
  return tiles;
}

}  // namespace fusewright
