// Why the nodes around a softmax do not match the pattern of attention.
#pragma once

#include <variant>

#include "ir/graph.h"

namespace fusewright {

struct AttentionObstacle {
  /// What `node` does.
  enum class Kind : uint8_t {
    BeforeSoftmax,   ///< It stands between the first matmul and the softmax.
    InSoftmax,       ///< It is on the way from the logits to the weights, but no step of a softmax.
    AfterSoftmax,    ///< It stands between the softmax and the second matmul.
    UsesScores,      ///< It uses the scores or the logits too.
    UsesWeights,     ///< It uses the weights too.
    ReturnsScores,   ///< It is an output, and has the scores or the logits.
    ReturnsWeights,  ///< It is an output, and has the weights.
    UsesStatistics,  ///< It needs the softmax's statistics, and cannot wait for the second matmul.
  };
  Kind kind = Kind::AfterSoftmax;
  NodeId node = 0;
};

template <class Match>
using OrObstacle = std::variant<Match, AttentionObstacle>;

}  // namespace fusewright
