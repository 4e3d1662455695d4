#include "call.h"

#include <nanobind/stl/complex.h>

#include <optional>

#include "helpers.h"
#include "torch_tensors.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

Tensor torchArgument(nb::handle object, Access access) {
  checkNotDifferentiated(object);
  if (access == Access::Read) {
    if (std::optional<Tensor> borrowed = borrowTorchTensor(object)) return std::move(*borrowed);
  }
  Tensor tensor = importTorchTensor(object, access == Access::Write);
  if (access == Access::Write) torchHelper("note_write")(object);
  return tensor;
}

}  // namespace

Argument argumentOf(nb::handle object, bool writable) {
  if (PyBool_Check(object.ptr())) return Scalar(nb::cast<bool>(object));
  if (PyFloat_Check(object.ptr())) return Scalar(nb::cast<double>(object));
  if (PyComplex_Check(object.ptr())) return Scalar(nb::cast<std::complex<double>>(object));
  if (!PyLong_Check(object.ptr())) return importArray(object, writable);
  int64_t integer = 0;
  if (!nb::try_cast(object, integer))
    throw UserError("the integer " + std::string(nb::str(object).c_str()) +
                    " does not fit in 64 bits with a sign");
  return Scalar(integer);
}

void Call::add(nb::handle object, Access access) {
  if (isTorchTensor(object))
    arguments.emplace_back(torchArgument(object, access));
  else
    arguments.push_back(argumentOf(object, access == Access::Write));
  const auto* tensor = std::get_if<Tensor>(&arguments.back());
  if (tensor == nullptr || place.kind == Place::Kind::Cuda) return;
  if (tensor->place().kind == Place::Kind::Cuda) place = tensor->place();
  if (!like.is_valid() || place.kind == Place::Kind::Cuda) like = object;
}

}  // namespace fusewright::python
