#include "program.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "helpers.h"
#include "interpreter.h"
#include "spare_blocks.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

OpaqueHandler handlerFor(nb::handle function, const ArrayLibrary& library) {
  return [function, &library](int call, const std::vector<Tensor>& operands) {
    const HeldGil gil;
    nb::list buffers;
    for (const Tensor& operand : operands) buffers.append(Buffer{operand, library});
    std::vector<Tensor> results;
    for (const nb::handle result : function(call, buffers))
      results.push_back(importArray(result, false));
    return results;
  };
}

/// The caller keeps an array alive.
void setSeed(RunOptions& options, nb::handle seed) {
  if (PyLong_Check(seed.ptr()))
    options.random.seed = PyLong_AsUnsignedLongLongMask(seed.ptr());
  else if (!seed.is_none())
    options.random_in_memory = static_cast<const uint64_t*>(importArray(seed, false).data());
}

}  // namespace

nb::object Buffer::view(std::vector<int64_t> shape, std::vector<int64_t> strides) const {
  Tensor view(tensor.data(), tensor.dtype(), std::move(shape), std::move(strides), tensor.place(),
              tensor.owner());
  if (view.numel() != tensor.numel() ||
      !hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()))
    throw InternalError("a view does not fit the buffer that was handed over");
  return library.exportArray(std::move(view));
}

void Program::prepare(const nb::tuple& objects, Sizes sizes, std::optional<Place> place,
                      bool wait) const {
  Call call(objects.size());
  try {
    for (const nb::handle object : objects) {
      if (nb::isinstance<nb::tuple>(object))
        call.arguments.emplace_back(withoutData(call.arguments.size(), object, place));
      else
        call.add(object, false);
    }
  } catch (const UserError& error) {
    blame(call.arguments.size(), error);
  }
  const std::shared_future<void> done = executable_.prepare(
      call.arguments,
      {.sizes = std::move(sizes), .place = place, .batch_invariant = batch_invariant_});
  const ReleasedGil no_gil;
  if (wait) done.get();
}

Tensor Program::withoutData(size_t input, nb::handle shape, std::optional<Place> place) const {
  std::vector<int64_t> extents;
  if (input >= facts.input_dtypes.size()) throw UserError("the fusion has no such input");
  if (!nb::try_cast(shape, extents)) throw UserError("a shape must be a tuple of integers");
  if (!place) throw UserError("it is only a shape, so give the device, such as device='cuda:0'");
  return {nullptr, facts.input_dtypes[input], extents, stridesOf(Layout::RowMajor, extents),
          *place};
}

nb::list Program::call(const nb::tuple& objects, std::optional<Sizes> sizes, nb::handle seed,
                       bool check) const {
  Call call(objects.size());
  try {
    for (const nb::handle object : objects) call.add(object, writes(call.arguments.size()));
  } catch (const UserError& error) {
    blame(call.arguments.size(), error);
  }
  return finish(std::move(call), objects,
                {.sizes = std::move(sizes).value_or(Sizes()), .check = check}, seed);
}

nb::list Program::finish(Call&& call, const nb::tuple& objects, RunOptions&& options,
                         nb::handle seed) const {
  const nb::handle like = call.like.is_valid() ? call.like : nb::handle(Py_None);
  const auto is_written = [](int input) { return input >= 0; };
  const bool is_torch = isTorchTensor(like);
  nb::object from_dlpack;
  if (!is_torch)
    from_dlpack =
        helper("importer_for")(like, std::ranges::any_of(facts.written_inputs, is_written));
  const nb::object drawn =
      seed.is_none() && facts.draws_random_numbers ? helper("seed_for")(like) : nb::borrow(seed);
  setSeed(options, drawn);
  options.place = call.place;

  const ArrayLibrary library = is_torch ? torchLibrary() : ArrayLibrary(like.type());
  nb::list results = writtenInputs(objects);
  std::vector<Tensor> outputs = run(std::move(call.arguments), library, std::move(options));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!results[i].is_none()) continue;
    const nb::object array = library.exportArray(withOwner(std::move(outputs[i]), objects));
    results[i] = from_dlpack.is_valid() ? from_dlpack(array) : array;
  }
  return results;
}

nb::list Program::runGraph(nb::list& objects, nb::handle array_type, std::optional<int> gpu,
                           Sizes sizes, nb::handle seed, nb::handle call_opaque, bool check) const {
  std::vector<Argument> arguments;
  arguments.reserve(objects.size());
  try {
    for (const nb::handle object : objects)
      arguments.push_back(argumentOf(object, writes(arguments.size())));
  } catch (const UserError& error) {
    blame(arguments.size(), error);
  }
  nb::list results = writtenInputs(objects);
  objects.clear();

  const ArrayLibrary library(array_type);
  RunOptions options{.sizes = std::move(sizes),
                     .place = gpu ? Place::cuda(*gpu) : Place::cpu(),
                     .call_opaque = handlerFor(call_opaque, library),
                     .check = check};
  setSeed(options, seed);
  std::vector<Tensor> outputs = run(std::move(arguments), library, std::move(options));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (facts.written_inputs[i] < 0) results[i] = nb::cast(Buffer{std::move(outputs[i]), library});
  }
  return results;
}

std::vector<Tensor> Program::run(std::vector<Argument> arguments, const ArrayLibrary& library,
                                 RunOptions&& options) const {
  const Place place = options.place.value_or(Place::cpu());
  SpareBlocks blocks([&library, place](int64_t bytes) { return library.allocate(bytes, place); });
  if (place.kind == Place::Kind::Cuda && library.hasExchangeApi()) {
    options.stream = library.currentStream(place);
    options.allocate = [&blocks](int64_t bytes) { return blocks.allocate(bytes); };
  }
  options.batch_invariant = batch_invariant_;
  const ReleasedGil no_gil;
  std::vector<Tensor> outputs = executable_.run(std::move(arguments), options);
  // The stream that such a library goes on with is not known.
  if (!library.hasExchangeApi()) executable_.synchronize(place);
  return outputs;
}

nb::list Program::writtenInputs(nb::handle objects) const {
  auto results = nb::steal<nb::list>(PyList_New(std::ssize(facts.written_inputs)));
  if (!results.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < facts.written_inputs.size(); ++i) {
    const int input = facts.written_inputs[i];
    const bool is_given = input >= 0 && std::cmp_less(input, nb::len(objects));
    PyList_SET_ITEM(results.ptr(), i,
                    (is_given ? nb::object(objects[input]) : nb::none()).release().ptr());
  }
  return results;
}

bool Program::writes(size_t input) const {
  return std::ranges::count(facts.written_inputs, static_cast<int>(input)) > 0;
}

void Program::blame(size_t input, const UserError& error) const {
  const std::vector<std::string> names = executable_.fusion().inputNames();
  throw UserError("argument '" + (input < names.size() ? names[input] : std::to_string(input)) +
                  "': " + error.what());
}

}  // namespace fusewright::python
