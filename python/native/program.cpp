#include "program.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "explain/report.h"
#include "helpers.h"
#include "interpreter.h"
#include "spare_blocks.h"
#include "support/library_thread.h"
#include "torch_profiler.h"
#include "torch_tensors.h"

namespace nb = nanobind;

namespace fusewright::python {
namespace {

OpaqueHandler handlerFor(nb::handle function) {
  return [function](int call, const std::vector<Tensor>& operands) {
    const HeldGil gil;
    nb::list buffers;
    for (const Tensor& operand : operands) buffers.append(Buffer{operand});
    std::vector<Tensor> results;
    for (const nb::handle result : function(call, buffers))
      results.push_back(importTorchTensor(result, false));
    return results;
  };
}

/// Takes the results' memory from a function of `gpu_allocator_for`, which the caller keeps alive.
void allocateResultsWith(nb::handle allocate, RunOptions& options) {
  options.allocate_result = [allocate](DType dtype, std::span<const int64_t> shape,
                                       std::span<const int64_t> strides) {
    int64_t span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
    const int element_bytes = Tensor(nullptr, dtype, {}, {}).toDLPack().dtype.bits / 8;
    const HeldGil gil;
    // Importing it makes the call's stream wait for the work that last used this memory.
    const Tensor block = importArray(allocate(span * element_bytes), true);
    return std::shared_ptr<void>(block.owner(), block.data());
  };
}

/// If the seed is an array, the caller must keep it alive during the call.
void setSeed(RunOptions& options, nb::handle seed) {
  if (PyLong_Check(seed.ptr()))
    options.random.seed = PyLong_AsUnsignedLongLongMask(seed.ptr());
  else if (!seed.is_none())
    options.random_in_memory = static_cast<const uint64_t*>(importArray(seed, false).data());
}

/// A report quotes paths and names, which need not be UTF-8.
nb::object textOf(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "backslashreplace");
}

nb::tuple objectsOf(const Report& report) {
  nb::list kernels;
  for (const KernelReport& kernel : report.kernels) {
    kernels.append(nb::make_tuple(textOf(kernel.name), textOf(kernel.scheduler),
                                  textOf(kernel.schedule), textOf(kernel.source)));
  }
  return nb::make_tuple(textOf(asText(report)), textOf(asHtml(report)), kernels);
}

}  // namespace

nb::object Buffer::array() const {
  return exportTorchTensor(tensor, Export::Alias);
}

nb::object Buffer::view(std::vector<int64_t> shape, std::vector<int64_t> strides) const {
  const Tensor view(tensor.data(), tensor.dtype(), std::move(shape), std::move(strides),
                    tensor.place(), tensor.owner());
  if (view.numel() != tensor.numel() ||
      !hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()))
    throw InternalError("a view does not fit the buffer that was handed over");
  return exportTorchTensor(view, Export::Result);
}

void Program::prepare(const nb::tuple& objects, Sizes sizes, std::optional<Place> place,
                      bool wait) const {
  Call call(objects.size());
  try {
    for (const nb::handle object : objects) {
      if (nb::isinstance<nb::tuple>(object))
        call.arguments.emplace_back(withoutData(call.arguments.size(), object, place));
      else
        call.add(object, Access::Read);
    }
  } catch (const UserError& error) {
    blame(call.arguments.size(), error);
  }
  const std::shared_future<void> done = executable_.prepare(
      call.arguments,
      {.sizes = std::move(sizes), .place = place, .batch_invariant = batch_invariant_});
  const ReleasedGil no_gil;
  if (wait) waitInterruptibly(done);
}

nb::tuple Program::explain(const nb::tuple& objects, Sizes sizes,
                           std::optional<Place> place) const {
  Call call(objects.size());
  try {
    for (const nb::handle object : objects) call.add(object, Access::Read);
  } catch (const UserError& error) {
    blame(call.arguments.size(), error);
  }
  return explainArguments(call.arguments, std::move(sizes), place);
}

nb::tuple Program::explainArguments(const std::vector<Argument>& arguments, Sizes sizes,
                                    std::optional<Place> place) const {
  Report report;
  {
    const ReleasedGil no_gil;
    report = explainRun(
        fusion(), arguments,
        {.sizes = std::move(sizes), .place = place, .batch_invariant = batch_invariant_});
  }
  return objectsOf(report);
}

Tensor Program::withoutData(size_t input, nb::handle shape, std::optional<Place> place) const {
  if (input >= facts.input_dtypes.size()) throw UserError("the fusion has no such input");
  return tensorWithoutData(facts.input_dtypes[input], shape, place);
}

Tensor tensorWithoutData(DType dtype, nb::handle shape, std::optional<Place> place) {
  std::vector<int64_t> extents;
  if (!nb::try_cast(shape, extents)) throw UserError("a shape must be a tuple of integers");
  if (!place) throw UserError("it is only a shape, so give the device, such as device='cuda:0'");
  return {nullptr, dtype, extents, stridesOf(Layout::RowMajor, extents), *place};
}

nb::list Program::call(const nb::tuple& objects, std::optional<Sizes> sizes, nb::handle seed,
                       bool check) const {
  Call call(objects.size());
  try {
    for (const nb::handle object : objects) call.add(object, accessTo(call.arguments.size()));
  } catch (const UserError& error) {
    blame(call.arguments.size(), error);
  }
  return finish(std::move(call), objects,
                {.sizes = std::move(sizes).value_or(Sizes()), .check = check}, seed);
}

