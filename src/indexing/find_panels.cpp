#include "indexing/find_panels.h"

#include "ir/contraction.h"
#include "llvm/ADT/Sequence.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using AxisNumbers = llvm::SmallVector<int, 4>;

/// No tile is wider, and a panel has at least a quarter of that.
constexpr int64_t max_tile_columns = 256;
constexpr size_t max_panels = 4;

Refusal refuseTile(std::string detail) {
  return {RefusalKind::NoCommonShape, std::move(detail)};
}

/// If `index` goes through `count` places as a flat index over whole axes, returns those axes.
std::optional<AxisNumbers> axesOfIndex(const IterationSpace& space, const IndexExpr& index,
                                       Quantity count) {
  AxisNumbers axes;
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    if (index.factorOf(*axis.variable) != 0) axes.push_back(static_cast<int>(number));
  }
  llvm::stable_sort(axes, [&](int a, int b) {
    return index.factorOf(*space.axes[a].variable).value <
           index.factorOf(*space.axes[b].variable).value;
  });
  if (space.flatIndex(axes) != index || space.length(axes) != count) return std::nullopt;
  return axes;
}

struct Bounds {
  int64_t lowest = 0;
  int64_t highest = 0;
};

/// Narrows the atom's range by those of the mask's conditions that compare it with a number.
Bounds boundsUnder(const Predicate& mask, const Atom& atom) {
  Bounds bounds{atom.min.lowest(), atom.max.highest()};
  for (const IndexExpr& negative : mask.negatives()) {
    if (negative.terms().size() != 1) continue;
    const int64_t constant = negative.constant().lowest();
    if (negative.factorOf(atom) == 1) bounds.highest = std::min(bounds.highest, -constant - 1);
    if (negative.factorOf(atom) == -1) bounds.lowest = std::max(bounds.lowest, constant + 1);
  }
  return bounds;
}

/// Replaces each atom that has only one value where the mask holds.
IndexExpr simplifiedUnder(const Predicate& mask, const IndexExpr& index) {
  IndexExpr result = index.constant();
  for (const auto& [atom, factor] : index.terms()) {
    const Bounds bounds = boundsUnder(mask, *atom);
    result += (bounds.lowest == bounds.highest ? bounds.lowest : IndexExpr(*atom)) * factor;
  }
  return result;
}

/// Whether `index` is from 0 up to `end` wherever the mask holds.
bool isInRange(const Predicate& mask, const IndexExpr& index, int64_t end) {
  if (index.constant().varies()) return false;
  Bounds sum{index.constant().value, index.constant().value};
  for (const auto& [atom, factor] : index.terms()) {
    if (factor.varies()) return false;
    const Bounds bounds = boundsUnder(mask, *atom);
    sum.lowest += std::min(bounds.lowest * factor.value, bounds.highest * factor.value);
    sum.highest += std::max(bounds.lowest * factor.value, bounds.highest * factor.value);
  }
  return sum.lowest >= 0 && sum.highest < end;
}

int addBufferOf(const BoundGraph& bound, NodeId id, IterationSpace& space) {
  const BufferId buffer = bound[id].storage.buffer;
  space.buffers.push_back({.id = buffer,
                           .name = bound.graph()[buffer].name,
                           .dtype = bound.graph()[id].dtype,
                           .elements = bound[id].numel,
                           .end = bound[id].count});
  return static_cast<int>(space.buffers.size()) - 1;
}

MatrixOperand addOperand(const BoundGraph& bound, const Node& matmul, size_t number,
                         IterationSpace& space) {
  const NodeId id = matmul.operands[number];
  return {addBufferOf(bound, id, space),
          operandLayoutOf(bound, matmul, number, bound[id].storage).value()};
}

/// Where a read finds its element.
struct PanelRead {
  int operation = 0;
  int panel = 0;
  IndexExpr column;
};

/// Gives each read a panel, with as few panels as it can for the matmul's `spread`.
class PanelChooser {
 public:
  PanelChooser(const IterationSpace& space, FusedMatmul matmul)
      : space_(space), matmul_(std::move(matmul)) {}

  bool add(const ProductRead& read) {
    const NodeId product = space_.operations[read.operation].node;
    for (const auto& [number, panel] : llvm::enumerate(matmul_.panels)) {
      if (panel.product == product && tryPanel(read, static_cast<int>(number))) return true;
    }
    if (matmul_.panels.size() == max_panels) return false;
    const int number = static_cast<int>(matmul_.panels.size());
    Panel& panel = matmul_.panels.emplace_back(Panel{.product = product});
    if (tryPanel(read, number)) return true;
    panel.first_column = read.position.back().constant() / matmul_.spread * matmul_.spread;
    return panel.first_column.lowest() >= 0 && tryPanel(read, number);
  }

