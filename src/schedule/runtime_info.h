// What the heuristics know about a segment and its arguments: plain data.
#pragma once

#include "indexing/iteration_space.h"
#include "schedule/matmul_info.h"
#include "schedule/thin_info.h"
#include "schedule/tile_info.h"

namespace fusewright {

using AxisList = llvm::SmallVector<int, 4>;

/// A load or a store.
struct AccessInfo {
  /// The index of this load or store among the iteration space's operations.
  int operation = 0;
  BufferId buffer = 0;
  bool is_store = false;
  /// It loads from the tile of a matmul that the kernel computes, and so moves nothing in memory.
  bool is_on_chip = false;
  int element_bytes = 1;
  /// For a store of elements smaller than a byte: how many of them fill whole bytes. Otherwise 1.
  int unit = 1;
  /// An upper bound on the distinct bytes that it touches.
  int64_t bytes = 0;
  /// The axes that it varies with.
  Dependencies axes = 0;
  /// Its stride along each axis, in elements.
  llvm::SmallVector<int64_t, 4> strides;
  /// The axes along which its address is not linear, as after a division or a gather.
  Dependencies irregular = 0;
  /// If it loads a piece of a cat, the axes that decide which piece is wanted.
  Dependencies branch_axes = 0;
  /// The alignment of its address without the strides' terms, in elements.
  int alignment = 1;
  /// The alignment of its buffer, in elements.
  int buffer_alignment = 1;
  /// The axis with its smallest stride, or -1 if it has no stride or a finer step is irregular.
  int inner_axis = -1;
  /// Whether its address depends on loaded data.
  bool indirect = false;
  /// For a scatter: the axes along which it may write one element several times.
  Dependencies colliding = 0;
  /// For a scatter: it combines its values with those in memory.
  bool accumulates = false;
  /// How many accesses its record has: see indexing/records.h. It is 1 if it is in none.
  int fields = 1;
  /// Its stride along `inner_axis`, if the accesses of its record together use most of each such
  /// step, as the coordinates in an array of points do. Otherwise 1.
  int record_stride = 1;

  /// Whether it is a field of records that lie one after another along this axis.
  bool hasRecordsAlong(int axis) const { return record_stride > 1 && inner_axis == axis; }
};

/// The cost of one operation, in instructions, and the axes that it varies with.
struct Work {
  Dependencies axes = 0;
  int cost = 0;
};

/// A reduction, a scan or a sort.
struct ReductionInfo {
  /// The axes that it runs over.
  Dependencies along = 0;
  /// The axes that its result varies with.
  Dependencies axes = 0;
  int state_bytes = 0;
  bool is_scan = false;
  bool is_sort = false;
  /// The length of each row depends on data, and the extent of `along` is only a bound.
  bool is_ragged = false;
  /// The axes that such a length varies with.
  Dependencies length_axes = 0;
  /// It takes each batch of elements in two passes, of which the first finds their mean or maximum.
  bool surveys = false;
  /// Its result is only stored, so it may be a split reduction that a later launch finishes.
  bool trailing = false;
  /// It is a running product of floats, which a CPU takes one element at a time. The product of a
  /// later part of the row could overflow where no prefix does.
  bool is_sequential = false;
  /// It rounds, so the bits of its result depend on the order of its elements. Those of a maximum
  /// or of a sum of integers do not.
  bool depends_on_order = false;
};

/// A Matmul or a Convolution node.
struct ProductInfo {
  /// What would run it, such as "cuBLASLt".
  std::string_view library;
  bool is_convolution = false;
  DType dtype = DType::F32;
  int64_t bytes = 0;
  double multiplications = 0;
  /// The rows of a 16-bit operand or result are not multiples of 16 bytes, as tensor cores want.
  bool is_misaligned = false;
  /// See the function of this name in library.h.
  bool is_always_generated = false;
  /// Why no generated kernel can compute it, if none can.
  std::string why_no_main_loop;
  /// The number of an operand whose strides or alignment no library takes, if there is one.
  std::optional<size_t> unreadable_operand;
};

struct RuntimeInfo {
  llvm::SmallVector<int64_t, 4> extents;
  /// The axes of a *row*: those of all scans, and of all reductions whose results the kernel uses
  /// again. If there are none, they are the axes of its main reduction.
  Dependencies reduced = 0;
  /// The axes, innermost first, in the order that suits the most bytes.
  AxisList order;
  llvm::SmallVector<AccessInfo, 4> accesses;
  /// 32, unless some index or offset needs 64.
  int index_bits = 32;

  llvm::SmallVector<ReductionInfo, 2> reductions;
  /// How many *sweeps* a thread makes along its row: one, and another for each reduction whose
  /// result it needs before it can go on.
  int sweeps = 1;
  /// The bytes for each point that must be kept from one sweep to the next, if values that are
  /// cheap to compute again are not kept.
  int waiting_bytes = 0;
  /// The bytes for each point that are kept between sweeps if nothing is computed again.
  int unpacked_bytes = 0;

  /// Set if the segment has contractions.
  std::optional<TileInfo> tiles;
  /// Set if it has matmuls that a main loop can compute. The other fields describe their epilogue.
  std::optional<MatmulInfo> matmul;
  /// Set if its reductions are matmuls that tensor cores can compute.
  std::optional<ThinInfo> thin;
  /// Set if it is one product with nothing fused. Without `matmul`, no other field is filled in.
  std::optional<ProductInfo> product;

  /// The fewest bytes that the kernel must read and write.
  int64_t bytes = 0;
  /// A rough count of the instructions of all its threads. For attention, its multiplications.
  double instructions = 0;
  std::vector<Work> work;

  bool hasProduct() const { return tiles || matmul || product; }
  bool hasReduction() const;
  bool hasScan() const;
  bool hasSort() const { return llvm::any_of(reductions, std::mem_fn(&ReductionInfo::is_sort)); }
  bool isRagged() const { return llvm::any_of(reductions, std::mem_fn(&ReductionInfo::is_ragged)); }
  bool hasSequentialScan() const;
  bool dependsOnOrder() const;
  /// The axes along which a scatter may write one element several times, the innermost first.
  AxisList collidingAxes() const;
  /// Whether the kernel uses the result of a reduction along its row, as a normalization does.
  bool reusesReduction() const;
  bool isReduced(int axis) const { return (reduced & bit(axis)) != 0; }
  int64_t points(llvm::ArrayRef<int> axes) const;
  /// The cost of the operations that vary with some axis of `varying`, and with none of `fixed`.
  int costOfWork(Dependencies varying, Dependencies fixed = 0) const;
  /// The axes in `set`, innermost first.
  AxisList axesIn(Dependencies set) const;
  /// The reduced axes, innermost first: in a scan's order, or else in `order`.
  AxisList rowAxes() const;
  /// Counts the accesses that are `wanted`, or all. The fields of a record share their
  /// instructions and their cache lines, so together they count as one.
  double countRecords(llvm::function_ref<bool(const AccessInfo&)> wanted = nullptr) const;
  /// Whether the access moves enough bytes for the schedule to care.
  bool isLarge(const AccessInfo& access) const;
  /// The most elements that one instruction can move, with `run` (innermost first) flattened.
  int vectorWidth(const AccessInfo& access, llvm::ArrayRef<int> run) const;
};

RuntimeInfo analyze(const IterationSpace& space);

/// A bound on the magnitude of every intermediate value in computing the expression.
Quantity reachOf(const IndexExpr& expr);
/// How many bits, 32 or 64, the expression needs in the typical call.
int indexBitsFor(const IndexExpr& expr);

}  // namespace fusewright
