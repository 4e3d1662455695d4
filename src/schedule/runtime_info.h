// What the heuristics know about a segment and its arguments: plain data.
#pragma once

#include "indexing/iteration_space.h"
#include "schedule/tile_info.h"

namespace fusewright {

using AxisList = llvm::SmallVector<int, 4>;

/// A load or a store.
struct AccessInfo {
  /// Its index in the iteration space's operations.
  int operation = 0;
  BufferId buffer = 0;
  bool is_store = false;
  int element_bytes = 1;
  /// For a packed store: how many neighbours must be stored at once. Otherwise 1.
  int unit = 1;
  /// The distinct bytes that it touches, at most.
  int64_t bytes = 0;
  /// The axes that it varies with.
  Dependencies axes = 0;
  /// In elements, for each axis.
  llvm::SmallVector<int64_t, 4> strides;
  /// The axes along which the stride does not tell the address.
  Dependencies irregular = 0;
  /// In elements: what the address is a multiple of, apart from the strides.
  int alignment = 1;
  /// In elements: what the address of the buffer is a multiple of.
  int buffer_alignment = 1;
  /// The axis along which it steps through memory most finely, or -1 if it has no stride.
  int inner_axis = -1;
  /// Whether its address depends on loaded data.
  bool indirect = false;
  /// As `collidingAxes` gives them.
  Dependencies colliding = 0;
};

/// A reduction or a scan.
struct ReductionInfo {
  /// The axes that it runs over, and those that its result varies with.
  Dependencies along = 0;
  Dependencies axes = 0;
  int state_bytes = 0;
  bool is_scan = false;
  /// As in Operation.
  bool surveys = false;
  /// The kernel need not wait for its result, so blocks can leave parts of it to further launches.
  bool trailing = false;
  /// It is a running product of floats. The product of a later stretch of its row may overflow
  /// where no prefix does, so a CPU takes the elements one by one.
  bool is_sequential = false;
};

/// A Matmul or a Convolution node.
struct ProductInfo {
  bool is_convolution = false;
  DType dtype = DType::F32;
  /// The number of an operand whose strides or alignment no library takes, if there is one.
  std::optional<size_t> unreadable_operand;
};

struct RuntimeInfo {
  llvm::SmallVector<int64_t, 4> extents;
  /// The axes of a row: all that the kernel must wait for reductions or scans along. If it waits
  /// for none, they are those of its main reduction.
  Dependencies reduced = 0;
  /// The axes, innermost first, in the order that suits the most bytes.
  AxisList order;
  llvm::SmallVector<AccessInfo, 4> accesses;
  /// 32, unless some index or offset needs 64.
  int index_bits = 32;

  llvm::SmallVector<ReductionInfo, 2> reductions;
  /// How many times a thread goes along its row: again for each result that it must wait for.
  int sweeps = 1;
  /// For each point, the fewest bytes that must wait from one sweep to the next.
  int waiting_bytes = 0;
  /// The same, if nothing is computed twice.
  int unpacked_bytes = 0;

  /// Set if the segment has contractions.
  std::optional<TileInfo> tiles;
  /// Set if it is a product node. Of the other fields, only the next two are then filled in.
  std::optional<ProductInfo> product;

  /// The least that the kernel must read and write.
  int64_t bytes = 0;
  /// A rough count of the instructions of all its threads. For products, their multiplications.
  double instructions = 0;

  bool hasProduct() const { return tiles || product; }
  bool hasReduction() const;
  bool hasScan() const;
  bool hasSequentialScan() const;
  /// The axes along which a scatter may write one element several times, the innermost first.
  AxisList collidingAxes() const;
  /// Whether the kernel must wait for the result of a reduction.
  bool reusesReduction() const;
  bool isReduced(int axis) const { return (reduced & bit(axis)) != 0; }
  int64_t points(llvm::ArrayRef<int> axes) const;
  /// Those of `order` that are in `set`.
  AxisList axesIn(Dependencies set) const;
  /// The reduced axes, innermost first: in a scan's order, or else in `order`.
  AxisList rowAxes() const;
  /// Whether the access moves enough bytes for the schedule to care.
  bool isLarge(const AccessInfo& access) const;
  /// The most elements that one instruction can move, with `run` (innermost first) flattened.
  int vectorWidth(const AccessInfo& access, llvm::ArrayRef<int> run) const;
};

RuntimeInfo analyze(const IterationSpace& space);

/// Bounds every step in computing the expression.
Quantity reachOf(const IndexExpr& expr);
/// The width of index that can compute it in the typical call.
int indexBitsFor(const IndexExpr& expr);

}  // namespace fusewright
