#include "onnx/node.h"

#include <algorithm>
#include <numeric>

#include "onnx/tensors.h"

namespace fusewright::onnx {

const Item& Node::item(size_t input) const {
  if (!has(input)) throwUserError("it lacks its input {}", input);
  return *inputs_[input];
}

Value Node::operator[](size_t input) const {
  const Value value = target_.valueOf(item(input), source.inputs[input]);
  inputs_[input]->value = value;
  return value;
}

std::vector<Value> Node::all() const {
  std::vector<Value> values{(*this)[0]};
  while (values.size() < inputs_.size()) values.push_back((*this)[values.size()]);
  return values;
}

Value Node::filters(size_t input) const {
  const std::optional<Constant>& known = item(input).constant;
  if (!known || known->shape().size() <= 2) return (*this)[input];
  return target_.filtersOf(*known, source.inputs[input]);
}

Tensor Node::constant(size_t input) const {
  const Item& operand = item(input);
  if (operand.constant) return operand.constant->elements();
  if (operand.numbers) throw NeedsSizes(operand.numbers->elements);
  operand.dtype();
  throw NeedsElements(source.inputs[input], /*as_sizes=*/false);
}

Shape Node::extents(size_t input) const {
  const Item& operand = item(input);
  if (operand.numbers) return operand.numbers->elements;
  if (!operand.constant && isInteger(operand.dtype()))
    throw NeedsElements(source.inputs[input], /*as_sizes=*/true);
  const Integers known = integers(input);
  return {known.begin(), known.end()};
}

Extent Node::extent(size_t input) const {
  const Shape list = extents(input);
  require(list.size() == 1, "an input must be one number");
  return list[0];
}

Integers Node::integers(size_t input) const {
  return integersOf(constant(input));
}

double Node::real(size_t input) const {
  const std::vector<double> reals = realsOf(constant(input));
  require(reals.size() == 1, "an input must be one number");
  return reals[0];
}

void Node::allowOnly(const std::set<std::string>& attributes, size_t inputs) const {
  for (const auto& [name, value] : source.attributes) {
    if (!attributes.contains(name)) throwUnsupported(fmt::format("its attribute '{}'", name));
  }
  for (size_t input = inputs; input < inputCount(); ++input) {
    if (has(input)) throwUnsupported(fmt::format("its input {}", input));
  }
}

std::optional<Integers> Node::list(const std::string& name, size_t input) const {
  return has(input) ? integers(input) : find<Integers>(name);
}

Shape Node::extents(const std::string& name, size_t input) const {
  const std::optional<Integers> given = find<Integers>(name);
  return given ? Shape(given->begin(), given->end()) : extents(input);
}

int Node::axis(int64_t otherwise) const {
  return axisOf(integer("axis", otherwise), rank(0));
}

int axisOf(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throwUserError("a value of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes axesOf(const Integers& axes, int rank) {
  Axes counted;
  for (const int64_t axis : axes) counted.push_back(axisOf(axis, rank));
  return counted;
}

Axes axesBetween(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape extentsBetween(const Value& x, int first, int end) {
  const Shape shape = x.shape();
  require(first >= 0 && first <= end && end <= x.rank(), "an input has too few axes");
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Value along(const Value& list, int axis, int rank) {
  Shape shape(rank - axisOf(axis, rank), 1);
  shape[0] = productOf(list.shape());
  return reshape(list, shape);
}

Value widened(const Value& x) {
  const DType dtype = x.dtype();
  const bool is_narrow = dtype != DType::Bool && !isInteger(dtype) && elementBytes(dtype) < 4;
  return is_narrow ? cast(x, DType::F32) : x;
}

Value asFloat(const Value& x) {
  return isInteger(x.dtype()) ? cast(x, DType::F64) : widened(x);
}

void throwUnsupported(const std::string& what) {
  throwUserError("{} is not supported", what);
}

void require(bool condition, const char* otherwise) {
  if (!condition) throw UserError(otherwise);
}

}  // namespace fusewright::onnx
