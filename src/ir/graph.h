// The Fusion IR: an SSA graph in which every node is one value.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fusewright/dtype.h"
#include "fusewright/extent.h"
#include "fusewright/fault.h"
#include "fusewright/layout.h"
#include "ir/op_table.h"
#include "llvm/ADT/SmallVector.h"

namespace fusewright {

/// An index into Graph::nodes.
using NodeId = int32_t;

/// The builder makes a longer cat from several, so that any one op fits a kernel's parameters.
constexpr int max_cat_operands = 16;

/// In the comments, `i` is the result's index, `x` the first operand and `axis` is `axes[0]`.
enum class NodeKind : uint8_t {
  Input,
  Constant,  ///< Rank 0: `value`, which the dtype holds exactly.
  Size,      ///< Rank 0, i64: the value of `extent`.
  Iota,      ///< Rank 1, i64: i[0].
  /// i16, i32 or i64. With k elements to 128 bits, row-major position p is little-endian piece
  /// p % k of Philox4x32-10 with key `seed` and 64-bit counter words (p / k, offset + `stream`).
  RandomBits,
  Elementwise,  ///< `op`. Each operand has the result's shape, or rank 0.
  Broadcast,    ///< As in NumPy: x's axes match the last ones, and those of extent 1 repeat.
  Permute,      ///< Axis d of the result is axis `axes[d]` of x.
  Reshape,      ///< The same elements in row-major order.
  Slice,        ///< x at `extent` + i[axis] * `step`, where `step` > 0.
  Flip,         ///< x with `axes` reversed.
  Window,       ///< One more axis, the last: x at i[axis] * `step` + i[last].
  Pad,          ///< x at i[axis] - `extent` if that is inside x, or else operand 1, of rank 0.
  Cat,          ///< The operands, one after another along `axis`.
  /// Operand 1 is an i32 or i64 index of the result's shape and x's rank: x at index[i] along
  /// `axis`, and at i along the others. An index outside [0, extent) gives 0 and is reported.
  Gather,
  /// x, with each element i of operand 2 written where a Gather by operand 1 would read it. An
  /// index out of range writes nothing and is reported. If there is an operand 3, it is a view of
  /// x as in Overwrite, and `axis` and the index refer to that view. If it `accumulates`, each
  /// element is combined with what is there by `combiner`: Sum, Prod, Max or Min.
  Scatter,
  Reduce,  ///< Part `part` of `combiner` over the ascending `axes`, which the result lacks.
  Scan,    ///< `combiner`, which has one part, over the elements of x up to and including i[axis].
  /// `combiner` over runs of rows of x [B, E, D], which gives [B, S, D]. Run s is the rows from
  /// bounds[b, k] up to bounds[b, k + 1], where `bounds` is operand 1 and k is s * `step`. A run of
  /// more than `extent` rows counts as empty. If there is an operand 2, row e stands for row
  /// operand2[b, e]. Only rewrites make it.
  SegmentReduce,
  /// The first elements of x, after a stable sort along `axis` by `ordering`. NaN is the greatest.
  /// Part 0 is the elements, and part 1 their positions in x. A kernel computes only part 0 of an
  /// ascending sort of i32 or i64, and a rewrite spells every other sort in those.
  Sort,
  /// For each element of operand 1, the i64 place that a binary search finds for it along the last
  /// axis of x. The two have the same dtype, and differ only in the extent of that axis.
  Search,
  /// The host's call number `call`, which is never dead. Its operands are clones, writes or, in a
  /// plan, matmuls, which gives each memory of its own. Its own value is empty.
  Opaque,
  OpaqueResult,  ///< Result `part` of the Opaque node x.
  // The *products* are of f16, bf16, f32 or f64. They add in at least f32 and round once. An
  // operand 2 is a bias, with an element for each column or filter.
  Matmul,  ///< [batch..., M, K] times [batch..., K, N]. `value` holds its MatmulOptions.
  /// [N, C, lengths...] with the filters [F, C / `groups`, sizes...], which move by `slides`.
  Convolution,
  // The *contractions* are the products that a generated kernel computes. They are of f32, and only
  // rewrites make them. One kernel computes a *chain* of them, with all ops between. A chain starts
  // with one or two Contracts, and ends in a SoftmaxContract or in one or two StreamContracts.
  /// As Matmul, with no bias. `multiplied_in` holds the operands of its whole chain exactly.
  Contract,
  /// A softmax over the last axis of x, and a product with it. Parts 0 and 1 are those of
  /// MaxSumExp, and part 2 is softmax(x) times operand 1. An operand 2 is a mask: where it holds, x
  /// is -inf, unless there is an operand 3, of rank 0, that is false.
  SoftmaxContract,
  /// As Matmul, of an x that is made from the chain's Contracts. Operands 2 and 3 are as above, but
  /// where the mask holds, x is 0.
  StreamContract,
  /// x, with operand 2 in place of the elements that operand 1 shows. Operand 1 is made from x by
  /// views that show no element twice. It only names positions, and its values are not read.
  Overwrite,
  /// x where operand 1, a bool of the same shape, holds. Elsewhere it is 0, and the call fails with
  /// `fault` and `message`.
  Check,
  // The *grouped* matmuls are products whose operand 2 is not a bias, but the integer ends of G
  // groups. Group g runs from end g - 1, or from 0, up to end g. An end that falls or lies outside
  // its axis is reported, and its group is empty. Only a rewrite adds an operand 3, of i32.
  /// [M, K] times [G, K, N], where each group of rows has its own matrix. The rows after the last
  /// end are 0. If there is an operand 3, row m of the left operand is row operand3[m] of x.
  RowGroupedMatmul,
  /// [M, K] times [K, N], summed over each group along K, which gives [G, M, N]. An operand 3 is
  /// the order in which to compute the groups.
  DepthGroupedMatmul,
  /// The f32 product of 8-bit floats [M, K] and [K, N], with K and N cut into blocks of 128. The
  /// sum over each block of K is multiplied by its scales: operand 2, [M, blocks of K], and operand
  /// 3, [blocks of K, blocks of N].
  BlockScaledMatmul,
};

/// The `part` of a SoftmaxContract that is its product.
constexpr int contraction_result = 2;

/// How a convolution's filters move along one axis.
struct Slide {
  int stride = 1;
  /// It is added at both ends.
  int padding = 0;
  int dilation = 1;

