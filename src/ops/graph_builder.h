// The state behind a FusionBuilder, and the primitives that the public API does not offer.
//
// Each primitive node can be built alone, from operands that already fit it:
//
//   Constant      constant(v) if it is a host scalar, or else full({}, Value(v), dtype)
//   Size          size(extent)
//   Iota          iota(shape[0])
//   RandomBits    randomBits(shape, dtype, stream)
//   Elementwise   apply(op, operands); for Cast, hostCast if it is a host scalar, or else cast
//   Broadcast     broadcast(x, shape)
//   Permute       permute(x, axes)
//   Reshape       reshape(x, shape)
//   Slice         narrow(x, axis, extent, shape[axis], step)
//   Flip          flip(x, axes)
//   Window        unfold(x, axis, shape.back(), step)
//   Pad           pad(x, axis, extent, shape[axis] - extent - x.shape[axis], operand 1)
//   Cat           cat(operands, axis)
//   Gather        gather(x, axis, index)
//   Scatter       scatter(x, axis, index, operand 2), or scatterReduce if it accumulates
//   Overwrite     overwrite(x, operand 1, operand 2)
//   Check         withCheck(x, operand 1, message, fault)
//   Reduce        reduce(x, combiner, part, axes)
//   Scan          scanWith(x, combiner, axis)
//   Sort          one result of topk(x, shape[axis], axis, descending, !splits_zeros)
//   Search        searchsorted(x, operand 1, after_ties)
//   Matmul        matmul(x, operand 1, operand 2)
//   Convolution   convolution(x, operand 1, operand 2, slides, part)
//
// An elementwise op other than `clone` and `cast` gives a host scalar if all its operands are. The
// cast of a Constant is another Constant, and a view that would change nothing is no node.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "fusewright/builder.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringSet.h"

namespace fusewright {

class GraphBuilder : public std::enable_shared_from_this<GraphBuilder> {
 public:
  explicit GraphBuilder(const std::string& name) { graph_.name = name; }
  /// Starts a rewrite of the graph that has this header. The rewrite adds all the nodes anew, and
  /// gives `finish` their new ids.
  explicit GraphBuilder(const GraphHeader& header) : graph_{header} {}

  static GraphBuilder& of(const FusionBuilder& builder);
  /// The builder that the values belong to. Throws if they have two, or are all literals.
  static GraphBuilder& of(llvm::ArrayRef<Value> values);

  /// The value's node, or null for a literal. The pointer is valid until the next node is added.
  static const Node* nodeOf(const Value& value);
  /// The value of a Constant node, or of a literal that names no size.
  static std::optional<Scalar> constantOf(const Value& value);

  const Graph& graph() const { return graph_; }
  void setFileName(const std::string& file_name) { graph_.files.front() = file_name; }
  /// The index of a source file for a SourceLocation. A file that is new is added.
  int fileIndex(const std::string& file_name);
  /// Sets the source location of the nodes and requirements that are added from now on.
  void setLocation(SourceLocation location) { location_ = location; }

  /// The id of the value's node. For a literal, it adds one.
  NodeId idOf(const Value& value);
  Value valueOf(NodeId id);
  /// `value` itself, or a new node if it is a literal.
  Value adopt(const Value& value) { return valueOf(idOf(value)); }

  /// Appends a node whose operands fit it, and checks its shape against the limits.
  Value add(Node node);
  /// Appends a copy of `node` that has these operands.
  Value add(Node node, llvm::ArrayRef<Value> operands);
  Value addConstant(const Scalar& value, DType dtype, bool host_scalar);
  /// 0, 1, ... up to `extent` - 1, as i64. The extent is known not to be negative.
  Value addIota(const Extent& extent);
  Value addInput(Node node, const std::optional<Scalar>& default_value);
  Value addWeight(Node node, std::shared_ptr<const Weight> weight);
  Value addRandomBits(const Shape& shape, DType dtype, std::optional<int> stream = std::nullopt);
  int nextOpaqueCall() { return opaque_calls_++; }
  void addOutput(Output output);
  void setName(NodeId id, const std::string& name) { graph_.nodes[id].name = name; }

  /// Throws if the relation cannot hold, and records it unless it always does. `reason` says what
  /// is wrong if it does not hold.
  void require(const Extent& left, Requirement::Relation relation, const Extent& right,
               const std::string& reason);
  void requireNonNegative(const Shape& shape);

  /// Verifies the graph and hands it over. The builder cannot be used afterwards.
  Graph finish();
  /// Finishes a rewrite. `new_ids` maps each node of the old graph to its id in the new one.
  Graph finish(llvm::ArrayRef<NodeId> new_ids);

 private:
  void checkOpen() const;
  void checkOwns(const Value::Handle& handle) const;

  Graph graph_;
  SourceLocation location_;
  llvm::StringSet<> input_names_;
  llvm::StringSet<> output_names_;
  llvm::StringSet<> requirement_keys_;
  llvm::DenseSet<int> written_inputs_;
  int opaque_calls_ = 0;
  bool finished_ = false;
};

/// Builds a row of elementwise.def, with promotion and broadcasting.
Value apply(Op op, llvm::ArrayRef<Value> operands);

/// Converts a host scalar to another kind of host scalar: bool, i64, f64 or c128.
Value hostCast(const Value& x, DType dtype);

/// One Reduce node, with no promotion. Here no axes means none, which is built as a reduction over
/// a new axis of one element.
Value reduce(const Value& x, Combiner combiner, int part, const Axes& axes);

/// One Scan node, with no promotion.
Value scanWith(const Value& x, Combiner combiner, int axis);

/// Makes the inputs, weights and outputs refer to the nodes' new ids. A weight whose new id is -1
/// is removed.
void renumber(GraphHeader& header, llvm::ArrayRef<NodeId> new_ids);

/// Whether the value is computed on the host at each call. A literal counts as such.
bool isHostScalar(const Value& value);

}  // namespace fusewright
