// What the attention composites share.
#pragma once

#include "fusewright/builder.h"

namespace fusewright {

/// As `attention`.
AttentionResults attend(const Value& q, const Value& k, const Value& v, const OptionalValue& mask,
                        bool causal, const OptionalValue& scale);

/// The `heads` of `q` must fall into equal groups.
void requireGroups(const Value& q, const Extent& heads, const Extent& groups);

/// `iota`, in the graph of `like`.
Value positionsUpTo(const Extent& count, const Value& like);

}  // namespace fusewright
