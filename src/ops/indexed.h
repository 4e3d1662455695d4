// What the ops that read or write at a loaded index share.
#pragma once

#include <array>
#include <string_view>

#include "ops/graph_builder.h"

namespace fusewright {

/// The names that `.fuse` text has for the values of ScatterReduction, in their order.
constexpr auto scatter_reduction_names =
    std::to_array<std::string_view>({"sum", "prod", "mean", "amax", "amin"});

/// A list of positions along `axis`, repeated along the other axes of x.
Value spreadIndex(std::string_view op, const Value& x, int axis, const Value& index);

/// One Scatter node. It accumulates if it is given a combiner.
Value scatterWith(const Value& x, int axis, const Value& index, const Value& source,
                  std::optional<Combiner> combiner);

/// Whether the value is known to be the same all along the axis, since it is made of broadcasts.
bool isRepeatedAlong(const Value& x, int axis);

}  // namespace fusewright
