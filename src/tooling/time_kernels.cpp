// Times each kernel of a call.
#include "api/cpu_back_end.h"
#include "execute/executor.h"
#include "tooling/rotation.h"
#include "tooling/run_call.h"

namespace fusewright {

constexpr int timed_calls = 7;

std::vector<KernelTime> timeKernels(const Fusion& fusion, const Call& call, Engine engine) {
  if (engine == Engine::Reference) return {};
  Device& device = engine == Engine::Cpu ? cpuDevice() : CudaDevice::get(0);
  Executor executor(fusion.graph());
  const std::vector<Argument> arguments = argumentsAt(call, device);
  const RunOptions options{.sizes = call.sizes, .batch_invariant = call.batch_invariant};
  // The first call compiles, and brings the memory in.
  executor.run(device, arguments, options);

  std::vector<KernelTime> kernels;
  std::vector<std::vector<double>> samples;
  for (int repeat = 0; repeat < timed_calls; ++repeat) {
    const KernelTimer timer;
    executor.run(device, arguments, options);
    kernels = timer.times();
    samples.resize(kernels.size());
    for (auto [kernel, times] : llvm::zip_equal(kernels, samples))
      times.push_back(kernel.microseconds);
  }
  for (auto [kernel, times] : llvm::zip_equal(kernels, samples))
    kernel.microseconds = median(times);
  return kernels;
}

}  // namespace fusewright
