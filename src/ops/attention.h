// What the attention composites share.
#pragma once

#include "fusewright/builder.h"

namespace fusewright {

/// Requires that the `heads` of the queries `q` fall into `groups` groups of one size.
void requireGroups(const Value& q, const Extent& heads, const Extent& groups);

}  // namespace fusewright
