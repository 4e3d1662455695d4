#include "api/run_call.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "execute/executor.h"
#include "simplify/fuse_attention.h"
#include "simplify/simplify.h"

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

Fusion meaningOn(const Fusion& fusion, const Call& call, Engine engine) {
  DeviceInfo device = engine == Engine::Cpu ? cpuDevice().info() : DeviceInfo();
  device.batch_invariant = call.batch_invariant;
  const Libraries libraries =
      programFor(fusion.graph(), device, call.arguments, call.sizes).libraries;
  const Graph simple = fuseStatistics(simplify(fusion.graph()));
  const Graph fused = fuseAttention(simple, libraries);
  // Any other fusion checks the simplifier too.
  return fused.size() == simple.size() ? fusion
                                       : Fusion(std::make_shared<Graph>(removeDeadCode(fused)));
}

}  // namespace fusewright
