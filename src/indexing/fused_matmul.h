// The matmuls that a kernel computes itself, and how its iteration space reads their results.
//
// Such a kernel has two parts. A main loop multiplies one tile at a time, and leaves it in shared
// memory, rounded to the product's dtype. The *epilogue* is everything else in the segment. It is
// an ordinary iteration space, in which an element of a product is a load from that tile.
//
// A tile has some rows of one batch, and one or more *panels* side by side. A panel is a range of
// columns of one product. So a tile can hold the same columns of two products with one left
// operand, or the matching columns of the two halves of one product, as a gate needs.
#pragma once

#include <optional>

#include "indexing/bound_graph.h"
#include "indexing/index_expr.h"

namespace fusewright {

/// An operand of a matmul, as it lies in memory. The offset and the strides are in elements, and
/// all are multiples of 16 bytes.
struct OperandLayout {
  Quantity offset;
  /// Its extent along the axis that is not summed: M for a left operand, and N for a right one.
  Quantity width;
  /// Whether the summed axis is the contiguous one.
  bool is_depth_major = true;
  /// Along the axis that is not contiguous.
  Quantity stride;
  /// It is 0 if all batches share the matrix.
  Quantity batch_stride;
  /// With groups along K, a matrix starts at each place along K: see
  /// runtime/tiles/matmul_groups.cuh.
  Quantity matrices = 1;
};

/// Nothing unless a main loop can read the matmul's operand 0 or 1 from `storage`.
std::optional<OperandLayout> operandLayoutOf(const BoundGraph& bound, const Node& matmul,
                                             size_t operand, const Storage& storage);

/// Strides for a copy of that operand, which a main loop can read whatever its sizes.
Quantities mainLoopStrides(const BoundGraph& bound, const Node& matmul, size_t operand);

/// Why no main loop can compute the product from where its operands lie, or null if one can.
const char* whyNoMainLoop(const BoundGraph& bound, NodeId product);

struct MatrixOperand {
  /// An index into IterationSpace::buffers.
  int buffer = 0;
  OperandLayout layout;
};

/// The scales of one operand of a block-scaled matmul. A *line* is a row of the left operand, or a
/// block of columns of the right one. The offset and the strides are in elements.
struct BlockScales {
  int buffer = 0;
  Quantity offset;
  Quantity lines;
  Quantity line_stride;
  /// From one block of K to the next.
  Quantity step_stride;
};

struct Panel {
  NodeId product = 0;
  MatrixOperand right;
  std::optional<BlockScales> scales;
  /// The buffer of the product's bias, if it has one, and where the bias starts in it.
  std::optional<int> bias;
  Quantity bias_offset;
  /// The product's column that the epilogue's first column reads.
  Quantity first_column;
};

/// The groups of a grouped matmul. Each list is a buffer of the space, and holds i32.
struct MatmulGroups {
  /// Otherwise they lie along K, and each is a batch of the product.
  bool are_of_rows = true;
  Quantity count;
  int ends = 0;
  /// For groups along K: the order in which to compute them.
  std::optional<int> order;
  /// For groups of rows: the row of the left operand that each row of the product reads.
  std::optional<int> picked_rows;
};

/// The variables that hold the rows of a tile, if only the main loop knows them.
struct TileRows {
  const Atom* first = nullptr;
  const Atom* end = nullptr;
};

struct FusedMatmul {
  /// Each axis of the space is in one of these lists, which go from the innermost to the outermost.
  llvm::SmallVector<int, 4> batch_axes;
  llvm::SmallVector<int, 4> row_axes;
  llvm::SmallVector<int, 4> column_axes;

  /// The length of the summed axis, K.
  Quantity depth;
  MatrixOperand left;
  /// If it is set, each panel has scales too.
  std::optional<BlockScales> left_scales;
  llvm::SmallVector<Panel, 2> panels;
  /// A panel has so many columns for each column of the epilogue. It is 2 for a gate whose halves
  /// are the even and the odd columns.
  int spread = 1;
  /// The epilogue's columns come in aligned groups of this many, and each may read any product
  /// column of its own group, as a rotary embedding does within a head. No tile may cut a group.
  int64_t column_group = 1;

  /// The buffer that stands for the tile. A load from it has its panel's number as `part`. Its
  /// offset is `rowOffset` plus the column, which counts from the panel's `first_column`.
  int tile = 0;

  std::optional<MatmulGroups> groups;
  /// The lowering sets this for groups of rows, each of which has tiles of its own.
  std::optional<TileRows> tile_rows;

  bool hasGroupsOfRows() const { return groups && groups->are_of_rows; }
  bool gathersRows() const { return groups && groups->picked_rows; }
  /// Those of the left operand, and then of each panel. It is empty without block scales.
  llvm::SmallVector<BlockScales, 3> allScales() const;
  /// The buffers that the main loop reads.
  llvm::SmallVector<int, 4> operandBuffers() const;
};

}  // namespace fusewright
