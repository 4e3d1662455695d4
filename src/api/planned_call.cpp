#include "api/planned_call.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "cuda/nvrtc.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {
namespace {

DeviceInfo infoOf(const Chip& chip) {
  if (chip.is_cpu) return cpuInfo(chip.arch);
  if (!chip.arch.empty()) return knownDevice(chip.arch);
  return whyNoGpu() ? DeviceInfo() : CudaDevice::get(0).info();
}

}  // namespace

PlannedCall::PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip)
    : device(infoOf(chip)), program(fusion.graph()) {
  plan = makePlan(program, bindArguments(program.graph, call.arguments, call.sizes),
                  factsOf(program.graph, call.arguments, Place::cpu()), device);
}

int64_t PlannedCall::leastBytes() const {
  const Graph& graph = program.graph;
  const auto bytes_of = [&](NodeId id) {
    return packedBytes(graph[id].dtype, numelOf(plan.binding.shapes[id]));
  };
  llvm::DenseMap<BufferId, int64_t> loaded;
  for (const Step& step : plan.steps) {
    for (const AccessInfo& access : step.runtime.accesses)
      loaded[access.buffer] += access.is_store ? 0 : access.bytes;
  }
  int64_t bytes = 0;
  for (const Input& input : graph.inputs)
    bytes += std::min(loaded.lookup(input.node), bytes_of(input.node));
  for (const Output& output : graph.outputs)
    bytes += output.kind == Output::Kind::View ? 0 : bytes_of(output.node);
  return bytes;
}

std::string compileCall(const Fusion& fusion, const Call& call, const Chip& chip, Emit emit) {
  const PlannedCall planned(fusion, call, chip);
  if (chip.is_cpu) {
    std::string text;
    for (const Step& step : planned.plan.steps) text += compileForCpu(step.kernel, chip.arch, emit);
    return text;
  }
  std::vector<KernelSource> kernels;
  for (const Action& action : planned.plan.actions) {
    if (!action.steps.empty()) kernels.push_back(emitCuda(planned.plan.kernelsOf(action)));
  }
  std::string source = translationUnit(kernels);
  if (emit == Emit::Cuda) return source;
  CompiledModule module = compileCuda(source, planned.device);
  return std::move(emit == Emit::Ptx ? module.ptx : module.cubin);
}

}  // namespace fusewright
