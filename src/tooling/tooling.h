// What the CLI does with a fusion: run it, compile it and time it. The library exports these, but
// the header is not installed and may change. It includes nothing of LLVM, which the library hides.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/chip.h"
#include "api/describe.h"
#include "fusewright/kernel_timer.h"

namespace fusewright {

/// The arguments of a call, as a command line gives them.
struct CallRequest {
  /// By name: FILE.npy, FILE.safetensors[:KEY] or a number.
  std::map<std::string, std::string> inputs;
  Sizes sizes;
  uint64_t seed = 0;
  bool batch_invariant = false;
  /// For the sizes that nothing else gives.
  Sizes default_sizes;
};

struct Call {
  std::vector<Argument> arguments;
  Sizes sizes;
  bool batch_invariant = false;
};

/// Makes a call that can be planned but not run: tensors that the request does not give have no
/// data.
FUSEWRIGHT_API Call describeCall(const Fusion& fusion, const CallRequest& request);
/// Makes a call whose tensors are on the CPU. Those that the request does not give are random.
FUSEWRIGHT_API Call makeCall(const Fusion& fusion, const CallRequest& request);

enum class Engine : uint8_t { Cuda, Cpu, Reference };
/// Runs the call, and returns its outputs on the CPU. Only the reference evaluator writes in-place
/// outputs into the call's tensors; the other engines work on copies.
FUSEWRIGHT_API std::vector<Tensor> runCall(const Executable& executable, const Call& call,
                                           Engine engine, uint64_t seed);

/// What the compiler has made of a call at each step before a back end generates code.
enum class CompilerStage : uint8_t { Passes, Graph, Segments, Space, Schedule, Kernel };
FUSEWRIGHT_API std::string printStage(const Fusion& fusion, const Call& call, const Chip& chip,
                                      CompilerStage stage);

/// The code of all the call's kernels. For a GPU they are one module.
FUSEWRIGHT_API std::string compileCall(const Fusion& fusion, const Call& call, const Chip& chip,
                                       Emit emit);

struct BundleRequest {
  /// The range of each size, with both ends included. A size that is left out has the file's
  /// default.
  std::map<std::string, std::pair<int64_t, int64_t>> ranges;
  std::vector<Chip> chips;
  bool batch_invariant = false;
};
/// The contents of a bundle for a .fuse file, or for an older bundle.
FUSEWRIGHT_API std::string compileBundle(const std::filesystem::path& file,
                                         const BundleRequest& request);
/// The same for a fusion that came from no text. The bundle holds its weights.
FUSEWRIGHT_API std::string compileBundle(const Fusion& fusion, const BundleRequest& request);

/// The median time of each launch over several runs of the call. The reference evaluator has none.
FUSEWRIGHT_API std::vector<KernelTime> timeKernels(const Fusion& fusion, const Call& call,
                                                   Engine engine);

/// A call's time with one kernel scheduled another way.
struct TunedSchedule {
  /// The number of the kernel.
  int kernel = 0;
  std::string schedule;
  double microseconds = 0;
  /// Whether the scheduler itself chooses it.
  bool is_chosen = false;
};

struct BenchResult {
  std::string name;
  std::string device;
  /// The least traffic: each input read once, and each output written once.
  int64_t bytes = 0;
  /// The bytes that the timed calls move before one of them meets the same memory again.
  int64_t rotated_bytes = 0;
  double microseconds = 0;
  double copy_microseconds = 0;
  /// The schedules that tuning tried: kernel by kernel, and the fastest first.
  std::vector<TunedSchedule> schedules;
  /// What timeKernels gives, if that was asked for.
  std::vector<KernelTime> kernels;

  double gigabytesPerSecond() const { return static_cast<double>(bytes) / microseconds / 1e3; }
  double ofCopy() const { return copy_microseconds / microseconds; }
};
FUSEWRIGHT_API BenchResult bench(const Fusion& fusion, const Call& call, Engine engine, bool tune);
FUSEWRIGHT_API std::string asJson(const std::vector<BenchResult>& results);

/// A line for each of the engine's `outputs` that differs by more than rounding from what the
/// reference evaluator makes of the fusion as it is written.
FUSEWRIGHT_API std::vector<std::string> differencesFromReference(
    const Fusion& fusion, const Call& call, Engine engine, uint64_t seed,
    const std::vector<Tensor>& outputs);
}  // namespace fusewright
