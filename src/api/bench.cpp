// Times a call beside a copy of the same number of bytes.
#include <chrono>
#include <cstring>

#include "api/planned_call.h"
#include "api/rotation.h"
#include "api/tune.h"
#include "fusewright/builder.h"

namespace fusewright {
namespace {

constexpr int gpu_repeats = 15;
constexpr int cpu_repeats = 3;

Fusion negation() {
  FusionBuilder builder("copy");
  builder.output("y", -builder.tensor("x", DType::F32, {Extent::named("n")}));
  return builder.build();
}

/// The peer is the faster of the driver's copy and a kernel that reads and writes as much.
void benchOnGpu(const Fusion& fusion, const Call& call, CudaDevice& device, bool tune,
                BenchResult& result) {
  const int64_t floats = std::max<int64_t>(result.bytes / 32 * 4, 1);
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

  // Taking turns gives all three the same clocks.
  const std::array graphs{&by_fusion, &by_kernel, &by_driver};
  std::array<std::vector<double>, graphs.size()> times;
  for (int repeat = 0; repeat < gpu_repeats; ++repeat) {
    for (auto [graph, own] : llvm::zip_equal(graphs, times))
      own.push_back(graph->timeMicroseconds() / static_cast<double>(calls));
  }
  result.device = device.info().name;
  result.rotated_bytes = ours.sets() * result.bytes;
  result.microseconds = median(times[0]);
  result.copy_microseconds = std::min(median(times[1]), median(times[2]));
  if (tune) result.schedules = tuneSchedules(ours);
}

double timeOnHost(llvm::function_ref<void()> work) {
  std::vector<double> times;
  for (int repeat = 0; repeat < cpu_repeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }
  return median(times);
}

void benchOnHost(const Fusion& fusion, const Call& call, BenchResult& result) {
  const Executable executable(fusion);
  const Tensor halves = Tensor::empty(DType::U8, {result.bytes});
  char* data = static_cast<char*>(std::memset(halves.data(), 1, result.bytes));
  result.device = "reference";
  result.rotated_bytes = result.bytes;
  result.microseconds = timeOnHost([&] { executable.run(call.arguments, {.sizes = call.sizes}); });
  result.copy_microseconds =
      timeOnHost([&] { std::memcpy(data, data + result.bytes / 2, result.bytes / 2); });
}

}  // namespace

BenchResult bench(const Fusion& fusion, const Call& call, Place place, bool tune) {
  if (tune && place.kind != Place::Kind::Cuda)
    throwUserError("--tune times kernels, so it needs a GPU");
  BenchResult result{.name = fusion.name(), .bytes = PlannedCall(fusion, call, "").leastBytes()};
  if (result.bytes == 0)
    throwUserError("'{}' moves no bytes at these sizes, so there is nothing to time",
                   fusion.name());
  if (place.kind == Place::Kind::Cuda)
    benchOnGpu(fusion, call, CudaDevice::get(place.index), tune, result);
  else
    benchOnHost(fusion, call, result);
  return result;
}

}  // namespace fusewright
