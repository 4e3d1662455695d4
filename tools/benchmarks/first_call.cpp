// Times how long a new process takes to have a fusion's kernels ready. Run it twice on an empty
// FUSEWRIGHT_CACHE_DIR: the first run compiles, and the second reads the disk cache.
// usage: bench_first_call cpu|cuda FILE...
#include <fmt/core.h>

#include <chrono>

#include "api/tooling.h"
#include "fusewright/counters.h"

namespace fusewright {
namespace {

void measure(const Fusion& fusion, Place place) {
  Call call = describeCall(fusion, {});
  for (Argument& argument : call.arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument))
      *tensor = {nullptr, tensor->dtype(), tensor->shape(), tensor->strides(), place};
  }
  const Counters before = counters();
  const auto start = std::chrono::steady_clock::now();
  Executable(fusion).prepare(call.arguments, {.sizes = call.sizes, .place = place});
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  const Counters after = counters();
  fmt::print("{:<28}{:>10.2f}{:>14.2f}{:>10}{:>11}\n", fusion.name(), taken.count(),
             (after.compile_seconds - before.compile_seconds) * 1e3,
             after.kernels_compiled - before.kernels_compiled, after.disk_hits - before.disk_hits);
}

}  // namespace
}  // namespace fusewright

int main(int argc, char** argv) try {
  using namespace fusewright;
  const std::string_view device = argc > 2 ? argv[1] : "";
  if (device != "cpu" && device != "cuda")
    throw UserError("usage: bench_first_call cpu|cuda FILE...");
  const Place place = device == "cpu" ? Place::cpu() : Place::cuda(0);
  // A caller with tensors on a GPU has paid for its context already.
  copyTo(Tensor::empty(DType::U8, {1}), place);
  fmt::print("{:<28}{:>10}{:>14}{:>10}{:>11}\n", "fusion", "ms", "compiling ms", "compiled",
             "from disk");
  for (int i = 2; i < argc; ++i) measure(loadFusion(argv[i]), place);
} catch (const fusewright::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
