// Times what a server pays on the host: a first call, a cached call, and a call with a new shape.
// usage: bench_serving cuda|cpu [FILE.fuse...]
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <numeric>
#include <random>

#include "api/cpu_back_end.h"
#include "cache/disk_cache.h"
#include "cuda/nvrtc.h"
#include "execute/executor.h"
#include "fusewright/fusewright.h"
#include "tooling/rotation.h"

namespace fusewright {
namespace {

constexpr const char* layer_norm = R"(fusion norm(x: bf16[n, d], w: bf16[d], b: bf16[d]) {
  return layer_norm(x, weight=w, bias=b)
})";

Device& deviceAt(Place place) {
  return place == Place::cpu() ? cpuDevice() : CudaDevice::get(0);
}

double microsecondsOf(llvm::function_ref<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

std::vector<Argument> normArguments(void* data, int64_t rows, int64_t columns, Place place) {
  const Tensor weight(data, DType::BF16, {columns}, {1}, place);
  return {Tensor(data, DType::BF16, {rows, columns}, {columns, 1}, place), weight, weight};
}

/// So that it finds no kernel in memory. No thread may have started in this one.
void inNewProcess(llvm::function_ref<void()> work) {
  if (fork() == 0) {
    work();
    std::fflush(stdout);
    _exit(0);
  }
  wait(nullptr);
}

/// From the text to a loaded kernel, in a new process whose device is open.
double firstCallMilliseconds(Place place) {
  auto* shared = static_cast<double*>(
      mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  inNewProcess([&] {
    deviceAt(place);
    const std::vector<Argument> arguments = normArguments(nullptr, 8192, 4096, place);
    *shared = microsecondsOf([&] { Executable(parseFusion(layer_norm)).prepare(arguments).get(); });
  });
  return *shared / 1e3;
}

void measureFirstCalls(Place place) {
  std::vector<double> cold;
  std::vector<double> from_disk;
  for (int repeat = 0; repeat < 5; ++repeat) {
    DiskCache::fromEnvironment().clear();
    cold.push_back(firstCallMilliseconds(place));
    from_disk.push_back(firstCallMilliseconds(place));
  }
  fmt::print("a process's first norm kernel: {:.1f} ms cold, {:.2f} ms from the disk cache\n",
             median(cold), median(from_disk));
  std::fflush(stdout);
}

/// Planning included, with each file's default sizes.
void measureCompiles(Place place, llvm::ArrayRef<char*> files) {
  if (files.empty()) return;
  std::vector<double> times;
  for (const char* file : files) {
    const Fusion fusion = loadFusion(file);
    Call call = describeCall(fusion, {});
    for (Argument& argument : call.arguments) {
      if (auto* x = std::get_if<Tensor>(&argument))
        *x = {nullptr, x->dtype(), x->shape(), x->strides(), place};
    }
    times.push_back(microsecondsOf([&] { Executable(fusion).prepare(call.arguments).get(); }) /
                    1e3);
  }
  fmt::print("compiling {} fusions: median {:.1f} ms, longest {:.1f} ms\n", files.size(),
             median(times), *llvm::max_element(times));
}

/// The driver's launch of a kernel that does nothing, with one pointer.
std::function<void()> bareLaunch(CudaDevice& device) {
  const std::string cubin =
      compileCuda(R"(extern "C" __global__ void idle(void*) {})", device.info()).cubin;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  checkCuda(driver().cuModuleLoadData(&module, cubin.data()), "to load a kernel");
  checkCuda(driver().cuModuleGetFunction(&function, module, "idle"), "to find a kernel");
  return [function] {
    const CUlaunchConfig config{1, 1, 1, 128, 1, 1};
    void* pointer = nullptr;
    std::array<void*, 1> parameters{static_cast<void*>(&pointer)};
    checkCuda(driver().cuLaunchKernelEx(&config, function, parameters.data(), nullptr),
              "to launch");
  };
}

void measureCachedCalls(Place place) {
  // Short bursts, so that the driver's queue never fills and makes the host wait.
  constexpr int burst = 200;
  Device& device = deviceAt(place);
  const std::shared_ptr<void> input = device.allocate(1024, nullptr);
  std::shared_ptr<void> output = device.allocate(1024, nullptr);
  const Executable norm(parseFusion(layer_norm));
  const std::vector<Argument> arguments = normArguments(input.get(), 1, 128, place);
  const RunOptions given{.allocate = [&](int64_t) { return output; }};

  std::vector<std::pair<const char*, std::function<void()>>> calls{
      {"a cached call, with the caller's memory", [&] { norm.run(arguments, given); }},
      {"a cached call that allocates", [&] { norm.run(arguments); }}};
  std::optional<ContextScope> context;
  if (place != Place::cpu()) {
    context.emplace(CudaDevice::get(0).context());
    calls.emplace_back("a bare launch", bareLaunch(CudaDevice::get(0)));
  }
  std::vector<std::vector<double>> times(calls.size());
  for (int repeat = 0; repeat < 101; ++repeat) {
    for (size_t kind = 0; kind < calls.size(); ++kind) {
      device.synchronize(nullptr);
      times[kind].push_back(microsecondsOf([&] {
                              for (int call = 0; call < burst; ++call) calls[kind].second();
                            }) /
                            burst);
    }
  }
  for (const auto& [call, own] : llvm::zip_equal(calls, times)) {
    fmt::print("{}: {:.2f} us", call.first, median(own));
    fmt::print("{}\n", context ? fmt::format(", {:.2f} of a bare launch",
                                             median(own) / median(times.back()))
                               : "");
  }
}

/// On a GPU it times whole calls. On the CPU those would include the kernel, so it times planning.
void measureNewShapes(Place place, const char* title, double least_columns, double most_columns) {
  constexpr int64_t most = 65536;
  Device& device = deviceAt(place);
  const bool runs = place != Place::cpu();
  std::shared_ptr<void> memory = device.allocate(runs ? 2 * most * most : 16, nullptr);
  const RunOptions options{.allocate = [&](int64_t) { return memory; }};
  Executor norm(parseFusion(layer_norm).graph());
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  const auto log_uniform = [&](double low, double high) {
    return std::llround(low * std::pow(high / low, static_cast<double>(random()) / 0x1p32));
  };

  std::set<std::pair<int64_t, int64_t>> seen;
  std::vector<double> times;
  for (int call = 0; call < 1000; ++call) {
    const int64_t rows = log_uniform(1, most);
    const int64_t columns = log_uniform(least_columns, most_columns);
    const std::vector<Argument> arguments = normArguments(memory.get(), rows, columns, place);
    const int64_t before = counters().kernels_compiled;
    const double time = microsecondsOf([&] {
      runs ? void(norm.run(device, arguments, options))
           : void(norm.prepare(device, arguments, options));
    });
    if (seen.emplace(rows, columns).second && counters().kernels_compiled == before)
      times.push_back(time);
    device.synchronize(nullptr);
  }
  const double total = std::accumulate(times.begin(), times.end(), 0.0);
  fmt::print("1,000 {}: {} kernels\n", title, counters().kernels_compiled);
  fmt::print(
      "  a new shape with no new kernel: median {:.1f} us, mean {:.1f} us, {} of {} over 50 us\n",
      median(times), total / static_cast<double>(times.size()),
      llvm::count_if(times, [](double time) { return time > 50; }), times.size());
}

}  // namespace
}  // namespace fusewright

int main(int argc, char** argv) {
  using namespace fusewright;
  const Place place = argc > 1 && argv[1] == std::string("cpu") ? Place::cpu() : Place::cuda();
  std::string folder = std::filesystem::temp_directory_path() / "fusewright-XXXXXX";
  setenv("FUSEWRIGHT_CACHE_DIR", mkdtemp(folder.data()), 1);
  measureFirstCalls(place);
  std::filesystem::remove_all(folder);
  setenv("FUSEWRIGHT_CACHE_DIR", "off", 1);
  inNewProcess([&] { measureNewShapes(place, "row counts", 4096, 4096); });
  inNewProcess([&] { measureNewShapes(place, "shapes", 8, 65536); });
  measureCompiles(place, llvm::ArrayRef(argv, argc).drop_front(std::min(argc, 2)));
  measureCachedCalls(place);
}
