// The backward passes of pooling, resizing and padding, for the builder of builder.h. docs/ops.md
// describes them.
//
// `grad` is the gradient of the forward op's result, and `input_size` has the extents of the axes
// that the op changed. Each element of the result gathers what it is owed, so nothing is scattered.
// They add in at least f32, and round once.
#pragma once

#include "fusewright/pooling.h"
#include "fusewright/resize.h"

namespace fusewright {

/// `indices` are the positions that maxPoolWithIndices gave.
FUSEWRIGHT_API Value maxPoolBackward(const Value& grad, const Value& indices,
                                     const Shape& input_size, const PoolWindows& windows);
FUSEWRIGHT_API Value avgPoolBackward(const Value& grad, const Shape& input_size,
                                     const PoolWindows& windows, bool count_include_pad = true,
                                     const OptionalValue& divisor_override = {});
FUSEWRIGHT_API Value adaptiveAvgPoolBackward(const Value& grad, const Shape& input_size);

/// It takes no antialiasing, and neither HalfPixelSymmetric nor CropAndResize.
FUSEWRIGHT_API Value resizeBackward(const Value& grad, const Shape& input_size,
                                    const ResizeOptions& options = {});

/// For a padding that mirrors the input at its edges, or repeats them. `amounts` are as in `pad`.
FUSEWRIGHT_API Value reflectionPadBackward(const Value& grad, const Shape& amounts);
FUSEWRIGHT_API Value replicationPadBackward(const Value& grad, const Shape& amounts);

}  // namespace fusewright
