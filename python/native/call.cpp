#include "call.h"

#include <nanobind/stl/complex.h>

#include <algorithm>
#include <map>
#include <optional>

#include "helpers.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

/// What is needed of PyTorch at every call. It is never released.
struct Torch {
  PyTypeObject* tensor_type;
  ArrayLibrary library;
  nb::handle is_grad_enabled;
  nb::handle is_conj;
  nb::handle is_neg;
  nb::handle requires_grad_name;
};

/// Null until the user imports PyTorch.
const Torch* findTorch() {
  static const Torch* found = nullptr;
  if (found != nullptr) return found;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid() || !nb::hasattr(module, "Tensor")) return nullptr;
  const auto kept = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name).release();
  };
  const nb::handle type = kept(module, "Tensor");
  return found = new Torch{.tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr()),
                           .library = ArrayLibrary(type),
                           .is_grad_enabled = kept(module, "is_grad_enabled"),
                           .is_conj = kept(type, "is_conj"),
                           .is_neg = kept(type, "is_neg"),
                           .requires_grad_name = PyUnicode_InternFromString("requires_grad")};
}

/// Takes the result of a call of Python's C API, which is quicker than nanobind's.
bool isTrue(PyObject* answer) {
  if (answer == nullptr) throw nb::python_error();
  return nb::steal(answer).ptr() == Py_True;
}

/// Nothing if the tensor has a flag that DLPack has no place for.
std::optional<Tensor> borrowIfPlain(const Torch& torch, nb::handle object) {
  if (isTrue(PyObject_GetAttr(object.ptr(), torch.requires_grad_name.ptr())) &&
      isTrue(PyObject_CallNoArgs(torch.is_grad_enabled.ptr())))
    return std::nullopt;
  if (isTrue(PyObject_CallOneArg(torch.is_neg.ptr(), object.ptr()))) return std::nullopt;
  std::optional<Tensor> tensor = torch.library.borrow(object);
  const bool is_complex =
      tensor && (tensor->dtype() == DType::C64 || tensor->dtype() == DType::C128);
  if (is_complex && isTrue(PyObject_CallOneArg(torch.is_conj.ptr(), object.ptr())))
    return std::nullopt;
  return tensor;
}

Tensor importTorchTensor(nb::handle object, bool written) {
  if (!written) {
    if (std::optional<Tensor> plain = borrowIfPlain(*findTorch(), object)) return std::move(*plain);
  }
  return importArray(helper("plain_tensor")(object, written), written);
}

/// Makes PyTorch's tensors of one dtype on one kind of device. The GIL guards it.
class Maker {
 public:
  /// From what `torch_maker` gives.
  explicit Maker(const nb::object& parts)
      : empty_strided_(parts[0]),
        dtype_(parts[1]),
        current_gpu_(parts[2]),
        data_of_(reinterpret_cast<decltype(data_of_)>(nb::cast<uintptr_t>(parts[3]))) {}

  bool worksOn(Place place) const {
    return !empty_strided_.is_none() &&
           (current_gpu_.is_none() || nb::cast<int>(current_gpu_()) == place.index);
  }

  std::pair<nb::object, void*> make(std::span<const int64_t> shape,
                                    std::span<const int64_t> strides) {
    const nb::object arguments = argumentsFor(shape, strides);
    nb::object tensor = nb::steal(PyObject_Call(empty_strided_.ptr(), arguments.ptr(), nullptr));
    if (!tensor.is_valid()) throw nb::python_error();
    void* data = data_of_(tensor.ptr());
    return {std::move(tensor), data};
  }

 private:
  static nb::tuple tupleOf(std::span<const int64_t> numbers) {
    auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(numbers)));
    if (!tuple.is_valid()) throw nb::python_error();
    for (size_t i = 0; i < numbers.size(); ++i)
      PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
    return tuple;
  }

  nb::object argumentsFor(std::span<const int64_t> shape, std::span<const int64_t> strides) {
    if (last_.arguments.is_valid() && std::ranges::equal(shape, last_.shape) &&
        std::ranges::equal(strides, last_.strides))
      return last_.arguments;
    const nb::object arguments = nb::make_tuple(tupleOf(shape), tupleOf(strides), dtype_);
    last_.arguments.reset();  // In case the next lines throw.
    last_.shape.assign(shape.begin(), shape.end());
    last_.strides.assign(strides.begin(), strides.end());
    return last_.arguments = arguments;
  }

  nb::object empty_strided_;
  nb::object dtype_;
  nb::object current_gpu_;
  void* (*data_of_)(PyObject* tensor);
  /// The next tensor is mostly like the last one.
  struct {
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    nb::object arguments;
  } last_;
};

Maker& makerFor(Place::Kind kind, DType dtype) {
  // It is never released, since the interpreter ends first.
  static auto* const known = new std::map<std::pair<Place::Kind, DType>, Maker>;
  if (const auto found = known->find({kind, dtype}); found != known->end()) return found->second;
  const std::string name(dtypeName(dtype));
  const nb::object parts = helper("torch_maker")(kind == Place::Kind::Cuda, name.c_str());
  return known->try_emplace({kind, dtype}, parts).first->second;
}

}  // namespace

Argument argumentOf(nb::handle object, bool writable) {
  if (PyBool_Check(object.ptr())) return Scalar(nb::cast<bool>(object));
  if (PyFloat_Check(object.ptr())) return Scalar(nb::cast<double>(object));
  if (PyComplex_Check(object.ptr())) return Scalar(nb::cast<std::complex<double>>(object));
  if (!PyLong_Check(object.ptr())) return importArray(object, writable);
  int64_t integer = 0;
  if (!nb::try_cast(object, integer)) throw UserError("the integer does not fit in 64 bits");
  return Scalar(integer);
}

bool isTorchTensor(nb::handle object) {
  const Torch* torch = findTorch();
  return torch != nullptr && PyObject_TypeCheck(object.ptr(), torch->tensor_type);
}

ArrayLibrary torchLibrary() {
  return findTorch()->library;
}

void Call::add(nb::handle object, bool written) {
  if (isTorchTensor(object))
    arguments.emplace_back(importTorchTensor(object, written));
  else
    arguments.push_back(argumentOf(object, written));
  const auto* tensor = std::get_if<Tensor>(&arguments.back());
  if (tensor == nullptr || place.kind == Place::Kind::Cuda) return;
  if (tensor->place().kind == Place::Kind::Cuda) place = tensor->place();
  if (!like.is_valid() || place.kind == Place::Kind::Cuda) like = object;
}

std::pair<nb::object, void*> emptyTorchTensor(Place place, DType dtype,
                                              std::span<const int64_t> shape,
                                              std::span<const int64_t> strides) try {
  Maker& maker = makerFor(place.kind, dtype);
  if (!maker.worksOn(place)) return {};
  return maker.make(shape, strides);
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  // The usual allocation then reports a lack of memory, as a DeviceError.
  return {};
}

Tensor withOwner(Tensor output, const nb::tuple& objects) {
  if (output.owner().use_count() > 0 || output.numel() == 0) return output;
  auto owners = std::make_shared<std::vector<Tensor>>();
  for (const nb::handle object : objects) {
    if (isTorchTensor(object) &&
        nb::cast<bool>(helper("holds_address")(object, reinterpret_cast<uintptr_t>(output.data()))))
      owners->push_back(importArray(object, false));
  }
  return {output.data(), output.dtype(), output.shape(), output.strides(), output.place(), owners};
}

}  // namespace fusewright::python
