#include "fusewright/executable.h"

#include "api/call_arguments.h"
#include "api/cpu_back_end.h"
#include "api/given_outputs.h"
#include "cuda/cuda_device.h"
#include "execute/background.h"
#include "execute/executor.h"
#include "simplify/arrange_weights.h"
#include "support/files.h"

namespace fusewright {
namespace {

/// Returns null if the reference evaluator must run the call.
Device* deviceAt(Place place) {
  if (place.kind == Place::Kind::Cuda) return &CudaDevice::get(place.index);
  return hasCpuBackEnd() ? &cpuDevice() : nullptr;
}

Fusion withArrangedWeights(const Fusion& fusion) {
  if (fusion.graph().weights.empty()) return fusion;
  return Fusion(std::make_shared<const Graph>(arrangeWeights(fusion.graph())));
}

/// The bundle's fusion, with its default sizes moved into the ranges that the bundle serves.
Fusion fusionOf(const Bundle& bundle) {
  auto graph = std::make_shared<Graph>(sourceGraphOf(bundle.source, bundle.graph));
  for (const auto& [name, range] : bundle.ranges) {
    int64_t& size = graph->default_sizes.try_emplace(name, range.high).first->second;
    if (!range.contains(size)) size = range.high;
  }
  return Fusion(std::move(graph));
}

}  // namespace

Executable::Executable(const Fusion& fusion)
    : fusion_(withArrangedWeights(fusion)),
      executor_(std::make_shared<Executor>(fusion_.graph())) {}

Executable Executable::load(const std::filesystem::path& path) {
  std::string contents = readFile(path, bundle_magic);
  if (!isBundle(contents)) return Executable(parseFusion(contents, path.string()));
  const auto bundle =
      std::make_shared<const Bundle>(decodeBundle(std::move(contents), path.string()));
  Executable executable(fusionOf(*bundle));
  executable.executor_ = std::make_shared<Executor>(executable.fusion_.graph(), bundle);
  return executable;
}

std::vector<Tensor> Executable::run(std::vector<Argument>&& arguments,
                                    const RunOptions& options) const {
  Device* device = deviceAt(placeOfCall(arguments, options));
  if (device == nullptr || !options.outputs.empty()) return run(std::as_const(arguments), options);
  return executor_->run(*device, arguments, options, &arguments);
}

std::vector<Tensor> Executable::run(const std::vector<Argument>& arguments,
                                    const RunOptions& options) const {
  Device* device = deviceAt(placeOfCall(arguments, options));
  const auto run_with = [&](const RunOptions& chosen) {
    return device != nullptr ? executor_->run(*device, arguments, chosen)
                             : runReference(fusion_.graph(), arguments, chosen);
  };
  if (options.outputs.empty()) return run_with(options);
  return runWithGivenOutputs(fusion_, arguments, options, run_with);
}

std::shared_future<void> Executable::prepare(const std::vector<Argument>& arguments,
                                             const RunOptions& options) const {
  const Graph& graph = fusion_.graph();
  const Place place = placeOfCall(arguments, options);
  Device* device = deviceAt(place);
  const std::vector<Argument> complete = completeArguments(graph, arguments);
  // These two throw for a wrong argument now, before the work moves to the background.
  factsOf(graph, complete, place);
  bindArguments(graph, complete, options.sizes);
  const RunOptions copied{.sizes = options.sizes, .batch_invariant = options.batch_invariant};
  return runInBackground(
      [executor = executor_, device, unowned = withoutOwners(arguments), copied] {
        if (device != nullptr) executor->prepare(*device, unowned, copied);
      });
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
