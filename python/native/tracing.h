// The Tracer, and the handles of its values, for fusewright/_trace.py.
#pragma once

#include <nanobind/nanobind.h>

namespace fusewright::python {

void bindTracing(nanobind::module_& module);

}  // namespace fusewright::python
