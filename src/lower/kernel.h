// The Kernel IR: what one thread of a block does, as a list of statements.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "indexing/iteration_space.h"
#include "schedule/schedule.h"

namespace fusewright {

/// Loop i has the dependency bit i. A GPU unrolls all but a kernel's one serial loop. A CPU makes
/// vectors of the lanes, and keeps the others as loops.
struct Loop {
  const Atom* variable = nullptr;
  Quantity count;
};

/// A *cover* is the aligned packets of memory that together hold a misaligned vector, or the
/// vectors of all fields of a record. A kernel loads them whole, and shifts the vectors out of them
/// in registers.
struct Cover {
  /// The elements from the lowest that is wanted to the highest.
  int length = 1;
  /// The elements of a packet.
  int width = 1;
  /// In elements: what the address of the lowest, and that of its buffer, is a multiple of.
  int alignment = 1;
  int buffer_alignment = 1;

  int packets() const { return (width - alignment + length - 1) / width + 1; }
};

/// A value in a thread's registers. It has an element for each step of the unrolled ones among
/// `loops`.
struct Variable {
  std::string name;
  DType dtype = DType::F32;
  Dependencies loops = 0;
  /// A checked index, which has the kernel's index type.
  bool is_index = false;
  /// It points to an element of `dtype`, or is null.
  bool is_address = false;
  /// Its lanes lie side by side in words, as they do in memory.
  bool is_packed = false;
  /// Set for a reduction's state, whose first part has `dtype`.
  std::optional<Combiner> combiner;
  DType position_type = DType::I32;
  ReductionThreads row;
  /// Set if it holds the packets of a cover.
  std::optional<Cover> cover;
};

struct Statement {
  enum class Kind : uint8_t {
    /// `operation`, which is not collective. On a GPU, a Random has two operands in place
    /// of an index: which Philox block, and which word of it.
    Compute,
    /// Adds operand 1 to the state that is operand 0, lane by lane, where the mask holds. The
    /// result is each new value.
    Advance,
    /// The packets from the address of the Load `operation` on that lie wholly inside its buffer.
    LoadCover,
    /// The elements at `places` in the cover that is operand 0. Those that the load masked may be
    /// anything.
    Uncover,
    /// The address of the Load `operation`, or null where its mask does not hold.
    Locate,
    /// The element that lies `index` times operand 1 after the address that is operand 0. It is 0
    /// if that address is null, or where the mask does not hold.
    LoadLocated,
    // The next act on the state `result`, with the operands and where the mask of `operation`
    // holds.
    Start,        ///< It becomes the identity.
    Survey,       ///< A first look at an element, for the combiners that need a mean or a max.
    Center,       ///< Ends the survey.
    Accumulate,   ///< Adds an element.
    Merge,        ///< Adds a state, or the parts of one.
    ReduceLanes,  ///< Merges the row's states within each warp.
    Publish,      ///< Writes each warp's state to shared memory.
    Collect,      ///< Merges the row's published states.
    Send,         ///< Writes the block's state to the shared memory of all in its cluster.
    Await,        ///< Waits for what they all send.
    Receive,      ///< Merges it.
    /// The state becomes operand 0, merged with those of the row's earlier threads. Operand 0 takes
    /// in those of all its threads. The row lies in one warp.
    ScanInWarp,
    /// The same for a longer row, in two halves with a barrier between them.
    PublishScan,
    CollectScan,
    /// Fills in the packets of the cover `result` that hang over an end of the buffer.
    MendCover,
    /// Keeps the vector `result` as it is, but hides that from the compiler, which would otherwise
    /// keep alive all that it has computed from it.
    Repack,
    /// Sorts the integers `result` in place, together with those of the row's other threads.
    /// `operation` is the Sort, with the row's length as its index.
    Sort,
    Prefetch,  ///< Asks L2 for the address of `operation`.
    /// The Store `operation`, with an operand for each field of a record. The record of each lane
    /// follows that of the lane before.
    StoreRecords,
    Barrier,
    AwaitCluster,  ///< Until every block of the cluster can take what is sent.
    AwaitTile,     ///< In a matmul's epilogue: until the main loop has stored the product's tile.
    /// Of the serial loop. If the index of `operation` is indirect, it is the number of steps.
    BeginLoop,
    BeginLoopBackwards,
    EndLoop,
  };
  Kind kind = Kind::Compute;
  /// Its operands are variables, its buffer is the kernel's, and its indices are over the loops.
  Operation operation;
  int result = -1;
  /// It runs once for each step of these.
  Dependencies loops = 0;

