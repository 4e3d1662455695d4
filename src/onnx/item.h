// What the importer knows about one of a model's values.
#pragma once

#include <array>
#include <set>

#include "fusewright/builder.h"
#include "fusewright/tensor.h"

namespace fusewright::onnx {

/// A few integers or bools that follow from the sizes, such as a shape.
struct Numbers {
  Shape elements;
  /// Or else it has rank 0.
  bool is_list = true;
  DType dtype = DType::I64;
};

/// It is a constant, numbers, or a value of the fusion. The first two get a value when one is
/// needed.
struct Item {
  DType dtype() const;

  std::optional<Tensor> constant;
  std::optional<Numbers> numbers;
  OptionalValue value;
  /// The model's inputs whose elements it is made from.
  std::set<size_t> inputs;
  /// Of a constant matrix, and of its transpose: a weight with more columns.
  std::array<OptionalValue, 2> padded;
};

/// Thrown where an op needs to know what only a call can tell.
struct NeedsCall : std::exception {
  explicit NeedsCall(std::set<size_t> inputs = {}) : inputs(std::move(inputs)) {}

  /// Those whose elements are needed. If there are none, the sizes are.
  std::set<size_t> inputs;
};

/// Throws NeedsCall for a named size.
int64_t fixed(const Extent& extent);
Extent productOf(const Shape& extents);

/// A fusion that is being built.
class Target {
 public:
  explicit Target(const std::string& name) : builder(name) {}

  Value valueOf(const Item& item, const std::string& name);
  /// The results, by the reference evaluator. It has no inputs, and is spent after.
  std::vector<Tensor> evaluate(const std::vector<Value>& results);

  FusionBuilder builder;
};

/// A weight for a convolution's filters, which lies in memory with its channels last.
Value filtersOf(FusionBuilder& builder, const std::string& name, const Tensor& constant);

Tensor zeros(DType dtype, const std::vector<int64_t>& shape);
/// Joins constants along their last axis.
Tensor sideBySide(const std::vector<Tensor>& constants);

/// In row-major order.
std::vector<int64_t> integersOf(const Tensor& constant);
std::vector<double> realsOf(const Tensor& constant);
/// Nothing unless the item is, or could be, Numbers.
std::optional<Numbers> numbersOf(const Item& item);
/// A constant if none of them varies.
Item itemOf(Numbers numbers);

}  // namespace fusewright::onnx
