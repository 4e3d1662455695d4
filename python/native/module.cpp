// fusewright._native: parses .fuse text and runs it. _native.pyi describes it.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/tooling.h"
#include "arrays.h"
#include "spare_blocks.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusewright::python {
namespace {

Argument argumentOf(nb::handle object, bool writable) {
  if (PyBool_Check(object.ptr())) return Scalar(nb::cast<bool>(object));
  if (PyFloat_Check(object.ptr())) return Scalar(nb::cast<double>(object));
  if (PyComplex_Check(object.ptr())) return Scalar(nb::cast<std::complex<double>>(object));
  if (!PyLong_Check(object.ptr())) return importArray(object, writable);
  int64_t integer = 0;
  if (!nb::try_cast(object, integer)) throw UserError("the integer does not fit in 64 bits");
  return Scalar(integer);
}

/// What a host of opaque calls gets in place of an array, since it may want another shape.
struct Buffer {
  Tensor tensor;
  ArrayLibrary library;

  nb::object array() const { return library.exportArray(tensor); }

  nb::object view(std::vector<int64_t> shape, std::vector<int64_t> strides) const {
    const Tensor view(tensor.data(), tensor.dtype(), std::move(shape), std::move(strides),
                      tensor.place(), tensor.owner());
    if (view.numel() != tensor.numel() ||
        !hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()))
      throw InternalError("a view does not fit the buffer that was handed over");
    return library.exportArray(view);
  }
};

OpaqueHandler handlerFor(nb::handle function, const ArrayLibrary& library) {
  return [function, &library](int call, const std::vector<Tensor>& operands) {
    const nb::gil_scoped_acquire gil;
    nb::list buffers;
    for (const Tensor& operand : operands) buffers.append(Buffer{operand, library});
    std::vector<Tensor> results;
    for (const nb::handle result : function(call, buffers))
      results.push_back(importArray(result, false));
    return results;
  };
}

class Program {
 public:
  explicit Program(const Fusion& fusion)
      : fusion(fusion), facts(callingFactsOf(fusion)), executable_(fusion) {}

  nb::list run(nb::list& objects, nb::handle array_type, std::optional<int> gpu, Sizes sizes,
               nb::handle seed, nb::handle call_opaque, bool check) const {
    const ArrayLibrary library(array_type);
    const Place place = gpu ? Place::cuda(*gpu) : Place::cpu();
    std::vector<Argument> arguments = argumentsOf(objects);
    nb::list results;
    for (const int input : facts.written_inputs)
      results.append(input < 0 || input >= std::ssize(arguments) ? nb::none()
                                                                 : nb::object(objects[input]));
    objects.clear();
    RunOptions options{.sizes = std::move(sizes), .place = place, .check = check};
    if (gpu && library.hasExchangeApi()) {
      options.stream = library.currentStream(place);
      options.allocate =
          withSpareBlocks([&](int64_t bytes) { return library.allocate(bytes, place); });
    }
    if (nb::isinstance<nb::int_>(seed))
      options.random.seed = nb::cast<uint64_t>(seed);
    else
      options.random_in_memory = static_cast<const uint64_t*>(importArray(seed, false).data());
    if (!call_opaque.is_none()) options.call_opaque = handlerFor(call_opaque, library);

    std::vector<Tensor> outputs;
    {
      const nb::gil_scoped_release no_gil;
      outputs = executable_.run(std::move(arguments), options);
      // The stream that such a library goes on with is not known.
      if (!library.hasExchangeApi()) executable_.synchronize(place);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (facts.written_inputs[i] >= 0) continue;
      Buffer output{std::move(outputs[i]), library};
      results[i] = call_opaque.is_none() ? output.array() : nb::cast(std::move(output));
    }
    return results;
  }

  const Fusion fusion;
  const CallingFacts facts;

 private:
  std::vector<Argument> argumentsOf(const nb::list& objects) const {
    std::vector<Argument> arguments;
    for (const nb::handle object : objects) {
      const size_t input = arguments.size();
      try {
        arguments.push_back(argumentOf(
            object, std::ranges::count(facts.written_inputs, static_cast<int>(input)) > 0));
      } catch (const UserError& error) {
        const std::vector<std::string> names = fusion.inputNames();
        throw UserError("argument '" +
                        (input < names.size() ? names[input] : std::to_string(input)) +
                        "': " + error.what());
      }
    }
    return arguments;
  }

  Executable executable_;
};

}  // namespace
}  // namespace fusewright::python

NB_MODULE(_native, module) {
  using namespace fusewright;
  using python::Buffer;
  using python::Program;
  const nb::exception<UserError> user_error(module, "UserError", PyExc_ValueError);
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  const nb::exception<InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);

  // Programs live in PyTorch's caches until the process ends.
  nb::set_leak_warnings(false);
  nb::class_<Buffer>(module, "Buffer").def("array", &Buffer::array).def("view", &Buffer::view);
  nb::class_<Program>(module, "Program")
      .def_prop_ro("input_names", [](const Program& self) { return self.fusion.inputNames(); })
      .def_prop_ro("written_inputs", [](const Program& self) { return self.facts.written_inputs; })
      .def_prop_ro("draws_random_numbers",
                   [](const Program& self) { return self.facts.draws_random_numbers; })
      .def("run", &Program::run, "arguments"_a, "array_type"_a, "gpu"_a.none(), "sizes"_a, "seed"_a,
           "call_opaque"_a = nb::none(), "check"_a = false);
  module.def("parse", [](const std::string& text, const std::string& file_name) {
    return Program(parseFusion(text, file_name));
  });
  module.def("load", [](const std::filesystem::path& path) { return Program(loadFusion(path)); });
  module.def("function_names", &functionNames);
}