  bool operator==(const Slide&) const = default;
};

/// How a Matmul node may be run.
struct MatmulOptions {
  /// A GPU may round f32 operands to TF32, which has 10 bits of mantissa, to use its tensor cores.
  bool tf32 = false;
  /// The compiler may copy the operands into larger matrices that a library multiplies faster.
  bool pad = true;

  bool operator==(const MatmulOptions&) const = default;
};

/// How a Sort or a Search orders elements.
struct Ordering {
  bool descending = false;
  /// A Sort puts -0 below +0. Otherwise they are a tie, as in a comparison.
  bool splits_zeros = false;
  /// A Search gives the place after the elements that equal the value, and not that before them.
  bool after_ties = false;

  bool operator==(const Ordering&) const = default;
};

/// Counts from 1. Line 0 means that the node came from no text.
struct SourceLocation {
  int line = 0;
  /// 0 if only the line is known, as for a Python source.
  int column = 0;
  /// An index into GraphHeader::files.
  int file = 0;
};

/// Attributes that a kind does not use keep their defaults.
struct Node {
  NodeKind kind = NodeKind::Input;
  DType dtype = DType::F32;
  std::vector<Extent> shape;
  /// All come before this node in the graph.
  llvm::SmallVector<NodeId, 3> operands;

  Op op = Op::Clone;
  Combiner combiner = Combiner::Sum;
  /// Which of its op's results the node is.
  int part = 0;
  llvm::SmallVector<int, 4> axes;
  Extent extent;
  int64_t step = 1;
  int stream = 0;
  Scalar value;
  std::vector<Slide> slides;
  int groups = 1;
  MatmulOptions matmul;
  /// For a Contract. A Reduce that is a written-out matmul has it too, for the factors of its
  /// terms.
  DType multiplied_in = DType::F32;
  Ordering ordering;
  bool accumulates = false;
  /// For a Gather that a rewrite has made: its indices are in range, so it never fails a call.
  bool in_range = false;
  /// Set by a rewrite, for a value that goes to memory before any other node reads it.
  bool ends_kernel = false;
  int call = 0;
  Fault fault = Fault::Value;
  std::string message;

  /// A number as Python has them (rank 0; bool, i64, f64 or c128), which gives way to tensors in
  /// type promotion.
  bool host_scalar = false;
  /// What the user called it; may be empty, and is any text.
  std::string name;
  SourceLocation location;

