// fusewright._onnx: runs ONNX models. Only those who import it load protobuf. _onnx.pyi describes
// it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "onnx/loaded_model.h"
#include "program.h"

namespace nb = nanobind;

namespace fusewright::python {

static nb::list callModel(LoadedModel& model, const nb::tuple& objects) {
  Call call(objects.size());
  for (const nb::handle object : objects) call.add(object, false);
  const ArrayLibrary library(call.like.is_valid() ? call.like.type() : nb::none().type());
  const bool has_stream = call.place.kind == Place::Kind::Cuda && library.hasExchangeApi();
  LoadedModel::Bound bound = model.bind(std::move(call.arguments), call.place,
                                        has_stream ? library.currentStream(call.place) : nullptr);
  call.arguments = std::move(bound.arguments);
  return Program(std::move(bound.executable), false)
      .finish(std::move(call), objects, {}, nb::none());
}

}  // namespace fusewright::python

NB_MODULE(_onnx, module) {
  using fusewright::LoadedModel;
  nb::class_<LoadedModel>(module, "Model")
      .def(nb::init<const std::filesystem::path&>())
      .def_prop_ro("input_names", &LoadedModel::inputNames)
      .def_prop_ro("output_names", &LoadedModel::outputNames)
      .def("call", &fusewright::python::callModel);
}
