#include "traces.h"

#include <algorithm>

#include "helpers.h"
#include "torch_tensors.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

// A constant that never repeats must not fill the memory. Kernels stay cached on the device.
constexpr size_t max_traces = 1024;

/// Two calls have equal keys only if they trace alike. Each part of a key starts with a letter for
/// its kind, and is self-delimiting.
class Key {
 public:
  void addInput(const Argument& argument) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) {
      add('n', std::get<Scalar>(argument).index());
      return;
    }
    add('t', static_cast<uint64_t>(tensor->dtype()));
    for (const int64_t extent : tensor->shape()) add('e', extent == 1 ? 0 : 1 + numberOf(extent));
  }

  void addConstant(nb::handle object) {
    int64_t integer = 0;
    if (object.is_none() || PyBool_Check(object.ptr())) {
      add('b', object.is_none() ? 2 : uint64_t{object.ptr() == Py_True});
    } else if (PyLong_CheckExact(object.ptr()) && nb::try_cast(object, integer)) {
      add('i', integer);
    } else if (PyUnicode_CheckExact(object.ptr())) {
      addText('s', object);
    } else if (PyList_CheckExact(object.ptr()) || PyTuple_CheckExact(object.ptr())) {
      addItems(object);
    } else {
      addText('o', nb::module_::import_("fusewright._jit").attr("constant_key")(object));
    }
  }

  std::string bytes;

 private:
  /// Appends the number as a varint, so that most keys are short.
  void add(char letter, uint64_t number) {
    bytes += letter;
    for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
    bytes += static_cast<char>(number);
  }

  void addText(char letter, nb::handle text) {
    Py_ssize_t length = 0;
    const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
    if (data == nullptr) throw nb::python_error();
    add(letter, length);
    bytes.append(data, length);
  }

  void addItems(nb::handle items) {
    // A list may contain itself.
    if (Py_EnterRecursiveCall(" in a constant") != 0) throw nb::python_error();
    const std::unique_ptr<Key, void (*)(Key*)> leave(this, [](Key*) { Py_LeaveRecursiveCall(); });
    add('l', nb::len(items));
    for (const nb::handle item : items) addConstant(item);
  }

  /// Equal extents share a named size, so only their pattern counts.
  size_t numberOf(int64_t extent) {
    const auto found = std::ranges::find(extents_, extent);
    if (found != extents_.end()) return found - extents_.begin();
    extents_.reserve(8);
    extents_.push_back(extent);
    return extents_.size() - 1;
  }

  std::vector<int64_t> extents_;
};

bool isBuiltinConstant(nb::handle object) {
  PyObject* x = object.ptr();
  return object.is_none() || PyBool_Check(x) || PyLong_CheckExact(x) || PyUnicode_CheckExact(x) ||
         PyList_CheckExact(x) || PyTuple_CheckExact(x);
}

/// Tells arrays, numbers and constants apart by the same rules as _jit.py.
void addArgument(nb::handle given, Call& call, Key& key) {
  if (isBuiltinConstant(given)) return key.addConstant(given);
  const bool is_input = PyFloat_CheckExact(given.ptr()) || isTorchTensor(given);
  const nb::object object = is_input ? nb::borrow(given) : helper("python_number")(given);
  if (!is_input && !nb::cast<bool>(helper("is_input")(object))) return key.addConstant(object);
  call.add(object, Access::Read);
  key.addInput(call.arguments.back());
}

}  // namespace

std::shared_ptr<const Traces::Trace> Traces::traced(const nb::tuple& objects, nb::handle trace) {
  const nb::object result = trace(objects);
  return std::make_shared<const Trace>(
      Trace{nb::cast<const Program&>(result[0]), nb::cast<bool>(result[1])});
}

nb::object Traces::call(const nb::tuple& objects, nb::handle trace) {
  Call call(objects.size());
  Key key;
  // Tracing knows the parameters' names, so it explains a wrong type better.
  try {
    for (const nb::handle object : objects) addArgument(object, call, key);
  } catch (const UserError& error) {
    traced(objects, trace)->program.blame(call.arguments.size(), error);
  } catch (const nb::python_error&) {
    traced(objects, trace);
    throw;
  }
  const auto known = known_.find(key.bytes);
  const bool is_known = known != known_.end();
  const auto chosen = is_known ? known->second : traced(objects, trace);
  if (!is_known) {
    if (known_.size() == max_traces) known_.clear();
    known_.emplace(std::move(key.bytes), chosen);
  }
  const nb::list outputs = chosen->program.finish(std::move(call), objects, {}, nb::none());
  return chosen->returns_several ? nb::object(nb::tuple(outputs)) : nb::object(outputs[0]);
}

}  // namespace fusewright::python