  const FusedMatmul& matmul() const { return matmul_; }
  llvm::ArrayRef<PanelRead> reads() const { return reads_; }
  /// The product columns that the kernel computes for each column of the epilogue.
  size_t cost() const { return matmul_.panels.size() * matmul_.spread; }

 private:
  /// Looks for the smallest group of columns that the read stays in. A group is some of the
  /// innermost column axes.
  bool tryPanel(const ProductRead& read, int panel) {
    const Predicate& mask = space_.operations[read.operation].mask;
    const llvm::ArrayRef<int> axes = matmul_.column_axes;
    for (size_t inner = 0; inner <= axes.size(); ++inner) {
      const Quantity group = space_.length(axes.take_front(inner));
      if (group.varies() || group.value > max_tile_columns) break;
      const int64_t width = group.value * matmul_.spread;
      const IndexExpr start = space_.flatIndex(axes.drop_front(inner)) * width;
      const IndexExpr in_group =
          simplifiedUnder(mask, read.position.back() - matmul_.panels[panel].first_column - start);
      const bool is_local = (in_group.dependencies() & ~axisSetOf(axes.take_front(inner))) == 0;
      if (!is_local || in_group.isIndirect() || !isInRange(mask, in_group, width)) continue;
      matmul_.column_group = std::max(matmul_.column_group, group.value);
      reads_.push_back({read.operation, panel, start + in_group});
      return true;
    }
    return false;
  }

  const IterationSpace& space_;
  FusedMatmul matmul_;
  std::vector<PanelRead> reads_;
};

/// Sorts the space's axes into batches, rows and columns. All reads must be in the same row.
std::optional<FusedMatmul> findRoles(const BoundGraph& bound, llvm::ArrayRef<ProductRead> reads,
                                     const IterationSpace& space) {
  const llvm::ArrayRef<IndexExpr> row = llvm::ArrayRef(reads[0].position).drop_back();
  for (const ProductRead& read : reads) {
    if (llvm::ArrayRef(read.position).drop_back() != row) return std::nullopt;
  }
  const NodeId first = space.operations[reads[0].operation].node;
  const llvm::ArrayRef<Quantity> shape = llvm::ArrayRef(bound[first].shape).drop_back();
  const std::optional<AxisNumbers> rows = axesOfIndex(space, row.back(), shape.back());
  const std::optional<AxisNumbers> batches =
      axesOfIndex(space, flatten(row.drop_back(), shape.drop_back()), product(shape.drop_back()));
  if (!rows || !batches || (axisSetOf(*rows) & axisSetOf(*batches)) != 0) return std::nullopt;

  FusedMatmul matmul{.batch_axes = *batches, .row_axes = *rows};
  for (const int axis : llvm::reverse(llvm::seq(static_cast<int>(space.axes.size())))) {
    if (!llvm::is_contained(*rows, axis) && !llvm::is_contained(*batches, axis))
      matmul.column_axes.push_back(axis);
  }
  return matmul;
}

std::optional<PanelChooser> chooseFewestColumns(const IterationSpace& space, FusedMatmul matmul,
                                                std::vector<ProductRead> reads) {
  // A read without a mask shows best where a panel starts.
  std::ranges::stable_partition(reads, [&](const ProductRead& read) {
    return space.operations[read.operation].mask.always();
  });
  std::optional<PanelChooser> best;
  for (const int spread : {1, 2, 4}) {
    matmul.spread = spread;
    PanelChooser chooser(space, matmul);
    const bool fits =
        llvm::all_of(reads, [&](const ProductRead& read) { return chooser.add(read); });
    if (fits && (!best || chooser.cost() < best->cost())) best.emplace(std::move(chooser));
  }
  return best;
}

MatmulGroups addGroups(const BoundGraph& bound, const Node& matmul, IterationSpace& space) {
  MatmulGroups groups{.are_of_rows = matmul.kind == NodeKind::RowGroupedMatmul,
                      .count = bound[matmul.operands[2]].count,
                      .ends = addBufferOf(bound, matmul.operands[2], space)};
  if (matmul.operands.size() > 3)
    (groups.are_of_rows ? groups.picked_rows : groups.order) =
        addBufferOf(bound, matmul.operands[3], space);
  return groups;
}