  /// Above 1, it takes all steps of its last loop, the lanes, at once. Each instruction of an
  /// access moves this many of them.
  int width = 1;
  /// It holds where the mask does for all lanes, so that no lane needs a test. If no such condition
  /// is known, it is the mask itself.
  Predicate whole;
  /// It runs only where this holds, and its result is zero elsewhere.
  Predicate branch;
  /// For a load: it is issued with the thread's other loads, so that all are in flight at once.
  bool is_early = false;
  /// For a staged access on a CPU: the loop along which it should be contiguous. For a Sort: the
  /// loop over the vectors of a row.
  Dependencies across = 0;
  /// For Uncover: how far each lane's element is from the cover's lowest.
  llvm::SmallVector<int, 0> places;
  /// For StoreRecords on a GPU: the elements that each instruction moves.
  int packet = 1;
};

inline bool does(const Statement& statement, Operation::Kind what) {
  return statement.kind == Statement::Kind::Compute && statement.operation.kind == what;
}

/// Whether the statement gives its result a first value.
inline bool defines(const Statement& statement) {
  return statement.result >= 0 && statement.kind <= Statement::Kind::Start;
}

/// How TMA finds boxes of `rows` rows in a buffer. Its axes are the columns, the rows and three
/// more. The offset and the strides are in bytes.
struct TensorMap {
  int buffer = 0;
  Quantity offset;
  int rows = 0;
  std::array<Quantity, 5> extents;
  std::array<Quantity, 4> strides;
};

struct Parameter {
  enum class Kind : uint8_t {
    TensorMap,  ///< The kernel's tensor map `number`.
    Pointer,    ///< To the kernel's buffer `number`.
    HostValue,  ///< Of node `number`.
    Size,       ///< `number` itself: an extent, a stride or something made of them.
    Divisor,    ///< `number`, ready for multiply-shift division.
    Random,     ///< The Philox state.
    ErrorFlag,  ///< Gets a gather's node, plus 1, if its index is out of range.
  };
  Kind kind = Kind::Pointer;
  Quantity number;
  DType dtype = DType::F32;
  std::string name;
  bool written = false;
};

struct MatmulProgram;
struct TileProgram;

struct Kernel {
  std::string name;
  /// What the schedule is, for people.
  std::string comment;
  std::shared_ptr<AtomPool> pool;
  int index_bits = 32;
  /// It serves only the calls in which all of these fit 32 bits.
  std::vector<Quantity> reaches;
  int threads = 0;
  Quantity blocks;
  /// How many neighbouring blocks run at once, and can write each other's shared memory.
  int cluster = 1;
  /// The launch asks for this much, beyond the static shared memory that the kernel declares.
  int dynamic_shared_bytes = 0;
  /// The compiler must leave registers for this many blocks on an SM; 0 leaves it free.
  int resident = 0;
  bool backwards = false;
  const Atom* thread = nullptr;
  const Atom* block = nullptr;

  std::vector<Parameter> parameters;
  std::vector<Buffer> buffers;
  std::vector<TensorMap> tensor_maps;
  std::vector<Loop> loops;
  /// The serial loop's bit, or 0. In a tile kernel, the bits of all loops that the main loop runs.
  Dependencies serial = 0;
  /// The bits of the loops over the lanes of a vector.
  Dependencies lanes = 0;
  std::vector<Variable> variables;
  std::vector<Statement> statements;
  /// Set for attention. The back end then has a main loop, which runs the statements in pieces.
  std::shared_ptr<const TileProgram> tile_program;
  /// Set for a matmul. Its main loop runs all the statements for each tile. `thread` and `block`
  /// then count the epilogue's threads and the tiles, and not those of the launch.
  std::shared_ptr<const MatmulProgram> matmul_program;

  bool isForCpu() const { return threads == 1; }
  /// Whether it has a reduction or a scan.
  bool hasRows() const {
    return llvm::any_of(variables,
                        [](const Variable& variable) { return variable.combiner.has_value(); });
  }
};

/// Independent kernels with equal blocks, which share a launch. Each takes the next blocks of the
/// grid. The parameters are those of each in turn and then, for several, where each one's blocks
/// end.
using KernelGroup = llvm::SmallVector<const Kernel*, 1>;

/// The variables that these statements read.
std::vector<int> inputsOf(llvm::ArrayRef<Statement> statements);

/// Inserts a wait as late as possible: before the first statement that needs it, or before the loop
/// that has that statement. It inserts nothing if no statement needs it.
void insertOnceBefore(std::vector<Statement>& code, Statement::Kind wait,
                      llvm::function_ref<bool(const Statement&)> needs_it);

/// Visits the index and the conditions of a statement.
void forEachIndex(const Statement& statement, llvm::function_ref<void(const IndexExpr&)> visit);

/// Fills in the parameters and the index width that the statements need.
void declareParameters(Kernel& kernel, const BoundGraph& bound);

}  // namespace fusewright
