// Gives the PyTorch backend the rules by which models are replayed. _native.pyi describes them.
#pragma once

#include <nanobind/nanobind.h>

namespace fusewright::python {

void bindReplays(nanobind::module_& module);

}  // namespace fusewright::python
