// fusewright._native: parses .fuse text and runs it. _native.pyi describes it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "program.h"
#include "traces.h"

namespace nb = nanobind;
using namespace nb::literals;

NB_MODULE(_native, module) {
  using namespace fusewright;
  using python::Buffer;
  using python::Program;
  using python::Traces;
  const nb::exception<UserError> user_error(module, "UserError", PyExc_ValueError);
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  const nb::exception<InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);

  // Programs live in PyTorch's caches until the process ends.
  nb::set_leak_warnings(false);
  nb::class_<Buffer>(module, "Buffer").def("array", &Buffer::array).def("view", &Buffer::view);
  nb::class_<Program>(module, "Program")
      .def_prop_ro("written_inputs", [](const Program& self) { return self.facts.written_inputs; })
      .def_prop_ro("draws_random_numbers",
                   [](const Program& self) { return self.facts.draws_random_numbers; })
      .def("call", &Program::call, "arguments"_a, "sizes"_a.none(), "seed"_a.none(), "check"_a)
      .def("run_graph", &Program::runGraph, "arguments"_a, "array_type"_a, "gpu"_a.none(),
           "sizes"_a, "seed"_a, "call_opaque"_a, "check"_a);
  nb::class_<Traces>(module, "Traces").def(nb::init<>()).def("call", &Traces::call);
  module.def("parse", [](const std::string& text, const std::string& file_name) {
    return Program(parseFusion(text, file_name));
  });
  module.def("load", [](const std::filesystem::path& path) { return Program(loadFusion(path)); });
  module.def("function_names", &functionNames);
}
