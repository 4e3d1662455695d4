// A segment as straight-line code at one point of one iteration space.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "indexing/bound_graph.h"
#include "indexing/fused_matmul.h"
#include "indexing/predicate.h"
#include "ir/segment.h"
#include "support/dtype.h"

namespace fusewright {

constexpr int max_short_extent = 24;

struct Axis {
  Quantity extent;
  const Atom* variable = nullptr;
};

/// Memory that a kernel reads or writes.
struct Buffer {
  BufferId id = 0;
  std::string name;
  DType dtype = DType::F32;
  /// The number of distinct elements, which does not count the repeats of a broadcast.
  int64_t elements = 0;
  int alignment = max_access_bytes;
  /// Several elements share a byte.
  bool packed = false;
  /// It lies in a block's shared memory, and has no id.
  bool shared = false;
  /// It lies in dynamic shared memory.
  bool dynamic = false;
  /// The offsets from `first` up to `end` may be read, also those between its elements.
  Quantity first;
  Quantity end;

  int64_t bytes(int64_t count) const {
    return packed ? packedBytes(dtype, count) : count * bytesOf(dtype);
  }
  int64_t bytes() const { return bytes(elements); }
  /// For a buffer without gaps: what a call must allocate.
  Quantity denseBytes() const {
    return packed ? ceilDiv(end * bitsOf(dtype), 8) : end * bytesOf(dtype);
  }
};

/// One step of the code. Views are gone: each is folded into the indices of the loads beneath it. A
/// value that is needed at two positions is two operations.
struct Operation {
  enum class Kind : uint8_t {
    Constant,     ///< `value`.
    HostValue,    ///< `node`, passed by value.
    Index,        ///< The value of `index`.
    Random,       ///< The bits of `stream` at the logical position `index`.
    Elementwise,  ///< `op`.
    Select,       ///< Operand 0 where `mask` holds, or else operand 1.
    /// Operand 0 if it is in [0, `index`), or else -1, which is reported where `mask` holds.
    CheckIndex,
    Load,   ///< From `buffer` at the offset `index` where `mask` holds, or else 0.
    Store,  ///< Operand 0, to `buffer` at the offset `index` where `mask` holds.
    /// The state of `combiner` over the axes `along`. Operand 1, if any, is a position. A *ragged*
    /// one takes only the first `index` elements of each row, and has a `mask` that says so.
    Reduce,
    Merge,  ///< The same, but the operands are the parts of partial states.
    /// The product of operands 0 and 1, summed along the one axis `along`. If `combiner` is
    /// MaxSumExp, operand 0 first goes through a softmax along that axis. Operands 2 and 3 are as
    /// in NodeKind::SoftmaxContract and StreamContract. It is a state, like a Reduce, and only a
    /// main loop computes it.
    Contract,
    /// Part `part` of the state that is operand 0.
    Part,
    /// `combiner` over operand 0, over the axes `along` up to the place `index`. The last of
    /// them is the innermost. It starts from operand 1, if there is one.
    Scan,
    /// The integer at the place `index`, after operand 0 is sorted in ascending order along the
    /// axes `along`. The last of them is the innermost.
    Sort,
  };
  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  llvm::SmallVector<int, 3> operands;
  IndexExpr index;
  Predicate mask;
  /// Set if it computes an operand of a cat. Its value is needed only where this holds.
  Predicate branch;
  int buffer = -1;
  Op op = Op::Clone;
  /// For a cast to an 8-bit float: it first clamps to the finite numbers of that type.
  bool saturates = false;
  /// For CheckIndex: the operand is in range wherever `mask` holds, so nothing needs testing.
  bool is_proven = false;
  /// For the first Contracts of a chain: the type that holds all of the chain's operands exactly.
  /// For a Reduce that is a matmul: the same for the two factors of its terms.
  DType multiplied_in = DType::F32;
  Combiner combiner = Combiner::Sum;
  /// For a Store: it combines the value with what is in memory, by `combiner`.
  bool accumulates = false;
  /// For a Sort: only so many places at the start of a row are used. The others may hold anything.
  int64_t kept = 0;
  Dependencies along = 0;
  int part = 0;
  int stream = 0;
  Scalar value;
  /// The node of the graph that it came from.
  NodeId node = 0;
  /// The axes that it varies with. For a Contract and its parts these are set by whoever makes
  /// them.
  Dependencies axes = 0;
  /// For CheckIndex: how indices refer to its result.
  const Atom* variable = nullptr;

