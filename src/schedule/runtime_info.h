// What the heuristics know about a segment and its arguments: plain data.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

using AxisList = llvm::SmallVector<int, 4>;

/// A load or a store.
struct AccessInfo {
  /// Its index in the iteration space's operations.
  int operation = 0;
  BufferId buffer = 0;
  bool is_store = false;
  int element_bytes = 1;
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
  /// The axis along which it steps through memory most finely, or -1 if it has no stride.
  int inner_axis = -1;
  /// Whether its address depends on loaded data.
  bool indirect = false;
};

struct RuntimeInfo {
  llvm::SmallVector<int64_t, 4> extents;
  Dependencies reduced = 0;
  /// The axes, innermost first, in the order that suits the most bytes.
  AxisList order;
  llvm::SmallVector<AccessInfo, 4> accesses;
  /// 32, unless some index or offset needs 64.
  int index_bits = 32;

  /// The size of each reduction's state.
  llvm::SmallVector<int, 2> state_bytes;
  /// The size of each scan's state.
  llvm::SmallVector<int, 2> scan_bytes;
  /// How many times a thread goes along its row: again for each result that it must wait for.
  int sweeps = 1;
  /// Whether blocks can share a row, because no reduction or scan needs another's result along it.
  bool splittable = true;

  /// The least that the kernel must read and write.
  int64_t bytes = 0;
  /// A rough count of the instructions of all its threads.
  double instructions = 0;

  bool hasReduction() const { return !state_bytes.empty(); }
  bool hasScan() const { return !scan_bytes.empty(); }
  bool reusesReduction() const { return sweeps > 1; }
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

/// The width of index that can compute the expression.
int indexBitsFor(const IndexExpr& expr);

}  // namespace fusewright
