// A sequence of views, apart from the value that they start from.
#pragma once

#include "fusewright/builder.h"
#include "ir/graph.h"

namespace fusewright {

/// A chain holds only writable views. A view that undoes the one before it cancels that one, so
/// that a chain which returns to where it started is empty.
class ViewChain {
 public:
  /// An empty chain, which starts from a value of this shape.
  explicit ViewChain(Shape shape) : start_(std::move(shape)) {}

  /// This chain, followed by the view node.
  ViewChain then(const Node& view) const;
  Value appliedTo(Value x) const;

  bool empty() const { return views_.empty(); }
  /// Whether the chain only rearranges the elements, and leaves none out.
  bool showsAll() const;
  /// Whether this chain shows every element that `other` shows. It errs on the side of false.
  bool contains(const ViewChain& other) const;
  bool operator==(const ViewChain& other) const;

 private:
  const Shape& shape() const { return empty() ? start_ : views_.back().shape; }

  Shape start_;
  /// The view nodes, in the order in which they apply. Their operands are ignored.
  std::vector<Node> views_;
};

}  // namespace fusewright
