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
  /// Whether the value has rank 1. Otherwise it has rank 0, and one element.
  bool is_list = true;
  DType dtype = DType::I64;
};

/// One of the model's values, as the importer knows it: a constant, Numbers, or a value of the
/// fusion. The first two also get a `value` once an op needs one.
struct Item {
  DType dtype() const;

  std::optional<Tensor> constant;
  std::optional<Numbers> numbers;
  OptionalValue value;
  /// The model's inputs whose elements the item depends on.
  std::set<size_t> inputs;
};

/// Thrown where an op needs to know what only a call can tell.
struct NeedsCall : std::exception {
  explicit NeedsCall(std::set<size_t> inputs = {}) : inputs(std::move(inputs)) {}

  /// The model's inputs whose elements the op needs. If there are none, it needs the inputs'
  /// shapes.
  std::set<size_t> inputs;
};

/// The extent's constant value. Throws NeedsCall if it depends on a named size.
int64_t fixed(const Extent& extent);
Extent productOf(const Shape& extents);

/// A fusion that is being built.
class Target {
 public:
  explicit Target(const std::string& name) : builder(name) {}

  Value valueOf(const Item& item, const std::string& name);
  /// Computes the results with the reference evaluator. The fusion must have no inputs, and cannot
  /// be used afterwards.
  std::vector<Tensor> evaluate(const std::vector<Value>& results);

  FusionBuilder builder;
};

/// A weight for a convolution's filters, which lies in memory with its channels last.
Value filtersOf(FusionBuilder& builder, const std::string& name, const Tensor& constant);

Tensor zeros(DType dtype, const std::vector<int64_t>& shape);

/// These give the constant's elements, converted and in row-major order.
std::vector<int64_t> integersOf(const Tensor& constant);
std::vector<double> realsOf(const Tensor& constant);
/// The item as Numbers, if it is that or a short constant of integers or bools.
std::optional<Numbers> numbersOf(const Item& item);
/// An item for the numbers. It is a constant if none of them depends on a named size.
Item itemOf(Numbers numbers);

}  // namespace fusewright::onnx
