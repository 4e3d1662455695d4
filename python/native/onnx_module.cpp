// fusewright._onnx: runs ONNX models. Only those who import it load protobuf. _onnx.pyi describes
// it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "onnx/loaded_model.h"
#include "program.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

Call callOf(const LoadedModel& model, const nb::tuple& objects) {
  Call call(objects.size());
  for (const nb::handle object : objects) {
    const size_t number = call.arguments.size();
    try {
      call.add(object, model.isWritten(number) ? Access::Write : Access::Read);
    } catch (const UserError& error) {
      throw UserError("input '" + model.inputs().at(number).name + "': " + error.what());
    }
  }
  return call;
}

/// The options for the fusions before the last, whose results Python never sees.
RunOptions optionsOf(const Call& call, uint64_t seed) {
  const ArrayLibrary library(call.like.is_valid() ? call.like.type() : nb::none().type());
  const bool has_stream = call.place.kind == Place::Kind::Cuda && library.hasExchangeApi();
  return {.place = call.place,
          .stream = has_stream ? library.currentStream(call.place) : nullptr,
          .random = {seed}};
}

/// `out` has an array or None for each of the first outputs.
std::vector<std::optional<Tensor>> givenOutputs(const LoadedModel& model, const nb::tuple& out) {
  std::vector<std::optional<Tensor>> tensors(out.size());
  for (size_t number = 0; number < out.size(); ++number) {
    if (out[number].is_none()) continue;
    try {
      Call written(1);
      written.add(out[number], Access::Write);
      const auto* tensor = std::get_if<Tensor>(written.arguments.data());
      if (tensor == nullptr) throw UserError("it must be an array");
      tensors[number] = *tensor;
    } catch (const UserError& error) {
      throw UserError("out['" + model.outputs().at(number).name + "']: " + error.what());
    }
  }
  return tensors;
}

nb::list callModel(LoadedModel& model, const nb::tuple& objects, const nb::tuple& out,
                   uint64_t seed) {
  Call call = callOf(model, objects);
  std::vector<std::optional<Tensor>> outputs = givenOutputs(model, out);
  RunOptions options = optionsOf(call, seed);
  onnx::StageCall last = [&] {
    const ReleasedGil no_gil;
    return model.lastCall(call.arguments, options);
  }();
  Program program(last.executable, /*batch_invariant=*/false);
  // A server must outlive a bad request.
  program.asserts_for_torch = false;
  call.arguments = std::move(last.arguments);
  return program.finish(
      std::move(call), objects,
      {.sizes = std::move(last.sizes), .random = options.random, .outputs = std::move(outputs)},
      nb::int_(seed), out);
}

nb::list explainModel(LoadedModel& model, const nb::tuple& objects) {
  const Call call = callOf(model, objects);
  RunOptions options = optionsOf(call, 0);
  std::vector<onnx::StageCall> stages;
  {
    const ReleasedGil no_gil;
    stages = model.allCalls(call.arguments, runnerFor(call.arguments, options));
  }
  nb::list reports;
  for (const onnx::StageCall& stage : stages)
    reports.append(Program(stage.executable, false)
                       .explainArguments(stage.arguments, stage.sizes, call.place));
  return reports;
}

void prepareModel(LoadedModel& model, const nb::tuple& objects, std::optional<Place> place,
                  bool wait) {
  Call call(objects.size());
  for (const nb::handle object : objects) {
    const TensorInfo& input = model.inputs().at(call.arguments.size());
    try {
      if (nb::isinstance<nb::tuple>(object))
        call.arguments.emplace_back(tensorWithoutData(*input.dtype, object, place));
      else
        call.add(object, Access::Read);
    } catch (const UserError& error) {
      throw UserError("input '" + input.name + "': " + error.what());
    }
  }
  if (const std::optional<onnx::StageCall> first = model.firstCall(call.arguments))
    Program(first->executable, false).prepare(objects, first->sizes, place, wait);
}

/// The file's parser does not check that a name is UTF-8.
nb::object decoded(const std::string& name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape");
}

nb::list described(const std::vector<TensorInfo>& infos) {
  nb::list rows;
  for (const TensorInfo& info : infos) {
    nb::list extents;
    for (const Extent& extent : info.shape.value_or(Shape()))
      extents.append(extent.constant() ? nb::cast(*extent.constant()) : nb::cast(extent.str()));
    std::string dtype(info.dtype ? dtypeName(*info.dtype) : "");
    if (info.is_unsigned) dtype[0] = 'u';
    rows.append(nb::make_tuple(decoded(info.name), info.dtype ? nb::cast(dtype) : nb::none(),
                               info.shape ? nb::object(nb::tuple(extents)) : nb::none()));
  }
  return rows;
}

using SizeTexts = std::map<std::string, std::string>;

void loadBytes(LoadedModel* model, const nb::bytes& contents, const onnx::Names& outputs,
               const SizeTexts& sizes, bool in_place_cache) {
  new (model) LoadedModel(std::as_bytes(std::span(contents.c_str(), contents.size())),
                          {outputs, sizes, in_place_cache});
}

void loadFile(LoadedModel* model, const std::filesystem::path& path, const onnx::Names& outputs,
              const SizeTexts& sizes, bool in_place_cache) {
  new (model) LoadedModel(path, {outputs, sizes, in_place_cache});
}

}  // namespace
}  // namespace fusewright::python

NB_MODULE(_onnx, module) {
  using fusewright::LoadedModel;
  using namespace fusewright::python;
  nb::class_<LoadedModel>(module, "Model")
      .def("__init__", loadBytes)
      .def("__init__", loadFile)
      .def_prop_ro("inputs", [](const LoadedModel& model) { return described(model.inputs()); })
      .def_prop_ro("outputs", [](const LoadedModel& model) { return described(model.outputs()); })
      .def("call", callModel)
      .def("prepare", prepareModel, nb::arg("arguments"), nb::arg("place").none(), nb::arg("wait"))
      .def("explain", explainModel);
}
