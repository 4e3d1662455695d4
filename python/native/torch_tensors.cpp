#include "torch_tensors.h"

#include <algorithm>
#include <map>
#include <string>

#include "helpers.h"
#include "interpreter.h"
#include "storage_pool.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

using Numbers = std::span<const int64_t>;

// From this size on, reusing a CPU storage saves more in page faults than the search for it costs.
constexpr int64_t least_pooled_bytes = int64_t{128} << 10;

/// What is needed of PyTorch at every call. It is never released.
struct Torch {
  PyTypeObject* tensor_type;
  ArrayLibrary library;
  nb::handle is_grad_enabled;
  nb::handle is_conj;
  nb::handle is_neg;
  nb::handle forward_ad;
  nb::handle requires_grad_name = PyUnicode_InternFromString("requires_grad");
  nb::handle dual_level_name;
};

/// Null until the user imports PyTorch.
const Torch* findTorch() {
  static const Torch* found = nullptr;
  if (found != nullptr) return found;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid() || !nb::hasattr(module, "autograd")) return nullptr;
  const auto kept = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name).release();
  };
  const nb::handle type = kept(module, "Tensor");
  return found = new Torch{.tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr()),
                           .library = ArrayLibrary(type),
                           .is_grad_enabled = kept(module, "is_grad_enabled"),
                           .is_conj = kept(type, "is_conj"),
                           .is_neg = kept(type, "is_neg"),
                           .forward_ad = kept(module.attr("autograd"), "forward_ad"),
                           .dual_level_name = torchInternal("DUAL_LEVEL").release()};
}

/// Takes the result of a call of Python's C API, which is quicker than nanobind's.
nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

bool isTrue(PyObject* result) {
  return checked(result).ptr() == Py_True;
}

