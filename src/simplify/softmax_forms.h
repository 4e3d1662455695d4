// Recognizes the many ways to write the softmax of an attention.
//
// With logits x, they all give weights of exp(x - c) * r, where c and r have one number for each
// row and are made from the rows' maxima and sums. Examples are exp(x - logsumexp(x)), an exp(x -
// max) that is divided by its sum only after the matmul, and a softmax with one more column, a
// *sink*, which is cut off again.
#pragma once

#include <map>

#include "ir/uses.h"
#include "simplify/attention_obstacle.h"

namespace fusewright {

/// What one node does to the logits, or to a value that earlier steps have made from them.
struct SoftmaxStep {
  enum class Kind : uint8_t {
    Keep,        ///< A cast, a copy, a view in the same order, or the factor of an exp2.
    AppendSink,  ///< `other` is the new column.
    DropSink,
    Shift,  ///< Subtracts `other`.
    Exponentiate,
    Multiply,  ///< By `other`.
    Divide,    ///< By `other`.
    // The *statistics* have one number for each row.
    Max,
    SumOfExponentials,  ///< Part 1 of MaxSumExp.
    Sum,
  };
  Kind kind = Kind::Keep;
  /// The operand that is made from the logits.
  NodeId from = 0;
  /// An operand that is constant along each row.
  NodeId other = 0;

  bool isStatistic() const { return kind >= Kind::Max; }
};

struct SoftmaxForm {
  /// Without the sink.
  NodeId logits = 0;
  /// Apart from the second matmul, these are all the users of the logits and of the steps that are
  /// no statistics.
  std::map<NodeId, SoftmaxStep> steps;
};

/// Finds how the left operand of the matmul `output` is made from logits.
OrObstacle<SoftmaxForm> findSoftmaxForm(const Graph& graph, const Uses& uses, NodeId output);

/// The reduction that takes the maximum of the value along some axes, if there is one.
std::optional<NodeId> maximumOf(const Graph& graph, const Uses& uses, NodeId id);

/// The narrow float that the value is widened from, or else its own dtype.
DType unwidenedType(const Graph& graph, NodeId id);

/// Whether the node is a view that keeps all elements in their row-major order.
bool keepsOrder(const Graph& graph, const Node& node);

}  // namespace fusewright
