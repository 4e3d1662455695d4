// The general forms of builder.h's `attention` and `pagedAttention`, which take more options.
// docs/attention.md describes them.
#pragma once

#include <optional>
#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

struct AttentionOptions {
  /// Multiplies the scores. The default is 1 over the square root of the head size.
  OptionalValue scale = {};
  /// Limits each scaled score s to `softcap * tanh(s / softcap)`. It is positive.
  std::optional<double> softcap = {};
  /// They broadcast to the scores, and apply in order after the cap. A bool is true where a key is
  /// visible, and a float is added.
  std::vector<Value> masks = {};
};

/// The first four have an element for each query and key, in at least f32. The attention runs as
/// one kernel only if no output depends on them.
struct AttentionSteps {
  /// The products of the queries and the keys, scaled.
  Value scores;
  Value capped_scores;
  /// The capped scores under the masks.
  Value logits;
  /// The softmax of the logits, or 0 for a query that sees no key.
  Value weights;
  AttentionResults results;
};

FUSEWRIGHT_API AttentionSteps attentionSteps(const Value& q, const Value& k, const Value& v,
                                             const AttentionOptions& options = {});

struct PagedAttentionOptions {
  /// Each query sees no token after its own. The queries are the last tokens of their sequence.
  bool causal = false;
  /// These two are as in AttentionOptions.
  OptionalValue scale = {};
  std::optional<double> softcap = {};
  /// An integer of rank 0. A query sees no token that is this many places or more before its own.
  OptionalValue window = {};
  /// Floats [heads]: one more logit for each head, whose value is zero. The log-sum-exp that is
  /// returned leaves it out.
  OptionalValue sink = {};
};

FUSEWRIGHT_API std::pair<Value, Value> pagedAttention(const Value& q, const Value& k_cache,
                                                      const Value& v_cache,
                                                      const Value& block_table,
                                                      const Value& lengths,
                                                      const PagedAttentionOptions& options);

}  // namespace fusewright
