// fusewright._onnx: runs ONNX models. Only those who import it load protobuf. _onnx.pyi describes
// it.
#include <nanobind/stl/filesystem.h>

#include "onnx/loaded_model.h"
#include "program.h"

namespace nb = nanobind;

namespace fusewright::python {

static Call callOf(const nb::tuple& objects) {
  Call call(objects.size());
  for (const nb::handle object : objects) call.add(object, Access::Read);
  return call;
}

static Program programFor(LoadedModel& model, const Call& call) {
  const ArrayLibrary library(call.like.is_valid() ? call.like.type() : nb::none().type());
  const bool has_stream = call.place.kind == Place::Kind::Cuda && library.hasExchangeApi();
  void* stream = has_stream ? library.currentStream(call.place) : nullptr;
  return {model.executableFor(call.arguments, stream), false};
}

static nb::list callModel(LoadedModel& model, const nb::tuple& objects) {
  Call call = callOf(objects);
  Program program = programFor(model, call);
  // A server must outlive a bad request.
  program.asserts_for_torch = false;
  return program.finish(std::move(call), objects, {}, nb::none());
}

static nb::tuple explainModel(LoadedModel& model, const nb::tuple& objects) {
  return programFor(model, callOf(objects)).explain(objects, {}, std::nullopt);
}

/// The file's parser does not check that they are UTF-8.
static nb::list decoded(const std::vector<std::string>& names) {
  nb::list texts;
  for (const std::string& name : names)
    texts.append(nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape"));
  return texts;
}

}  // namespace fusewright::python

NB_MODULE(_onnx, module) {
  using fusewright::LoadedModel;
  using fusewright::python::decoded;
  nb::class_<LoadedModel>(module, "Model")
      .def(nb::init<const std::filesystem::path&>())
      .def_prop_ro("input_names",
                   [](const LoadedModel& model) { return decoded(model.inputNames()); })
      .def_prop_ro("output_names",
                   [](const LoadedModel& model) { return decoded(model.outputNames()); })
      .def("call", &fusewright::python::callModel)
      .def("explain", &fusewright::python::explainModel);
}
