// Shares the work of long sliding windows, which overlap in all but one element.
//
// A window of n elements is cut into about sqrt(n) blocks of equal length, and a short remainder.
// The block that starts at each position is reduced once and stored. A window then combines the
// results of its blocks, which takes about 2 sqrt(n) steps in all. Unlike a running sum, this
// subtracts nothing, so an infinity or a huge element reaches only the windows that hold it.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

class SplitWindows {
 public:
  /// Splits `x` if it is many long sliding windows, perhaps converted, and
  /// if `axes` is the axis within a window.
  static std::optional<SplitWindows> of(const Value& x, llvm::ArrayRef<int> axes,
                                        RewriteContext& context);

  int64_t blockLength() const { return block_length_; }
  /// The block that starts at each position. Its elements are along the last axis.
  Value blocks() const;
  /// Takes a result for each of `blocks`, and gives those of each window along the last axis.
  Value byWindow(const Value& results) const;
  /// The elements of each window that follow its last block, if there are any.
  OptionalValue remainder() const;

 private:
  SplitWindows(Value windows, Value source, int axis, int64_t size);

  Value windows_;
  Value source_;
  int axis_;
  int64_t size_;
  int64_t block_length_ = 1;
};

/// Splits the long sliding windows of sums, maxima and minima.
Graph splitWindows(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
