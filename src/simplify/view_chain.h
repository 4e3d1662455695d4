// A sequence of views, apart from the value that they start from.
#pragma once

#include "fusewright/builder.h"
#include "ir/graph.h"

namespace fusewright {

/// Holds only writable views. A view that undoes the one before it cancels that one, so that a
/// chain which returns to where it started is empty.
class ViewChain {
 public:
  /// `shape` is that of the value that it starts from.
  explicit ViewChain(Shape shape) : start_(std::move(shape)) {}

  /// This chain, followed by the view node.
  ViewChain then(const Node& view) const;
  Value appliedTo(Value x) const;

  bool empty() const { return views_.empty(); }
  /// Whether it only rearranges the elements, and leaves none out.
  bool showsAll() const;
  /// True only if it shows every element that `other` shows.
  bool contains(const ViewChain& other) const;
  bool operator==(const ViewChain& other) const;

 private:
  const Shape& shape() const { return empty() ? start_ : views_.back().shape; }

  Shape start_;
  /// Their operands mean nothing here.
  std::vector<Node> views_;
};

}  // namespace fusewright
