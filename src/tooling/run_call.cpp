#include "tooling/run_call.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "execute/as_written.h"
#include "execute/executor.h"

namespace fusewright {

std::vector<Argument> argumentsAt(const Call& call, Device& device) {
  std::vector<Argument> arguments = call.arguments;
  for (Argument& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument)) *tensor = upload(*tensor, device);
  }
  return arguments;
}

std::vector<Tensor> runCall(const Executable& executable, const Call& call, Engine engine,
                            uint64_t seed) {
  RunOptions options{
      .sizes = call.sizes, .random = {seed}, .batch_invariant = call.batch_invariant};
  if (engine == Engine::Reference)
    return runReference(executable.fusion().graph(), call.arguments, options);
  Device& device = engine == Engine::Cpu ? cpuDevice() : CudaDevice::get(0);
  options.place = device.place();
  std::vector<Tensor> outputs = executable.run(argumentsAt(call, device), options);
  executable.synchronize(device.place());
  for (Tensor& output : outputs) output = copyTo(output, Place::cpu());
  return outputs;
}

std::vector<std::string> differencesFromReference(const Fusion& fusion, const Call& call,
                                                  Engine engine, uint64_t seed,
                                                  const std::vector<Tensor>& outputs) {
  DeviceInfo device = engine == Engine::Cpu ? cpuDevice().info() : DeviceInfo();
  device.batch_invariant = call.batch_invariant;
  const Graph& written = fusion.graph();
  const std::vector<Argument> arguments = completeArguments(written, call.arguments);
  const Sizes sizes = bindArguments(written, arguments, call.sizes).sizes;
  const Program program = programFor(written, device, arguments, call.sizes);
  return outputsThatDiffer(written, program.graph, {arguments, sizes, {seed}}, outputs);
}

}  // namespace fusewright
