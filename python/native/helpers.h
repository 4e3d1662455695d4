// The Python functions that the extension leaves rare cases to.
#pragma once

#include <nanobind/nanobind.h>

namespace fusewright::python {

/// The GIL guards `module`. A guarded initializer could deadlock, as an import may release the GIL.
inline nanobind::object attributeOf(nanobind::handle& module, const char* module_name,
                                    const char* name) {
  if (!module.is_valid()) module = nanobind::module_::import_(module_name).release();
  return module.attr(name);
}

/// A function of fusewright/_arrays.py.
inline nanobind::object helper(const char* name) {
  static nanobind::handle module;
  return attributeOf(module, "fusewright._arrays", name);
}

/// A function of fusewright/_torch/tensors.py, which imports PyTorch.
inline nanobind::object torchHelper(const char* name) {
  static nanobind::handle module;
  return attributeOf(module, "fusewright._torch.tensors", name);
}

/// One of PyTorch's private names, from fusewright/_torch/internals.py.
inline nanobind::object torchInternal(const char* name) {
  static nanobind::handle module;
  return attributeOf(module, "fusewright._torch.internals", name);
}

}  // namespace fusewright::python
