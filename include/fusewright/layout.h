// Names for dense memory layouts.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "fusewright/error.h"

namespace fusewright {

/// The order of a tensor's axes in memory. As in PyTorch, a shape always lists the channels
/// second: an NHWC tensor has the shape [N, C, H, W] and a stride of 1 along C.
enum class Layout : uint8_t { RowMajor, ColumnMajor, NCW, NCHW, NCDHW, NWC, NHWC, NDHWC };

/// The strides, in elements, of a dense tensor. Throws if the layout is for another rank.
FUSEWRIGHT_API std::vector<int64_t> stridesOf(Layout layout, const std::vector<int64_t>& shape);

/// Whether the strides are the layout's. Those of axes with one element do not count.
FUSEWRIGHT_API bool hasLayout(Layout layout, const std::vector<int64_t>& shape,
                              const std::vector<int64_t>& strides);

/// The first layout, in the enum's order, that the strides have.
FUSEWRIGHT_API std::optional<Layout> layoutOf(const std::vector<int64_t>& shape,
                                              const std::vector<int64_t>& strides);

}  // namespace fusewright
