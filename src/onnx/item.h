// What the importer knows about one of a model's values.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "fusewright/builder.h"
#include "onnx/constant.h"

namespace fusewright::onnx {

/// A few integers or bools that follow from the sizes, such as a shape.
struct Numbers {
  /// In row-major order.
  Shape elements;
  std::vector<int64_t> shape;
  DType dtype = DType::I64;
};

/// A longer constant is not treated as Numbers. The longest use is a pad's two amounts for each
/// axis.
constexpr int64_t max_numbers = 64;

/// A tensor that a call has in memory when a stage begins, under this name.
struct Stored {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
};

/// One of the model's values, as the importer knows it: a constant, Numbers, a stored tensor, a
/// value of the fusion, or a sequence of those. The first three also get a `value` once an op needs
/// one. An item with none of these is an optional that is empty.
struct Item {
  bool isTensor() const { return constant || numbers || stored || value; }
  /// These two throw unless it is a tensor.
  DType dtype() const;
  Shape shape() const;

  std::optional<Constant> constant;
  std::optional<Numbers> numbers;
  std::optional<Stored> stored;
  OptionalValue value;
  std::shared_ptr<const std::vector<Item>> sequence;
  /// The ONNX type of a quantized tensor that is held in a wider dtype, as int4 is in i8, or else
  /// 0.
  int64_t narrow_type = 0;
};

using Items = std::map<std::string, Item>;

/// Thrown where an op needs the values of named sizes.
struct NeedsSizes : std::exception {
  explicit NeedsSizes(const Shape& extents);

  std::set<std::string> names;
};

/// Thrown where an op needs the elements of a value that only a call can compute.
struct NeedsElements : std::exception {
  NeedsElements(std::string name, bool as_sizes) : name(std::move(name)), as_sizes(as_sizes) {}

  std::string name;
  /// Whether named sizes can stand for the elements. Otherwise they must become constants.
  bool as_sizes;
};

/// The extent's constant value. Throws NeedsSizes if it depends on a named size.
int64_t fixed(const Extent& extent);
Extent productOf(const Shape& extents);

/// A fusion that is being built.
class Target {
 public:
  explicit Target(const std::string& name) : builder(name) {}

  Value valueOf(const Item& item, const std::string& name);
  /// A weight for a convolution's filters, which lies in memory with its channels last.
  Value filtersOf(const Constant& constant, const std::string& name);
  /// Computes the results with the reference evaluator. The fusion must have no inputs, and cannot
  /// be used afterwards.
  std::vector<Tensor> evaluate(const std::vector<Value>& results);

  FusionBuilder builder;
  /// The names of the stored tensors that are the fusion's inputs so far.
  std::vector<std::string> inputs;

 private:
  Value inputFor(const Stored& stored);
  Value weightFor(const WeightRef& weight, const std::string& name);

  std::map<std::string, Value> input_values_;
  /// The weights by their serial numbers. An unrolled loop meets the same one under many names.
  std::map<int64_t, Value> weights_;
};

Tensor zeros(DType dtype, const std::vector<int64_t>& shape);

template <class T, class Element>
Tensor tensorOf(DType dtype, const std::vector<Element>& elements, std::vector<int64_t> shape) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  std::ranges::copy(elements, static_cast<T*>(tensor.data()));
  return tensor;
}
Tensor scalarOf(int64_t integer);
Tensor listOf(const std::vector<int64_t>& integers);

/// The CPU tensor itself if it is row-major and has that dtype, or else a copy that is and has.
Tensor converted(const Tensor& constant, DType dtype);
/// These give the constant's elements, converted and in row-major order.
std::vector<int64_t> integersOf(const Tensor& constant);
std::vector<double> realsOf(const Tensor& constant);
/// The item as Numbers, if it is that or a short constant of integers or bools.
std::optional<Numbers> numbersOf(const Item& item);
/// An item for the numbers. It is a constant if none of them depends on a named size.
Item itemOf(Numbers numbers);

}  // namespace fusewright::onnx
