#include "torch_profiler.h"

#include "helpers.h"
#include "interpreter.h"
#include "torch_tensors.h"

namespace nb = nanobind;

namespace fusewright::python {

bool isTorchProfiling() {
  // The GIL guards them, and they are never released.
  static nb::handle state;
  static nb::handle flag;
  if (!state.is_valid()) {
    if (!isTorchImported()) return false;
    flag = torchInternal("PROFILER_IS_ON").release();
    state = torchInternal("profiler_state").release();
  }
  return nb::getattr(state, flag).ptr() == Py_True;
}

void TorchProfilerRanges::begin(const std::string& name) {
  const HeldGil gil;
  nb::object range = torchInternal("profiler_range")(name.c_str());
  range.attr("__enter__")();
  range_ = std::move(range);
}

void TorchProfilerRanges::end() noexcept {
  const HeldGil gil;
  const nb::object range = std::move(range_);
  const nb::object result =
      nb::steal(PyObject_CallMethod(range.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
  if (!result.is_valid()) PyErr_WriteUnraisable(range.ptr());
}

}  // namespace fusewright::python
