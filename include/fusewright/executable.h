// Compiles and runs a fusion.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "fusewright/extent.h"
#include "fusewright/fusion.h"
#include "fusewright/tensor.h"

namespace fusewright {

struct RunOptions {
  /// For named sizes that no argument's shape gives.
  Sizes sizes;
  /// By default the GPU of the first argument that is on one, or else the CPU.
  std::optional<Place> place;
  /// A CUstream or cudaStream_t. With the default allocator, it must outlive the outputs.
  void* stream = nullptr;
  /// Gives the call's memory for outputs and intermediates, aligned to 16 bytes. An intermediate is
  /// released as soon as its last kernel is queued, so reuse must be ordered on `stream`.
  std::function<std::shared_ptr<void>(int64_t bytes)> allocate;
  RandomState random;
  /// If set: a seed and an offset in the call's own memory, which are read in place of `random`
  /// when the kernels run. A captured CUDA graph can then draw anew at each replay.
  const uint64_t* random_in_memory = nullptr;
  /// For a fusion with opaque calls. On a GPU it queues its work on `stream`.
  OpaqueHandler call_opaque;
  /// Compares each kernel's first run with the reference evaluator, and throws an InternalError
  /// that names the first value that differs. FUSEWRIGHT_CHECK=1 sets it for every call.
  bool check = false;
  /// A row's result has the same bits whatever batch it is in, at some cost in speed.
  /// FUSEWRIGHT_BATCH_INVARIANT=1 sets it for every call.
  bool batch_invariant = false;
  /// On a GPU, an index out of range or a failed check is a device-side assertion, as in PyTorch.
  /// It prints the cause and makes the process's CUDA context unusable, so it cannot be missed.
  bool assert_on_device = false;
  /// Takes the place of `allocate` for the memory that leaves the call, as an output or as an
  /// operand of an opaque call, so that the host can make it an array of its own library. It gives
  /// the memory of a dense tensor with this layout. A result may be a view of that tensor.
  std::function<std::shared_ptr<void>(DType dtype, std::span<const int64_t> shape,
                                      std::span<const int64_t> strides)>
      allocate_result;
  /// Tensors of the caller that the outputs are written into, and that the call then returns. An
  /// output that has none here is allocated. One that is row-major, is aligned to 16 bytes and
  /// overlaps no input usually needs no copy. If the call fails, their elements are undefined.
  std::vector<std::optional<Tensor>> outputs;
};

class Executor;

/// Compiles on the first call with each kind of arguments. It may be called from many threads, and
/// its copies share their caches.
class FUSEWRIGHT_API Executable {
 public:
  explicit Executable(const Fusion& fusion);
  /// From a .fuse file or a bundle. A bundle holds machine code, so trust it as you would a
  /// library.
  static Executable load(const std::filesystem::path& path);

  const Fusion& fusion() const { return fusion_; }

  /// Takes the inputs in order; those with defaults may be left off the end. On a GPU it returns
  /// once the kernels are queued, and a CPU tensor with one element is passed by value. It lets go
  /// of each argument after its last kernel, so one that is moved in frees its memory early.
  std::vector<Tensor> run(std::vector<Argument>&& arguments, const RunOptions& options = {}) const;
  std::vector<Tensor> run(const std::vector<Argument>& arguments,
                          const RunOptions& options = {}) const;

  /// Checks the arguments, and then compiles what `run` would in the background. A tensor's data
  /// may be null, which stands for aligned memory. The result tells when it is done, and may be
  /// dropped.
  std::shared_future<void> prepare(const std::vector<Argument>& arguments,
                                   const RunOptions& options = {}) const;

  /// Waits for the stream. On a GPU, a gather's index that was out of range throws here or in the
  /// next `run`; on the CPU, in its own.
  void synchronize(Place place, void* stream = nullptr) const;

 private:
  Fusion fusion_;
  std::shared_ptr<Executor> executor_;
};

/// 0 if there is no GPU or no driver.
FUSEWRIGHT_API int cudaDeviceCount();

/// The tensor itself if it is there already, or else a copy with the same strides. It waits for
/// the work on `stream`.
FUSEWRIGHT_API Tensor copyTo(const Tensor& tensor, Place place, void* stream = nullptr);

}  // namespace fusewright