  int rank() const { return static_cast<int>(shape.size()); }
  /// Broadcast, Permute, Reshape, Slice, Flip or Window.
  bool isView() const;
  /// Whether the smallest change in an operand can change the result by a whole step.
  bool jumps() const;
  bool isGroupedMatmul() const {
    return kind == NodeKind::RowGroupedMatmul || kind == NodeKind::DepthGroupedMatmul;
  }
  /// Of any kind.
  bool isMatmul() const {
    return kind == NodeKind::Matmul || kind == NodeKind::BlockScaledMatmul || isGroupedMatmul();
  }
  bool isProduct() const { return isMatmul() || kind == NodeKind::Convolution; }
  bool isContraction() const {
    return kind == NodeKind::Contract || kind == NodeKind::SoftmaxContract ||
           kind == NodeKind::StreamContract;
  }
  /// Whether it is a contraction's product, and not one of the statistics of a softmax.
  bool isContractionResult() const {
    return isContraction() && (kind != NodeKind::SoftmaxContract || part == contraction_result);
  }
  /// Whether it is in memory without any generated kernel having computed it.
  bool isGiven() const {
    return kind == NodeKind::Input || kind == NodeKind::OpaqueResult || isProduct();
  }
  bool is(Op wanted) const { return kind == NodeKind::Elementwise && op == wanted; }
  /// A request for a copy. No rewrite folds it, and only those of host scalars are merged.
  bool isClone() const { return is(Op::Clone); }
  /// A *write* is its first operand with some elements replaced.
  bool isWrite() const { return kind == NodeKind::Scatter || kind == NodeKind::Overwrite; }
  /// Whether it shares its memory with no other value, so that an opaque call can take it as it is.
  bool hasOwnMemory() const { return isClone() || isWrite(); }
};

struct Input {
  NodeId node = 0;
  /// Only a host scalar may have one.
  std::optional<Scalar> default_value;
};

class Weight;

/// An Input node whose elements belong to the fusion, so that no call passes them.
struct WeightInput {
  NodeId node = 0;
  std::shared_ptr<const Weight> weight;
};

struct Output {
  enum class Kind : uint8_t {
    Fresh,    ///< New memory in `layout`.
    InPlace,  ///< Written into `input`, after every read of that input's old value.
    View,     ///< Shares the memory of `input`, which the node is, or is a chain of views of.
  };
  NodeId node = 0;
  /// Unique among the outputs.
  std::string name;
  Kind kind = Kind::Fresh;
  Layout layout = Layout::RowMajor;
  /// An index into Graph::inputs.
  int input = -1;
};

/// What an op needs of the named sizes, and the builder could not decide. Each call checks it.
struct Requirement {
  enum class Relation : uint8_t { Equal, AtMost, OneOrEqual };
  Extent left;
  Relation relation = Relation::Equal;
  Extent right;
  std::string reason;
  SourceLocation location;
};

/// All of a graph but its nodes, so that a rewrite can copy just this.
struct GraphHeader {
  std::string name;
  /// The source files, for messages. The first is the .fuse file's name, which is empty if there is
  /// none. A traced program adds each file that one of its ops was written in.
  std::vector<std::string> files = {""};
  std::vector<Input> inputs;
  std::vector<WeightInput> weights;
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  /// One more than the largest `stream` that the builder gave out.
  int random_streams = 0;
  /// What the CLI uses for a named size that nothing else gives. `bindArguments` ignores them.
  Sizes default_sizes;
  /// Sizes that a call may still give, though no node uses them, or does any longer.
  std::vector<std::string> unused_sizes;
};

struct Graph : GraphHeader {
  std::vector<Node> nodes;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
};

/// The first node that is no view, going from `id` through the operands of views.
NodeId viewedNode(const Graph& graph, NodeId id);

/// The extent of a convolution's result along an axis of `length`, for filters of `size`.
Extent slidExtent(const Extent& length, const Extent& size, Slide slide);

/// The node's op, such as "add", "reshape" or "sum".
std::string opName(const Node& node);

/// For messages: "'y'" if the node has a name, or else its op and line, such as "sum (line 4)".
std::string describe(const Graph& graph, NodeId id);

/// The reason, then the relation: "the slice ends outside 'x': 8 must be at most n".
std::string describe(const Requirement& requirement);

/// "norm.fuse:4:11: " or "model.py:4: ", or nothing for line 0.
std::string locationPrefix(const Graph& graph, SourceLocation location);

/// Throws InternalError unless the graph keeps every rule that this file and op_table.h state.
void verify(const Graph& graph);

}  // namespace fusewright
