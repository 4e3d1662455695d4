// Times a call beside a copy of the same number of bytes.
#include <chrono>

#include "api/cpu_back_end.h"
#include "execute/executor.h"
#include "fusewright/builder.h"
#include "tooling/planned_call.h"
#include "tooling/rotation.h"
#include "tooling/run_call.h"
#include "tooling/tune.h"

namespace fusewright {
namespace {

constexpr int gpu_repeats = 15;
constexpr int cpu_repeats = 11;
constexpr int reference_repeats = 3;

Fusion negation() {
  FusionBuilder builder("copy");
  builder.output("y", -builder.tensor("x", DType::F32, {Extent::named("n")}));
  return builder.build();
}

int64_t floatsToCopy(int64_t moved_bytes) {
  return std::max<int64_t>(moved_bytes / 32 * 4, 1);
}

/// The baseline is the faster of the driver's copy and a kernel that moves as many bytes.
void benchOnGpu(const Fusion& fusion, const Call& call, CudaDevice& device, bool tune,
                BenchResult& result) {
  const int64_t floats = floatsToCopy(result.bytes);
  const Fusion copy = negation();
  Rotation ours(device, fusion, call, result.bytes);
  Rotation copies(device, copy, makeCall(copy, {.sizes = {{"n", floats}}}), result.bytes);
  CapturedGraph by_fusion = ours.capture(*ours.load(ours.plan()));
  CapturedGraph by_kernel = copies.capture(*copies.load(copies.plan()));
  const int64_t calls = ours.calls();
  CapturedGraph by_driver(device, [&](Stream stream) {
    for (int64_t number = 0; number < calls; ++number)
      device.enqueueCopy(copies.firstOutput(number), copies.firstInput(number), floats * 4, stream);
  });

  // The three take turns, so that changes of the GPU's clock affect them alike.
  const std::array graphs{&by_fusion, &by_kernel, &by_driver};
  std::array<std::vector<double>, graphs.size()> times;
  for (int repeat = 0; repeat < gpu_repeats; ++repeat) {
    for (auto [graph, samples] : llvm::zip_equal(graphs, times))
      samples.push_back(graph->timeMicroseconds() / static_cast<double>(calls));
  }
  result.device = device.info().name;
  result.rotated_bytes = ours.sets() * result.bytes;
  result.microseconds = median(times[0]);
  result.copy_microseconds = std::min(median(times[1]), median(times[2]));
  if (tune) result.schedules = tuneSchedules(ours);
}

double microsecondsOf(llvm::function_ref<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// Calls on the CPU, which take turns with several copies of the inputs.
class HostRotation {
 public:
  HostRotation(const Fusion& fusion, const Call& call, int64_t sets)
      : executor_(fusion.graph()),
        options_{.sizes = call.sizes, .batch_invariant = call.batch_invariant} {
    for (; sets > 0; --sets) inputs_.push_back(argumentsAt(call, cpuDevice()));
    timeNext();
  }

  double timeNext() {
    const std::vector<Argument>& inputs = inputs_[calls_++ % inputs_.size()];
    return microsecondsOf([&] { executor_.run(cpuDevice(), inputs, options_); });
  }

 private:
  Executor executor_;
  RunOptions options_;
  std::vector<std::vector<Argument>> inputs_;
  size_t calls_ = 0;
};

/// The baseline is a kernel that moves as many bytes, on as many threads.
void benchOnCpu(const Fusion& fusion, const Call& call, BenchResult& result) {
  const int64_t sets = setsToRotate(result.bytes);
  const Fusion copy = negation();
  HostRotation ours(fusion, call, sets);
  HostRotation copies(copy, makeCall(copy, {.sizes = {{"n", floatsToCopy(result.bytes)}}}), sets);
  std::array<std::vector<double>, 2> times;
  for (int64_t repeat = 0; repeat < std::max<int64_t>(cpu_repeats, sets); ++repeat) {
    times[0].push_back(ours.timeNext());
    times[1].push_back(copies.timeNext());
  }
  result.device = cpuDevice().info().name;
  result.rotated_bytes = sets * result.bytes;
  result.microseconds = median(times[0]);
  result.copy_microseconds = median(times[1]);
}

void benchReference(const Fusion& fusion, const Call& call, BenchResult& result) {
  const Executable executable(fusion);
  std::vector<char> halves(result.bytes, 1);
  const auto middle = halves.begin() + result.bytes / 2;
  std::array<std::vector<double>, 2> times;
  for (int repeat = 0; repeat < reference_repeats; ++repeat) {
    times[0].push_back(microsecondsOf([&] { runCall(executable, call, Engine::Reference, 0); }));
    times[1].push_back(microsecondsOf([&] { std::copy(halves.begin(), middle, middle); }));
  }
  result.device = "reference";
  result.rotated_bytes = result.bytes;
  result.microseconds = median(times[0]);
  result.copy_microseconds = median(times[1]);
}

}  // namespace

BenchResult bench(const Fusion& fusion, const Call& call, Engine engine, bool tune) {
  if (tune && engine != Engine::Cuda)
    throwUserError("--tune times a GPU's schedules, so it needs one");
  BenchResult result{.name = fusion.name(),
                     .bytes = PlannedCall(fusion, call, {engine == Engine::Cpu}).leastBytes()};
  if (result.bytes == 0)
    throwUserError("'{}' moves no bytes at these sizes, so there is nothing to time",
                   fusion.name());
  switch (engine) {
    case Engine::Cuda: benchOnGpu(fusion, call, CudaDevice::get(0), tune, result); break;
    case Engine::Cpu: benchOnCpu(fusion, call, result); break;
    case Engine::Reference: benchReference(fusion, call, result); break;
  }
  return result;
}

}  // namespace fusewright