/// For the matmul's operand 0 or 1.
BlockScales addScales(const BoundGraph& bound, const Node& matmul, size_t operand,
                      IterationSpace& space) {
  const NodeId id = matmul.operands[2 + operand];
  const Storage& storage = bound[id].storage;
  return {.buffer = addBufferOf(bound, id, space),
          .offset = storage.offset,
          .lines = bound[id].shape[operand],
          .line_stride = storage.strides[operand],
          .step_stride = storage.strides[1 - operand]};
}

bool haveSameGroups(const Node& a, const Node& b) {
  return !a.isGroupedMatmul() ||
         llvm::equal(llvm::drop_begin(a.operands, 2), llvm::drop_begin(b.operands, 2));
}

/// Adds the buffers and the layouts of the operands.
std::optional<Refusal> addOperands(const BoundGraph& bound, FusedMatmul& matmul,
                                   IterationSpace& space) {
  const Node& first = bound.graph()[matmul.panels[0].product];
  matmul.depth = bound[first.operands[0]].shape.back();
  matmul.left = addOperand(bound, first, 0, space);
  if (first.isGroupedMatmul()) matmul.groups = addGroups(bound, first, space);
  const bool is_scaled = first.kind == NodeKind::BlockScaledMatmul;
  if (is_scaled) matmul.left_scales = addScales(bound, first, 0, space);
  for (Panel& panel : matmul.panels) {
    const Node& node = bound.graph()[panel.product];
    if (node.kind != first.kind)
      return refuseTile("the matmuls of one kernel must be of the same kind");
    if (node.operands[0] != first.operands[0] ||
        (is_scaled && node.operands[2] != first.operands[2]))
      return refuseTile("the matmuls of one kernel must have the same left operand");
    if (!haveSameGroups(node, first))
      return refuseTile("the matmuls of one kernel must have the same groups");
    if (node.dtype != first.dtype)
      return refuseTile("the matmuls of one kernel must have results of the same dtype");
    panel.right = addOperand(bound, node, 1, space);
    if (is_scaled) {
      if (!alwaysDivides(scale_block_length / 2, panel.first_column))
        return refuseTile("a slice of a block-scaled product does not start at a multiple of 64");
      panel.scales = addScales(bound, node, 1, space);
    }
    if (node.kind == NodeKind::Matmul && node.operands.size() > 2) {
      panel.bias = addBufferOf(bound, node.operands[2], space);
      panel.bias_offset = bound[node.operands[2]].storage.offset;
    }
    const OperandLayout& layout = panel.right.layout;
    if (layout.is_depth_major != matmul.panels[0].right.layout.is_depth_major ||
        bound.graph()[node.operands[1]].dtype != bound.graph()[first.operands[1]].dtype)
      return refuseTile("the right operands of one kernel must have the same layout and dtype");
    if (!layout.is_depth_major && !alwaysDivides(max_access_bytes / 2, panel.first_column))
      return refuseTile("a slice of the product does not start at a multiple of 16 bytes");
  }
  return std::nullopt;
}

}  // namespace

IndexExpr rowOffset(const IterationSpace& space, const FusedMatmul& matmul) {
  // The rows are aligned whatever their length, as they are in shared memory.
  const Quantity columns = space.length(matmul.column_axes) * matmul.spread;
  const Quantity stride = ceilDiv(columns, max_access_bytes) * max_access_bytes;
  const IndexExpr row = space.flatIndex(matmul.batch_axes) * space.length(matmul.row_axes) +
                        space.flatIndex(matmul.row_axes);
  return row * stride;
}

std::optional<Refusal> findPanels(const BoundGraph& bound, llvm::ArrayRef<ProductRead> reads,
                                  IterationSpace& space) {
  const std::optional<FusedMatmul> roles = findRoles(bound, reads, space);
  if (!roles) return refuseTile("an epilogue must use each row of its matmul, one at a time");
  const std::optional<PanelChooser> chosen = chooseFewestColumns(space, *roles, reads.vec());
  if (!chosen) return refuseTile("the epilogue needs columns of the matmul that no one tile holds");

  FusedMatmul matmul = chosen->matmul();
  matmul.tile = space.operations[reads[0].operation].buffer;
  if (std::optional<Refusal> refusal = addOperands(bound, matmul, space)) return refusal;
  const IndexExpr row = rowOffset(space, matmul);
  for (const PanelRead& read : chosen->reads()) {
    Operation& load = space.operations[read.operation];
    load.index = row + read.column;
    load.part = read.panel;
    // The users of the load were told which axes it varies with.
    if ((load.index.dependencies() & ~load.axes) != 0)
      return refuseTile("the epilogue repeats columns of the matmul");
  }
  space.matmul = std::move(matmul);
  return std::nullopt;
}

}  // namespace fusewright
