#include "call.h"

#include <nanobind/stl/complex.h>

#include <optional>

#include "arrays.h"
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

bool isTrue(const nb::object& answer) {
  return answer.ptr() == Py_True;
}

/// Nothing if the tensor has a flag that DLPack has no place for.
std::optional<Tensor> borrowIfPlain(const Torch& torch, nb::handle object) {
  if (isTrue(nb::getattr(object, torch.requires_grad_name)) && isTrue(torch.is_grad_enabled()))
    return std::nullopt;
  if (isTrue(torch.is_neg(object))) return std::nullopt;
  std::optional<Tensor> tensor = torch.library.borrow(object);
  const bool is_complex =
      tensor && (tensor->dtype() == DType::C64 || tensor->dtype() == DType::C128);
  if (is_complex && isTrue(torch.is_conj(object))) return std::nullopt;
  return tensor;
}

Tensor importTorchTensor(nb::handle object, bool written) {
  if (!written) {
    if (std::optional<Tensor> plain = borrowIfPlain(*findTorch(), object)) return std::move(*plain);
  }
  return importArray(helper("plain_tensor")(object, written), written);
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
