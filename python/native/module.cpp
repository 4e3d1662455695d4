// fusewright._native: builds fusions and runs them. _native.pyi describes it.
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/products.h"
#include "api/snapshot.h"
#include "fusewright/counters.h"
#include "fusewright/kernel_timer.h"
#include "helpers.h"
#include "interpreter.h"
#include "plain_graph.h"
#include "program.h"
#include "replays.h"
#include "traces.h"
#include "tracing.h"

namespace nb = nanobind;
using namespace nb::literals;

static nb::dict countersByName() {
  const fusewright::Counters counters = fusewright::counters();
  nb::dict result;
  result["kernels_compiled"] = counters.kernels_compiled;
  result["memory_hits"] = counters.memory_hits;
  result["disk_hits"] = counters.disk_hits;
  result["compile_seconds"] = counters.compile_seconds;
  return result;
}

/// Python may free an object late, or on any thread, so it ends a timer explicitly.
struct StoppableTimer {
  std::optional<fusewright::KernelTimer> running{std::in_place};
};

static nb::list timesOf(const StoppableTimer& timer) {
  const std::vector<fusewright::KernelTime> times = [&] {
    const fusewright::python::ReleasedGil no_gil;
    return timer.running.value().times();
  }();
  nb::list rows;
  for (const auto& [name, result, microseconds] : times)
    rows.append(nb::make_tuple(name, nb::bytes(result.data(), result.size()), microseconds));
  return rows;
}

/// Its message may quote a path or a damaged file, neither of which need be UTF-8.
template <class Error>
static void raiseUserError(const std::exception_ptr& thrown, void* type) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  const nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
}

/// The error is also what Python raises for the same cause, and a RuntimeError, which is what eager
/// PyTorch raises for most ops.
template <class Error>
static void addFaultError(nb::module_& module, const char* name, nb::handle builtin) {
  const nb::tuple bases =
      nb::make_tuple(module.attr("UserError"), builtin, nb::handle(PyExc_RuntimeError));
  const nb::exception<Error> type(module, name, bases);
  nb::register_exception_translator(raiseUserError<Error>, type.ptr());
}

/// PyTorch's users catch its own class for a lack of memory.
static void raiseDeviceError(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const fusewright::DeviceError& error) {
  const nb::object type = fusewright::python::helper("device_error_type")(error.what());
  PyErr_SetString(type.ptr(), error.what());
}

NB_MODULE(_native, module) {
  using namespace fusewright;
  using python::Buffer;
  using python::PlainGraph;
  using python::Program;
  using python::Traces;
  const nb::exception<UserError> user_error(module, "UserError", PyExc_ValueError);
  nb::register_exception_translator(raiseUserError<UserError>, user_error.ptr());
  addFaultError<IndexError>(module, "IndexOutOfRangeError", PyExc_IndexError);
  addFaultError<ZeroDivisionError>(module, "DivisionByZeroError", PyExc_ZeroDivisionError);
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  nb::register_exception_translator(raiseDeviceError);
  const nb::exception<InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);

  python::connectLibraryToInterpreter();
  // Programs live in PyTorch's caches until the process ends.
  nb::set_leak_warnings(false);
  nb::class_<Place>(module, "Place")
      .def_static("cpu", &Place::cpu)
      .def_static("cuda", &Place::cuda);
  nb::class_<Buffer>(module, "Buffer").def("array", &Buffer::array).def("view", &Buffer::view);
  nb::class_<Program>(module, "Program")
      .def_prop_ro("written_inputs", [](const Program& self) { return self.facts.written_inputs; })
      .def_prop_ro("draws_random_numbers",
                   [](const Program& self) { return self.facts.draws_random_numbers; })
      .def_prop_ro("batch_invariant", &Program::isBatchInvariant)
      .def_prop_ro("text", &Program::text)
      .def("snapshot", [](const Program& self) { return snapshotOf(self.fusion()); })
      .def("survey_products",
           [](const Program& self, Place place) {
             const ProductSurvey survey = surveyProducts(self.fusion(), place);
             return std::pair(survey.rewritten, survey.unfused_attention);
           })
      .def("prepare", &Program::prepare, "arguments"_a, "sizes"_a, "place"_a.none(), "wait"_a)
      .def("explain", &Program::explain, "arguments"_a, "sizes"_a, "place"_a.none())
      .def("call", &Program::call, "arguments"_a, "sizes"_a.none(), "seed"_a.none(), "check"_a)
      .def("run_graph", &Program::runGraph, "arguments"_a, "gpu"_a.none(), "sizes"_a, "seed"_a,
           "call_opaque"_a, "check"_a);
  nb::class_<PlainGraph>(module, "PlainGraph")
      .def(nb::init<Program, std::optional<int>, std::vector<size_t>,
                    std::vector<PlainGraph::ShapeAndStrides>, bool>(),
           "program"_a, "gpu"_a.none(), "slots"_a, "layouts"_a, "check"_a)
      .def("call", &PlainGraph::call);
  nb::class_<Traces>(module, "Traces").def(nb::init<>()).def("call", &Traces::call);
  nb::class_<StoppableTimer>(module, "KernelTimer")
      .def(nb::init<>())
      .def("times", timesOf)
      .def("stop", [](StoppableTimer& self) { self.running.reset(); });
  python::bindTracing(module);
  python::bindReplays(module);
  module.def("parse",
             [](const std::string& text, const std::string& file_name, bool batch_invariant) {
               return Program(Executable(parseFusion(text, file_name)), batch_invariant);
             });
  module.def("restore", [](const std::string& snapshot, bool batch_invariant) {
    return Program(Executable(restoreFusion(snapshot)), batch_invariant);
  });
  module.def("load", [](const std::filesystem::path& path, bool batch_invariant) {
    return Program(Executable::load(path), batch_invariant);
  });
  module.def("counters", &countersByName,
             "What compiling has cost the process, and what the kernel caches have saved it.");
  module.def("matmul_padding", &paddingOfMatmul);
  module.def("describe_functions", &describeFunctions);
  module.attr("version") = FUSEWRIGHT_VERSION;
}
