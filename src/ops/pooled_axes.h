// The geometry of a pool's sliding windows, which its forward and backward passes share.
#pragma once

#include <string_view>

#include "fusewright/pooling.h"

namespace fusewright {

/// How the windows slide along one spatial axis.
struct PooledAxis {
  int axis = 0;
  /// The input's extent, without padding.
  Extent length;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Extent before;
  Extent after;
  /// The number of windows.
  Extent count;

  /// The number of positions from a window's first element to its last.
  int64_t span() const { return (size - 1) * dilation + 1; }
};

/// The spatial axes of a pool of x. Throws if the windows do not fit x.
std::vector<PooledAxis> pooledAxesOf(std::string_view op, const Value& x,
                                     const PoolWindows& windows);

/// What an average pool of x divides the sum of each window by.
Value poolDivisor(std::string_view op, const Value& x, const PoolWindows& windows,
                  bool count_include_pad, const OptionalValue& divisor_override);

}  // namespace fusewright
