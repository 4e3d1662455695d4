#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <string>

#include "helpers.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

// Distributions ship a dlpack.h from before version 1, so the layouts of that ABI are stated here.

struct Version {
  uint32_t major = 1;
  uint32_t minor = 1;
};

struct ManagedTensor {
  Version version;
  void* context = nullptr;
  void (*release)(ManagedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor tensor{};
};

constexpr uint64_t read_only_flag = 1;

}  // namespace

/// Each function returns 0 on success. All but `allocate` report failure as a Python exception.
struct ArrayLibrary::ExchangeApi {
  Version version;
  const ExchangeApi* older;
  int (*allocate)(DLTensor* prototype, ManagedTensor** out, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  int (*from_python)(void* object, ManagedTensor** out);
  int (*to_python)(ManagedTensor* tensor, void** out);
  /// May be null.
  int (*borrow_from_python)(void* object, DLTensor* out);
  int (*current_stream)(DLDeviceType type, int32_t index, void** out);
};

namespace {

const ArrayLibrary::ExchangeApi* exchangeApiOf(nb::handle type) {
  // Python caches the lookup of an interned name.
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api = static_cast<const ArrayLibrary::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != Version().major) api = api->older;
  return api;
}

std::shared_ptr<void> ownerOf(ManagedTensor* managed) {
  return {managed->tensor.data, [managed](void*) {
            if (managed->release != nullptr) managed->release(managed);
          }};
}

Tensor owning(const DLTensor& description, std::shared_ptr<void> owner) {
  const Tensor view = Tensor::fromDLPack(description);
  return {view.data(), view.dtype(), view.shape(), view.strides(), view.place(), std::move(owner)};
}

/// The same tensor with the shape and the strides that PyTorch gives 4-bit floats, which it counts
/// in pairs.
Tensor inPairs(const Tensor& tensor) {
  std::vector<int64_t> shape = tensor.shape();
  std::vector<int64_t> strides = tensor.strides();
  const auto is_odd = [](int64_t stride) { return stride % 2 != 0; };
  if (shape.empty() || shape.back() % 2 != 0 || strides.back() != 1 ||
      std::ranges::count_if(strides, is_odd) > 1)
    throw UserError("an output is a view that splits a pair of 4-bit floats; drop 'as view'");
  for (int64_t& stride : strides) stride /= 2;
  shape.back() /= 2;
  strides.back() = 1;
  return {tensor.data(), tensor.dtype(), shape, strides, tensor.place(), tensor.owner()};
}

[[noreturn]] void throwNoArray(nb::handle object, bool writable) {
  throw UserError(nb::cast<std::string>(helper("why_no_array")(object, writable)));
}

/// NumPy exports a masked array without its mask. Only a subclass in Python can be one.
bool hasMask(nb::handle object) {
  const bool is_python_class = PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_HEAPTYPE);
  return is_python_class && nb::cast<bool>(helper("is_masked")(object));
}

template <class Array>
Tensor importWithNanobind(nb::handle object, bool writable) {
  auto array = std::make_shared<Array>();
  if (hasMask(object) || !nb::try_cast(object, *array, false)) throwNoArray(object, writable);
  const nb::dlpack::dtype dtype = array->dtype();
  const DLTensor description{
      .data = const_cast<void*>(array->data()),
      .device = {static_cast<DLDeviceType>(array->device_type()), array->device_id()},
      .ndim = static_cast<int>(array->ndim()),
      .dtype = {dtype.code, dtype.bits, dtype.lanes},
      .shape = const_cast<int64_t*>(array->shape_ptr()),
      .strides = const_cast<int64_t*>(array->stride_ptr())};
  return owning(description, array);
}

template <class Array>
nb::object exportWithNanobind(Tensor tensor) {
  auto* kept = new Tensor(std::move(tensor));
  const nb::capsule owner(kept,
                          [](void* context) noexcept { delete static_cast<Tensor*>(context); });
  const DLTensor description = kept->toDLPack();
  const std::vector<size_t> shape(kept->shape().begin(), kept->shape().end());
  const DLDataType dtype = description.dtype;
  return nb::cast(Array(kept->data(), shape.size(), shape.data(), owner, description.strides,
                        {dtype.code, dtype.bits, dtype.lanes}, description.device.device_type,
                        description.device.device_id));
}

/// Keeps a tensor alive for the DLPack description that points into it.
struct Exported {
  Tensor tensor;
  ManagedTensor managed;
};

}  // namespace

Tensor importArray(nb::handle array, bool writable) {
  const auto* api = exchangeApiOf(array.type());
  if (api == nullptr)
    return writable ? importWithNanobind<nb::ndarray<>>(array, true)
                    : importWithNanobind<nb::ndarray<nb::ro>>(array, false);
  ManagedTensor* managed = nullptr;
  if (api->from_python(array.ptr(), &managed) != 0) throw nb::python_error();
  const std::shared_ptr<void> owner = ownerOf(managed);
  if (writable && (managed->flags & read_only_flag) != 0) throwNoArray(array, true);
  return owning(managed->tensor, owner);
}

bool isWritable(nb::handle array) try {
  importArray(array, true);
  return true;
} catch (const UserError&) {
  return false;
}

ArrayLibrary::ArrayLibrary(nb::handle array_type) : api_(exchangeApiOf(array_type)) {}

DLTensor ArrayLibrary::describe(nb::handle array) const {
  DLTensor description{};
  if (api_->borrow_from_python(array.ptr(), &description) != 0) throw nb::python_error();
  return description;
}

void* ArrayLibrary::currentStream(Place place) const {
  void* stream = nullptr;
  if (api_->current_stream(kDLCUDA, place.index, &stream) != 0) throw nb::python_error();
  return stream;
}

std::shared_ptr<void> ArrayLibrary::allocate(int64_t bytes, Place place) const {
  int64_t extent = std::max<int64_t>(bytes, 1);
  int64_t stride = 1;
  DLTensor prototype{.device = {place.kind == Place::Kind::Cuda ? kDLCUDA : kDLCPU, place.index},
                     .ndim = 1,
                     .dtype = {kDLUInt, 8, 1},
                     .shape = &extent,
                     .strides = &stride};
  ManagedTensor* managed = nullptr;
  std::string problem;
  const auto report = [](void* context, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(context) = message;
  };
  if (api_->allocate(&prototype, &managed, &problem, report) != 0) throw DeviceError(problem);
  return ownerOf(managed);
}

nb::object ArrayLibrary::exportArray(Tensor tensor, bool read_only) const {
  if (api_ == nullptr) {
    return read_only ? exportWithNanobind<nb::ndarray<nb::array_api, nb::ro>>(std::move(tensor))
                     : exportWithNanobind<nb::ndarray<nb::array_api>>(std::move(tensor));
  }
  if (std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; }))
    throw UserError(
        "an output is a view with a negative stride, which this array library cannot hold; drop "
        "'as view'");
  const bool in_pairs = tensor.dtype() == DType::F4E2M1;
  auto* kept = new Exported{in_pairs ? inPairs(tensor) : std::move(tensor)};
  kept->managed = {
      .context = kept,
      .release = [](ManagedTensor* self) { delete static_cast<Exported*>(self->context); },
      .flags = read_only ? read_only_flag : 0,
      .tensor = kept->tensor.toDLPack()};
  if (in_pairs) kept->managed.tensor.dtype.lanes = 2;
  void* object = nullptr;
  if (api_->to_python(&kept->managed, &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

}  // namespace fusewright::python