  bool is(Op wanted) const { return kind == Kind::Elementwise && op == wanted; }
  bool isAccess() const { return kind == Kind::Load || kind == Kind::Store; }
  bool isState() const { return kind == Kind::Reduce || kind == Kind::Merge; }
  bool isCollective() const { return isState() || kind == Kind::Scan || kind == Kind::Sort; }
  bool isRagged() const { return kind == Kind::Reduce && index.isIndirect(); }
  /// Updating a running mean or max for each element would take a division or a second exponential.
  /// These reductions instead make two passes over the elements that a thread holds. The first, the
  /// *survey*, finds their mean or max.
  bool surveys() const {
    return kind == Kind::Reduce &&
           (combiner == Combiner::Welford || combiner == Combiner::MaxSumExp);
  }
  bool isIndirect() const { return index.isIndirect() || mask.isIndirect(); }
};

/// A Contract's parts are numbered as those of a SoftmaxContract node, and `contraction_result` is
/// the product for either combiner. This further part is that product times the softmax's sum.
constexpr int contraction_total = 3;

/// The operands, and the checked indices that the operation's own index and mask use.
llvm::SmallVector<int, 4> inputsOf(const Operation& operation);

/// Whether two operations of one space give the same value, and report the same faults.
bool haveOneValue(const Operation& a, const Operation& b);

/// Visits the index, the mask's expressions and every dividend in them, unless they are constant.
void forEachSum(const Operation& operation, llvm::function_ref<void(const IndexExpr&)> visit);

Dependencies axisSetOf(llvm::ArrayRef<int> axes);

struct IterationSpace {
  std::shared_ptr<AtomPool> pool;
  /// Axis i has the dependency bit i.
  llvm::SmallVector<Axis, 4> axes;
  std::vector<Buffer> buffers;
  /// Operands come before their users.
  std::vector<Operation> operations;
  /// Set in the first stage of a split reduction, where each block stores a partial result. For
  /// each group of the schedule, it is the block's number along that group. A tile kernel has one:
  /// the task's number among those that share the stream axis.
  llvm::SmallVector<const Atom*, 3> splits;
  /// Set if the space is the epilogue of matmuls that the kernel computes.
  std::optional<FusedMatmul> matmul;

  Dependencies allAxes() const { return bit(static_cast<int>(axes.size())) - 1; }
  /// The number of points along these axes.
  int64_t points(Dependencies along) const;
  /// The flat index over these axes, which are listed innermost first, and how many values it has.
  IndexExpr flatIndex(llvm::ArrayRef<int> numbers) const;
  Quantity length(llvm::ArrayRef<int> numbers) const;
  bool isLoaded(int buffer) const;
  bool hasContraction() const;
  /// Whether any extent is a kernel's parameter.
  bool isDynamic() const;
  /// Appends the operation, and works out the axes that it varies with.
  int add(Operation operation);
  /// Adds an operation of another space. `substitution` learns the new name of a checked index.
  int adopt(Operation operation, Substitution& substitution);
  /// For each operation, how many reductions must finish, one after another, before it is known.
  std::vector<int> rounds() const;
  /// The dtypes of the parts of a Reduce's or a Merge's state.
  llvm::SmallVector<DType, 3> partTypes(const Operation& state) const;
};

/// Finds one iteration space for the whole segment. It never refuses a segment that has one result,
/// no reduction or scan other than that result, and at most max_operations operations. With
/// `keeps_order`, the axes of each reduction run through its operand in row-major order.
OrRefusal<IterationSpace> mapSegment(const BoundGraph& bound, const Segment& segment,
                                     bool keeps_order = false);

/// The same with its short reductions spelled out in one thread, and its short axes unrolled: see
/// short_axes.h. The segment must have no product.
/// For `keeps_vector_axes`, see unrollShortAxes.
std::optional<IterationSpace> mapUnrolled(const BoundGraph& bound, const Segment& segment,
                                          bool keeps_vector_axes);

/// Whether an axis or a reduction of this length is short enough to be unrolled.
inline bool isShortExtent(Quantity extent) {
  return !extent.varies() && extent.value <= max_short_extent;
}

/// Bounds the time that mapping a segment and compiling its kernel can take.
constexpr int max_operations = 512;

/// Joins axes that every index treats as one.
IterationSpace mergeAxes(IterationSpace space, bool keeps_order = false);

}  // namespace fusewright
