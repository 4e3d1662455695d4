// The Python functions that the extension leaves rare cases to.
#pragma once

#include <nanobind/nanobind.h>

namespace fusewright::python {

/// A function of fusewright/_arrays.py.
inline nanobind::object helper(const char* name) {
  // The GIL guards it. A guarded initializer could deadlock, since an import may release the GIL.
  static nanobind::handle module;
  if (!module.is_valid()) module = nanobind::module_::import_("fusewright._arrays").release();
  return module.attr(name);
}

}  // namespace fusewright::python
