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
//   Scatter       scatter(x, axis, index, operand 2)
//   Overwrite     overwrite(x, operand 1, operand 2)
//   Check         withCheck(x, operand 1, message, fault)
//   Reduce        reduce(x, combiner, part, axes)
//   Scan          cumsum(x, axis) or cumprod(x, axis)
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
  /// For a rewrite, which adds the nodes anew and gives `finish` their new ids.
  explicit GraphBuilder(const GraphHeader& header) : graph_{header} {}

  static GraphBuilder& of(const FusionBuilder& builder);
  /// Throws if the values belong to two builders, or are all literals.
  static GraphBuilder& of(llvm::ArrayRef<Value> values);

  /// Null for a literal. Valid until the next node is added.
  static const Node* nodeOf(const Value& value);
  /// The value of a Constant node, or of a literal that names no size.
  static std::optional<Scalar> constantOf(const Value& value);

  const Graph& graph() const { return graph_; }
  void setFileName(const std::string& file_name) { graph_.files.front() = file_name; }
  /// The index of a source file for a SourceLocation. A file that is new is added.
  int fileIndex(const std::string& file_name);
  /// Is stamped on the nodes and requirements that follow.
  void setLocation(SourceLocation location) { location_ = location; }

  /// Adds a node if `value` is a literal.
  NodeId idOf(const Value& value);
  Value valueOf(NodeId id);
  /// `value` itself, or a new node if it is a literal.
  Value adopt(const Value& value) { return valueOf(idOf(value)); }

  /// Appends a node whose operands fit it, and checks its shape against the limits.
  Value add(Node node);
  /// The same, with these in place of the node's own operands.
  Value add(Node node, llvm::ArrayRef<Value> operands);
  Value addConstant(const Scalar& value, DType dtype, bool host_scalar);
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

  Graph finish();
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

/// Makes the inputs, weights and outputs refer to the nodes' new ids. A weight whose id is -1 goes.
void renumber(GraphHeader& header, llvm::ArrayRef<NodeId> new_ids);

/// True of literals too.
bool isHostScalar(const Value& value);

}  // namespace fusewright
