#include "fusewright/executable.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "execute/executor.h"
#include "support/files.h"

namespace fusewright {
namespace {

Place placeOfCall(const std::vector<Argument>& arguments, const RunOptions& options) {
  if (options.place) return *options.place;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->place().kind == Place::Kind::Cuda) return tensor->place();
  }
  return Place::cpu();
}

/// Null for the reference evaluator.
Device* deviceAt(Place place) {
  if (place.kind == Place::Kind::Cuda) return &CudaDevice::get(place.index);
  return hasCpuBackEnd() ? &cpuDevice() : nullptr;
}

}  // namespace

Executable::Executable(const Fusion& fusion)
    : fusion_(fusion), executor_(std::make_shared<Executor>(fusion.graph())) {}

Executable Executable::load(const std::filesystem::path& path) {
  const std::string contents = readFile(path);
  if (!isBundle(contents)) return Executable(parseFusion(contents, path.string()));
  const auto bundle = std::make_shared<const Bundle>(decodeBundle(contents, path.string()));
  Executable executable(parseFusion(bundle->source, bundle->graph.file_name));
  executable.executor_ = std::make_shared<Executor>(executable.fusion_.graph(), bundle);
  return executable;
}

std::vector<Tensor> Executable::run(std::vector<Argument>&& arguments,
                                    const RunOptions& options) const {
  Device* device = deviceAt(placeOfCall(arguments, options));
  if (device == nullptr) return runReference(fusion_.graph(), arguments, options);
  return executor_->run(*device, arguments, options, &arguments);
}

std::vector<Tensor> Executable::run(const std::vector<Argument>& arguments,
                                    const RunOptions& options) const {
  Device* device = deviceAt(placeOfCall(arguments, options));
  if (device == nullptr) return runReference(fusion_.graph(), arguments, options);
  return executor_->run(*device, arguments, options);
}

std::shared_future<void> Executable::prepare(const std::vector<Argument>& arguments,
                                             const RunOptions& options) const {
  if (Device* device = deviceAt(placeOfCall(arguments, options)))
    return executor_->prepareInBackground(*device, arguments, options);
  bindArguments(fusion_.graph(), completeArguments(fusion_.graph(), arguments), options.sizes);
  std::promise<void> nothing_to_compile;
  nothing_to_compile.set_value();
  return nothing_to_compile.get_future();
}

void Executable::synchronize(Place place, void* stream) const {
  if (place.kind == Place::Kind::Cuda) CudaDevice::get(place.index).synchronize(stream);
  executor_->raiseIndexErrors();
}

int cudaDeviceCount() {
  try {
    return CudaDevice::count();
  } catch (const DeviceError&) {
    return 0;
  }
}

Tensor copyTo(const Tensor& tensor, Place place, void* stream) {
  const Place from = tensor.place();
  if (from == place) return tensor;
  if (from.kind == Place::Kind::Cpu) return upload(tensor, CudaDevice::get(place.index), stream);
  return copyTo(download(tensor, CudaDevice::get(from.index), stream), place);
}

}  // namespace fusewright
