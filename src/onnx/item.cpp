#include "onnx/item.h"

#include <algorithm>
#include <numeric>

#include "api/describe.h"
#include "onnx/tensors.h"
#include "support/error.h"
#include "tooling/tooling.h"

namespace fusewright::onnx {
namespace {

template <class T>
std::vector<T> elementsAs(const Tensor& constant, DType dtype) {
  const Tensor dense = converted(constant, dtype);
  const auto* data = static_cast<const T*>(dense.data());
  return {data, data + dense.numel()};
}

/// A view in which all axes but the first are rotated, so that `second` is the second.
Tensor rotatedAxes(const Tensor& tensor, int64_t second) {
  const auto rotated_list = [&](std::vector<int64_t> list) {
    std::rotate(list.begin() + 1, list.begin() + second, list.end());
    return list;
  };
  return {
      tensor.data(),  tensor.dtype(), rotated_list(tensor.shape()), rotated_list(tensor.strides()),
      tensor.place(), tensor.owner()};
}

bool holdsIntegers(DType dtype) {
  return isInteger(dtype) || dtype == DType::Bool;
}

}  // namespace

DType Item::dtype() const {
  if (!isTensor()) throwUserError("a sequence or an empty optional stands where a tensor must");
  if (constant) return constant->dtype();
  if (stored) return stored->dtype;
  return numbers ? numbers->dtype : value->dtype();
}

Shape Item::shape() const {
  dtype();
  if (constant) return {constant->shape().begin(), constant->shape().end()};
  if (numbers) return {numbers->shape.begin(), numbers->shape.end()};
  return stored ? stored->shape : value->shape();
}

NeedsSizes::NeedsSizes(const Shape& extents) {
  for (const Extent& extent : extents) {
    for (const std::string& name : sizeNamesOf(extent)) names.insert(name);
  }
}

int64_t fixed(const Extent& extent) {
  if (const std::optional<int64_t> value = extent.constant()) return *value;
  throw NeedsSizes({extent});
}

Extent productOf(const Shape& extents) {
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

Value Target::valueOf(const Item& item, const std::string& name) {
  const DType dtype = item.dtype();
  if (item.value) return *item.value;
  if (item.stored) return inputFor(*item.stored);
  if (item.numbers) {
    std::vector<Value> elements;
    for (const Extent& element : item.numbers->elements)
      elements.push_back(cast(builder.size(element), dtype));
    return reshape(elements.size() == 1 ? elements[0] : stack(elements), item.shape());
  }
  if (item.constant->numel() != 1) return weightFor(item.constant->weight(), name);
  const Tensor constant = item.constant->elements();
  // One number is compiled in, where the simplifier can see it.
  const Value literal =
      holdsIntegers(dtype) ? Value(integersOf(constant)[0]) : Value(realsOf(constant)[0]);
  return builder.full(item.shape(), literal, dtype);
}

Value Target::inputFor(const Stored& stored) {
  if (!input_values_.contains(stored.name)) {
    input_values_.emplace(stored.name, builder.tensor(stored.name, stored.dtype, stored.shape));
    inputs.push_back(stored.name);
  }
  return input_values_.at(stored.name);
}

Value Target::weightFor(const WeightRef& weight, const std::string& name) {
  const int64_t number = weight->serialNumber();
  if (!weights_.contains(number)) weights_.emplace(number, sharedWeight(builder, name, weight));
  return weights_.at(number);
}

Value Target::filtersOf(const Constant& constant, const std::string& name) {
  const int64_t rank = std::ssize(constant.shape());
  const WeightRef turned = constant.weight()->convert(
      "channels last", [](const Tensor& filters) { return denseCopy(rotatedAxes(filters, 2)); },
      [rank](const Tensor& filters) { return denseCopy(rotatedAxes(filters, rank - 1)); });
  Axes back(rank);
  std::iota(back.begin(), back.end(), 0);
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  return permute(weightFor(turned, name), back);
}

std::vector<Tensor> Target::evaluate(const std::vector<Value>& results) {
  for (size_t number = 0; number < results.size(); ++number)
    builder.output(fmt::format("y{}", number), results[number]);
  return runCall(Executable(builder.build()), {}, Engine::Reference, 0);
}

Tensor zeros(DType dtype, const std::vector<int64_t>& shape) {
  const Tensor tensor = Tensor::empty(dtype, shape);
  std::fill_n(static_cast<char*>(tensor.data()), tensor.numel() * elementBytes(dtype), 0);
  return tensor;
}

Tensor scalarOf(int64_t integer) {
  return tensorOf<int64_t>(DType::I64, std::vector{integer}, {});
}

Tensor listOf(const std::vector<int64_t>& integers) {
  return tensorOf<int64_t>(DType::I64, integers, {std::ssize(integers)});
}

Tensor converted(const Tensor& constant, DType dtype) {
  if (constant.dtype() == dtype)
    return hasLayout(Layout::RowMajor, constant.shape(), constant.strides()) ? constant
                                                                             : denseCopy(constant);
  Target target("convert");
  return target.evaluate({cast(target.builder.weight("x", constant), dtype)})[0];
}

std::vector<int64_t> integersOf(const Tensor& constant) {
  return elementsAs<int64_t>(constant, DType::I64);
}

std::vector<double> realsOf(const Tensor& constant) {
  return elementsAs<double>(constant, DType::F64);
}

std::optional<Numbers> numbersOf(const Item& item) {
  if (!item.constant) return item.numbers;
  const Constant& constant = *item.constant;
  if (!holdsIntegers(constant.dtype()) || constant.numel() > max_numbers) return std::nullopt;
  const std::vector<int64_t> integers = integersOf(constant.elements());
  return Numbers{{integers.begin(), integers.end()}, constant.shape(), constant.dtype()};
}

Item itemOf(Numbers numbers) {
  const Shape& elements = numbers.elements;
  if (!std::ranges::all_of(elements,
                           [](const Extent& element) { return element.constant().has_value(); }))
    return {.numbers = std::move(numbers)};
  const Tensor integers = Tensor::empty(DType::I64, numbers.shape);
  std::ranges::transform(elements, static_cast<int64_t*>(integers.data()), fixed);
  return {.constant = converted(integers, numbers.dtype)};
}

}  // namespace fusewright::onnx