nb::tuple tupleOf(Numbers numbers) {
  auto tuple = nb::steal<nb::tuple>(checked(PyTuple_New(std::ssize(numbers))).release());
  for (size_t i = 0; i < numbers.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
  return tuple;
}

/// The deleter of memory that a PyTorch tensor owns. `std::get_deleter` finds that tensor again.
struct TensorOwner {
  void operator()(void* /*data*/) const {
    const HeldGil gil;
    tensor.dec_ref();
  }

  nb::handle tensor;
};

std::shared_ptr<void> ownerOf(nb::object tensor, void* data) {
  return {data, TensorOwner{tensor.release()}};
}

/// Makes PyTorch's tensors of one dtype on one device. The GIL guards it.
class Maker {
 public:
  Maker(Place place, DType dtype) {
    const std::string name(dtypeName(dtype));
    const bool on_gpu = place.kind == Place::Kind::Cuda;
    const nb::object parts = torchHelper("maker")(on_gpu, place.index, name.c_str());
    empty_strided_ = parts[0];
    dtype_ = parts[1];
    element_bytes_ = nb::cast<int64_t>(dtype_.attr("itemsize"));
  }

  nb::object make(Numbers shape, Numbers strides) {
    const nb::object arguments = argumentsFor(shape, strides);
    return checked(PyObject_Call(empty_strided_.ptr(), arguments.ptr(), nullptr));
  }

  /// A dense CPU tensor, whose storage comes from the pool if it is large.
  nb::object makePooled(Numbers shape, Numbers strides) {
    int64_t bytes = element_bytes_;
    for (const int64_t extent : shape) bytes *= extent;
    if (bytes < least_pooled_bytes) return make(shape, strides);
    const nb::object tensor = empty_strided_(nb::make_tuple(0), nb::make_tuple(1), dtype_);
    return tensor.attr("set_")(pooledStorage(bytes), 0, tupleOf(shape), tupleOf(strides));
  }

 private:
  nb::object argumentsFor(Numbers shape, Numbers strides) {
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
  int64_t element_bytes_ = 0;
  /// The last tensor's layout and Python arguments, which the next tensor can usually reuse.
  struct {
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    nb::object arguments;
  } last_;
};

Maker& makerFor(Place place, DType dtype) {
  // It is never released, since the interpreter ends first.
  static auto* const known = new std::map<std::tuple<Place::Kind, int, DType>, Maker>;
  const std::tuple key(place.kind, place.index, dtype);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  Maker maker(place, dtype);
  return known->try_emplace(key, std::move(maker)).first->second;
}

bool hasSameLayout(const DLTensor& a, const DLTensor& b) {
  return a.data == b.data && a.ndim == b.ndim && std::equal(a.shape, a.shape + a.ndim, b.shape) &&
         std::equal(a.strides, a.strides + a.ndim, b.strides);
}

/// A tensor for `part` on the storage of `base`, which `whole` describes. Both must have elements
/// of one size. It uses Inductor's function, which skips the dispatcher.
nb::object aliasOf(nb::handle base, const DLTensor& whole, const DLTensor& part) {
  static nb::handle reinterpret;
  if (!reinterpret.is_valid()) reinterpret = torchInternal("reinterpret").release();
  const int64_t bytes = static_cast<char*>(part.data) - static_cast<char*>(whole.data);
  return reinterpret(base, tupleOf(Numbers(part.shape, part.ndim)),
                     tupleOf(Numbers(part.strides, part.ndim)), bytes * 8 / part.dtype.bits);
}

}  // namespace

bool isTorchImported() {
  return findTorch() != nullptr;
}

bool isTorchTensor(nb::handle object) {
  const Torch* torch = findTorch();
  return torch != nullptr && PyObject_TypeCheck(object.ptr(), torch->tensor_type);
}

ArrayLibrary torchLibrary() {
  return findTorch()->library;
}

void checkNotDifferentiated(nb::handle tensor) {
  const Torch& torch = *findTorch();
  const bool needs_gradient =
      isTrue(PyObject_GetAttr(tensor.ptr(), torch.requires_grad_name.ptr())) &&
      isTrue(PyObject_CallNoArgs(torch.is_grad_enabled.ptr()));
  if (needs_gradient) {
    throw UserError(
        "a fusion does not record gradients; detach the tensor, or use "
        "torch.compile(backend=\"fusewright\")");
  }
  const bool may_have_tangent = nb::cast<int>(torch.forward_ad.attr(torch.dual_level_name)) >= 0;
  if (may_have_tangent && nb::cast<bool>(torchHelper("has_tangent")(tensor))) {
    throw UserError(
        "a fusion does not pass on forward-mode tangents; detach the tensor, or use "
        "torch.compile(backend=\"fusewright\")");
  }
}

std::optional<Tensor> borrowTorchTensor(nb::handle object) try {
  const Torch& torch = *findTorch();
  if (!torch.library.hasExchangeApi()) throw UserError("fusewright needs PyTorch 2.10 or later");
  if (torch.is_neg(object).is(Py_True)) return std::nullopt;
  Tensor tensor = Tensor::fromDLPack(torch.library.describe(object));
  const bool is_complex = tensor.dtype() == DType::C64 || tensor.dtype() == DType::C128;
  if (is_complex && torch.is_conj(object).is(Py_True)) return std::nullopt;
  // A tensor of zeros and a wrapper subclass have no memory.
  if (tensor.data() == nullptr && tensor.numel() > 0) return std::nullopt;
  return tensor;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  // Sparse, batched and meta tensors have no DLPack form.
  return std::nullopt;
}

Tensor importTorchTensor(nb::handle object, bool written) {
  nb::object plain = nb::borrow(object);
  std::optional<Tensor> view = borrowTorchTensor(plain);
  if (!view) {
    const nb::object problem = torchHelper("why_not_plain")(object, written);
    if (!problem.is_none()) throw UserError(nb::str(problem).c_str());
    plain = torchHelper("plain_tensor")(object);
    view = Tensor::fromDLPack(torchLibrary().describe(plain));
  }
  return {view->data(),    view->dtype(), view->shape(),
          view->strides(), view->place(), ownerOf(std::move(plain), view->data())};
}

std::shared_ptr<void> allocateTorchResult(Place place, DType dtype, Numbers shape,
                                          Numbers strides) {
  const HeldGil gil;
  Maker& maker = makerFor(place, dtype);
  try {
    const bool on_gpu = place.kind == Place::Kind::Cuda;
    nb::object tensor = on_gpu ? maker.make(shape, strides) : maker.makePooled(shape, strides);
    void* data = torchLibrary().describe(tensor).data;
    return ownerOf(std::move(tensor), data);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    throw DeviceError(nb::str(error.value()).c_str());
  }
}

nb::object exportTorchTensor(const Tensor& tensor, Export kind) {
  const bool is_packed = tensor.toDLPack().dtype.bits < 8;
  if (tensor.numel() == 0 && !is_packed)
    return makerFor(tensor.place(), tensor.dtype()).make(tensor.shape(), tensor.strides());
  const auto* owner = std::get_deleter<TensorOwner>(tensor.owner());
  if (owner == nullptr) return torchLibrary().exportArray(tensor).attr("clone")();
  if (kind == Export::View || is_packed)
    return torchHelper("view_like")(owner->tensor, torchLibrary().exportArray(tensor));
  const DLTensor whole = torchLibrary().describe(owner->tensor);
  const DLTensor part = tensor.toDLPack();
  if (kind == Export::Result && hasSameLayout(whole, part)) return nb::borrow(owner->tensor);
  return aliasOf(owner->tensor, whole, part);
}

}  // namespace fusewright::python
