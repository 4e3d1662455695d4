#include "onnx/call_state.h"

#include "api/describe.h"
#include "onnx/tensors.h"
#include "support/error.h"

namespace fusewright::onnx {
namespace {

// Shapes and axes are short. A fusion for each value of a larger tensor would never be used twice.
constexpr int64_t max_read_elements = 1024;
// A larger integer is no length, but means "to the end". Arithmetic on it could overflow.
constexpr int64_t max_data_size = std::numeric_limits<int32_t>::max() - 1;

}  // namespace

CallState CallState::forTrip() const {
  CallState state(runner, sizes);
  state.data_sizes_ = data_sizes_;
  return state;
}

Extent CallState::extentFor(int64_t value) {
  if (value < 2 || value > max_data_size) return value;
  if (const auto known = data_sizes_.find(value); known != data_sizes_.end()) return known->second;
  std::string name = fmt::format("data_{}", data_sizes_.size());
  while (!sizes.emplace(name, value).second) name += "_";
  return data_sizes_[value] = Extent::named(name);
}

bool CallState::comesTo(const Extent& extent, int64_t value) const {
  if (extent.constant()) return extent == value;
  const auto is_known = [&](const std::string& name) { return sizes.contains(name); };
  return std::ranges::all_of(sizeNamesOf(extent), is_known) && extent.evaluate(sizes) == value;
}

void CallState::bind(const Shape& declared, const std::vector<int64_t>& actual) {
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    if (declared[axis].constant()) continue;
    const std::string name = sizeNamesOf(declared[axis]).front();
    if (!sizes.contains(name) && declared[axis] == Extent::named(name)) sizes[name] = actual[axis];
  }
}

Item CallState::receive(const std::string& name, const Tensor& tensor,
                        const std::optional<Shape>& expected) {
  const std::vector<int64_t>& actual = tensor.shape();
  const bool has_rank = expected && expected->size() == actual.size();
  Shape shape;
  for (size_t axis = 0; axis < actual.size(); ++axis) {
    const bool is_right = has_rank && comesTo((*expected)[axis], actual[axis]);
    shape.push_back(is_right ? (*expected)[axis] : extentFor(actual[axis]));
  }
  tensors.insert_or_assign(name, tensor);
  return {.stored = Stored{name, tensor.dtype(), std::move(shape)}};
}

Item CallState::read(const Item& item, const NeedsElements& need) {
  const Tensor tensor = tensorOf(item);
  if (tensor.numel() > max_read_elements)
    throwUserError(
        "a shape depends on the elements of '{}', which is not supported for more than {}",
        need.name, max_read_elements);
  const Tensor dense = onHost(tensor);
  if (need.as_sizes && dense.numel() <= max_numbers) {
    Numbers numbers{.shape = dense.shape(), .dtype = dense.dtype()};
    for (const int64_t value : integersOf(dense)) numbers.elements.push_back(extentFor(value));
    return itemOf(std::move(numbers));
  }
  // The import keeps the constant, and the caller may change its tensor later.
  return {.constant = denseCopy(dense)};
}

Tensor CallState::tensorOf(const Item& item) const {
  item.dtype();
  if (item.stored) return tensors.at(item.stored->name);
  if (item.constant) return item.constant->elements();
  Numbers numbers = item.numbers.value();
  for (Extent& element : numbers.elements) element = element.evaluate(sizes);
  return itemOf(std::move(numbers)).constant.value().elements();
}

Tensor CallState::onHost(const Tensor& tensor) const {
  return converted(copyTo(tensor, Place::cpu(), runner.stream), tensor.dtype());
}

}  // namespace fusewright::onnx