nb::list Program::finish(Call&& call, const nb::tuple& objects, RunOptions&& options,
                         nb::handle seed, const nb::tuple& out) const {
  const nb::handle like = call.like.is_valid() ? call.like : nb::handle(Py_None);
  const auto is_written = [](int input) { return input >= 0; };
  const bool is_torch = isTorchTensor(like);
  nb::object from_dlpack;
  if (!is_torch)
    from_dlpack =
        helper("importer_for")(like, std::ranges::any_of(facts.written_inputs, is_written));
  nb::object drawn = nb::borrow(seed);
  if (seed.is_none() && facts.draws_random_numbers)
    drawn = is_torch ? torchHelper("random_seed")(like.attr("device")) : helper("random_seed")();
  setSeed(options, drawn);
  options.place = call.place;
  const bool may_be_cupy = !is_torch && call.place.kind == Place::Kind::Cuda;
  const nb::object allocate = may_be_cupy ? helper("gpu_allocator_for")(like) : nb::none();
  if (!allocate.is_none()) allocateResultsWith(allocate, options);

  const ArrayLibrary library = is_torch ? torchLibrary() : ArrayLibrary(like.type());
  nb::list results = writtenInputs(objects);
  const std::vector<Tensor> outputs =
      is_torch ? runForTorch(std::move(call.arguments), std::move(options))
               : run(std::move(call.arguments), library, std::move(options));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i < out.size() && !out[i].is_none()) results[i] = out[i];
    if (results[i].is_none())
      results[i] = exportOutput(i, outputs[i], objects, library, from_dlpack);
  }
  return results;
}

nb::object Program::exportOutput(size_t output, const Tensor& tensor, const nb::tuple& objects,
                                 const ArrayLibrary& library, nb::handle from_dlpack) const {
  const bool is_torch = !from_dlpack.is_valid();
  const int input = facts.viewed_inputs[output];
  if (input < 0) {
    return is_torch ? exportTorchTensor(tensor, Export::Result)
                    : from_dlpack(library.exportArray(tensor));
  }
  if (is_torch && isTorchTensor(objects[input])) return exportTorchTensor(tensor, Export::View);
  const bool read_only = !isWritable(objects[input]);
  const nb::object view = library.exportArray(tensor, read_only);
  if (!is_torch) return from_dlpack(view);
  // PyTorch has no read-only tensors.
  return read_only ? view.attr("clone")() : view;
}

nb::list Program::runGraph(nb::list& objects, std::optional<int> gpu, Sizes sizes, nb::handle seed,
                           nb::handle call_opaque, bool check) const {
  parkThreadAtExit();
  std::vector<Argument> arguments;
  arguments.reserve(objects.size());
  try {
    for (const nb::handle object : objects) {
      const size_t input = arguments.size();
      Tensor tensor = importTorchTensor(object, accessTo(input) == Access::Write);
      // The call would find a wrong dtype too, but only after `objects` has been emptied.
      if (tensor.dtype() != facts.input_dtypes.at(input))
        throw UserError("it has another dtype than the graph was traced with");
      arguments.emplace_back(std::move(tensor));
    }
  } catch (const UserError& error) {
    blame(arguments.size(), error);
  }
  nb::list results = writtenInputs(objects);
  objects.clear();

  RunOptions options{.sizes = std::move(sizes),
                     .place = gpu ? Place::cuda(*gpu) : Place::cpu(),
                     .call_opaque = handlerFor(call_opaque),
                     .check = check};
  setSeed(options, seed);
  std::vector<Tensor> outputs = runForTorch(std::move(arguments), std::move(options));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (facts.written_inputs[i] < 0) results[i] = nb::cast(Buffer{std::move(outputs[i])});
  }
  return results;
}

std::vector<Tensor> Program::runForTorch(std::vector<Argument> arguments,
                                         RunOptions&& options) const {
  options.allocate_result = [place = options.place.value_or(Place::cpu())](
                                DType dtype, std::span<const int64_t> shape,
                                std::span<const int64_t> strides) {
    return allocateTorchResult(place, dtype, shape, strides);
  };
  options.assert_on_device = asserts_for_torch;
  return run(std::move(arguments), torchLibrary(), std::move(options));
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
  std::optional<TorchProfilerRanges> ranges;
  if (place.kind == Place::Kind::Cpu && isTorchProfiling()) ranges.emplace();
  const ReleasedGil no_gil;
  std::vector<Tensor> outputs = executable_.run(std::move(arguments), options);
  // Without the exchange API, the stream on which the library will use the results is unknown.
  if (!library.hasExchangeApi()) executable_.synchronize(place);
  return outputs;
}

nb::list Program::writtenInputs(nb::handle objects) const {
  auto results = nb::steal<nb::list>(PyList_New(std::ssize(facts.written_inputs)));
  if (!results.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < facts.written_inputs.size(); ++i) {
    const int input = facts.written_inputs[i];
    const bool is_given = input >= 0 && std::cmp_less(input, nb::len(objects));
    PyList_SetItem(results.ptr(), i,
                   (is_given ? nb::object(objects[input]) : nb::none()).release().ptr());
  }
  return results;
}

Access Program::accessTo(size_t input) const {
  const auto number = static_cast<int>(input);
  if (std::ranges::count(facts.written_inputs, number) > 0) return Access::Write;
  return std::ranges::count(facts.viewed_inputs, number) > 0 ? Access::View : Access::Read;
}

void Program::blame(size_t input, const UserError& error) const {
  const std::vector<std::string> names = executable_.fusion().inputNames();
  throw UserError("argument '" + (input < names.size() ? names[input] : std::to_string(input)) +
                  "': " + error.what());
}

}  // namespace fusewright::python
