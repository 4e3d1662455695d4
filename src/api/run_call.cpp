#include "api/run_call.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "execute/executor.h"

namespace fusewright {

std::vector<Argument> argumentsAt(const Call& call, Device& device) {
  std::vector<Argument> arguments = call.arguments;
  for (Argument& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument)) *tensor = upload(*tensor, device);
  }
  return arguments;
}

std::vector<Tensor> runCall(const Fusion& fusion, const Call& call, Engine engine, uint64_t seed) {
  const RunOptions options{.sizes = call.sizes, .random = {seed}};
  if (engine == Engine::Reference) return runReference(fusion.graph(), call.arguments, options);
  Device& device = engine == Engine::Cpu ? cpuDevice() : CudaDevice::get(0);
  Executor executor(fusion.graph());
  std::vector<Tensor> outputs = executor.run(device, argumentsAt(call, device), options);
  device.synchronize(nullptr);
  executor.raiseIndexErrors();
  for (Tensor& output : outputs) output = copyTo(output, Place::cpu());
  return outputs;
}

}  // namespace fusewright
