#include "tooling/planned_call.h"

#include "api/cpu_back_end.h"
#include "cuda/cuda_device.h"
#include "cuda/nvrtc.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {

static DeviceInfo factsOf(const Chip& chip) {
  if (chip.is_cpu) return cpuInfo(chip.arch);
  if (!chip.arch.empty()) return knownDevice(chip.arch);
  return whyNoGpu() ? DeviceInfo() : CudaDevice::get(0).info();
}

DeviceInfo infoOf(const Chip& chip, bool batch_invariant) {
  DeviceInfo info = factsOf(chip);
  info.batch_invariant = batch_invariant;
  return info;
}

void tryToEmit(const Plan& plan, const Chip& chip) {
  for (const KernelGroup& launch : plan.launches()) {
    if (chip.is_cpu)
      emitForCpu(*launch[0], chip.arch);
    else
      emitCuda(launch);
  }
}

static DeviceInfo infoAt(Place place, bool batch_invariant) {
  DeviceInfo info =
      place.kind == Place::Kind::Cuda ? CudaDevice::get(place.index).info() : cpuDevice().info();
  info.batch_invariant = batch_invariant;
  return info;
}

PlannedCall::PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip)
    : PlannedCall(fusion, call, chip, infoOf(chip, call.batch_invariant), Place::cpu()) {}

PlannedCall::PlannedCall(const Fusion& fusion, const Call& call, Place place)
    : PlannedCall(fusion, call, {.is_cpu = place.kind == Place::Kind::Cpu},
                  infoAt(place, call.batch_invariant), place) {}

PlannedCall::PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip, DeviceInfo info,
                         Place place)
    : chip(chip),
      device(std::move(info)),
      program(programFor(fusion.graph(), device, call.arguments, call.sizes)),
      binding(bindArguments(program.graph, call.arguments, call.sizes)) {
  const auto emit = [&](const Plan& class_plan) { tryToEmit(class_plan, chip); };
  plan = choosePlan(program, binding, factsOf(program.graph, call.arguments, place), device,
                    {.emit = emit});
}

RuntimeInfo PlannedCall::runtimeOf(const Step& step) const {
  IterationSpace space = step.space;
  for (Axis& axis : space.axes) axis.extent = valueOf(axis.extent);
  if (space.matmul) space.matmul->depth = valueOf(space.matmul->depth);
  for (Buffer& buffer : space.buffers) {
    // One that varies is dense.
    if (buffer.end.varies()) buffer.elements = valueOf(buffer.end);
  }
  return analyze(space);
}

int64_t PlannedCall::leastBytes() const {
  const Graph& graph = program.graph;
  const auto bytes_of = [&](NodeId id) {
    return packedBytes(graph[id].dtype, numelOf(binding.shapes[id]));
  };
  llvm::DenseMap<BufferId, int64_t> loaded;
  for (const Step& step : plan.steps) {
    for (const AccessInfo& access : runtimeOf(step).accesses)
      loaded[access.buffer] += access.is_store ? 0 : access.bytes;
  }
  for (const Node& node : graph.nodes) {
    if (!node.isProduct()) continue;
    for (const NodeId id : node.operands) loaded[plan.storage[id].buffer] += bytes_of(id);
  }
  int64_t bytes = 0;
  for (NodeId id = 0; id < graph.size(); ++id)
    bytes += graph[id].kind == NodeKind::Input ? std::min(loaded.lookup(id), bytes_of(id)) : 0;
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
  for (const KernelGroup& launch : planned.plan.launches()) kernels.push_back(emitCuda(launch));
  std::string source = translationUnit(kernels);
  if (emit == Emit::Cuda) return source;
  CompiledModule module = compileCuda(source, planned.device);
  return std::move(emit == Emit::Ptx ? module.ptx : module.cubin);
}

}  // namespace fusewright
