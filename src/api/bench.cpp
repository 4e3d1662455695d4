// Times a call beside a copy of the same number of bytes.
#include <chrono>
#include <cstring>

#include "api/planned_call.h"
#include "cuda/captured_graph.h"
#include "fusewright/builder.h"

namespace fusewright {
namespace {

// Eight times the largest L2 cache, so that no call finds its inputs there.
constexpr int64_t rotated_bytes = 400'000'000;
constexpr int64_t max_sets = 4096;
// Each timed replay has at least this many calls, so that the gaps between them count.
constexpr int64_t min_calls = 4;
constexpr int gpu_repeats = 15;
constexpr int cpu_repeats = 3;

double median(std::vector<double> times) {
  llvm::sort(times);
  return times[times.size() / 2];
}

/// Calls, each with memory of its own, captured as one graph.
class Rotation {
 public:
  Rotation(CudaDevice& device, const Fusion& fusion, const Call& call, int64_t sets)
      : executable_(fusion) {
    RunOptions options{.sizes = call.sizes, .place = device.place()};
    // A capture may not allocate, so a first run of each call gets the memory that it then reuses.
    options.allocate = [&](int64_t bytes) {
      return memory_.emplace_back(device.allocate(bytes, nullptr));
    };
    for (int64_t set = 0; set < sets; ++set) {
      inputs_.push_back(argumentsAt(call, device.place()));
      executable_.run(inputs_.back(), options);
    }
    executable_.synchronize(device.place());

    size_t next = 0;
    options.allocate = [&](int64_t) { return memory_[next++ % memory_.size()]; };
    graph.emplace(device, [&](Stream stream) {
      options.stream = stream;
      for (int64_t number = 0; number < callsFor(sets); ++number)
        executable_.run(inputs_[number % sets], options);
    });
  }

  static int64_t callsFor(int64_t sets) { return sets * ceilDiv(min_calls, sets); }
  void* input(int64_t set) const { return std::get<Tensor>(inputs_[set][0]).data(); }
  void* output(int64_t set) const { return memory_[set].get(); }

  std::optional<CapturedGraph> graph;

 private:
  Executable executable_;
  std::vector<std::vector<Argument>> inputs_;
  std::vector<std::shared_ptr<void>> memory_;
};

Fusion negation() {
  FusionBuilder builder("copy");
  builder.output("y", -builder.tensor("x", DType::F32, {Extent::named("n")}));
  return builder.build();
}

/// The peer is the faster of the driver's copy and a kernel that reads and writes as much.
void benchOnGpu(const Fusion& fusion, const Call& call, CudaDevice& device, BenchResult& result) {
  const int64_t sets = std::min(ceilDiv(rotated_bytes, result.bytes), max_sets);
  const int64_t calls = Rotation::callsFor(sets);
  const int64_t floats = std::max<int64_t>(result.bytes / 32 * 4, 1);
  const Fusion copy = negation();
  Rotation ours(device, fusion, call, sets);
  Rotation by_kernel(device, copy, makeCall(copy, {.sizes = {{"n", floats}}}), sets);
  CapturedGraph by_driver(device, [&](Stream stream) {
    for (int64_t number = 0; number < calls; ++number)
      device.enqueueCopy(by_kernel.output(number % sets), by_kernel.input(number % sets),
                         floats * 4, stream);
  });

  // Taking turns gives all three the same clocks.
  const std::array graphs{&ours.graph.value(), &by_kernel.graph.value(), &by_driver};
  std::array<std::vector<double>, graphs.size()> times;
  for (int repeat = 0; repeat < gpu_repeats; ++repeat) {
    for (auto [graph, own] : llvm::zip_equal(graphs, times))
      own.push_back(graph->timeMicroseconds() / static_cast<double>(calls));
  }
  result.device = device.info().name;
  result.rotated_bytes = sets * result.bytes;
  result.microseconds = median(times[0]);
  result.copy_microseconds = std::min(median(times[1]), median(times[2]));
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

BenchResult bench(const Fusion& fusion, const Call& call, Place place) {
  BenchResult result{.name = fusion.name(), .bytes = PlannedCall(fusion, call, "").leastBytes()};
  if (result.bytes == 0)
    throwUserError("'{}' moves no bytes at these sizes, so there is nothing to time",
                   fusion.name());
  if (place.kind == Place::Kind::Cuda)
    benchOnGpu(fusion, call, CudaDevice::get(place.index), result);
  else
    benchOnHost(fusion, call, result);
  return result;
}

}  // namespace fusewright
