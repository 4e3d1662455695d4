// Derives where the logits of an attention are -inf, so that its kernel can skip those keys.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/find_attention.h"

namespace fusewright {

struct HiddenKeys {
  /// A bool for each logit, which is computed without the scores.
  Value mask;
  /// A bool of rank 0. If there is one, `mask` implies a logit of -inf only while this holds.
  ///
  /// A mask that is added has one, since -inf plus +inf or NaN is NaN. It holds if the queries,
  /// the keys and any bias are so small that no sum can meet such a term.
  OptionalValue may_skip;
};

/// Adds the values to `builder`, in which the nodes of `graph` have `new_ids`. The kernel keeps in
/// f32 the scores that `graph` rounds to `widened`. Gives nothing if no key is known to be hidden.
std::optional<HiddenKeys> findHiddenKeys(const Graph& graph, const WrittenAttention& attention,
                                         DType widened, GraphBuilder& builder,
                                         llvm::ArrayRef<NodeId> new_ids);

}  // namespace fusewright
