// What running a plan needs of a back end.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fusewright/tensor.h"
#include "lower/kernel.h"

namespace fusewright {

/// A device's own handle for a queue of work; null is its default queue.
using Stream = void*;

struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  int cluster = 1;
  int dynamic_shared_bytes = 0;
  /// An estimate of the launch's instructions, which tells a CPU how many threads are worth waking.
  double instructions = 0;
  /// The number of tensor maps. They are the first parameters, and each is a BoxLayout.
  int tensor_maps = 0;
  /// Where each parameter starts among the arguments. Set only if there are tensor maps.
  std::vector<size_t> offsets;
};

/// A compiled launch: a cubin, or an object file for the CPU.
struct Binary {
  /// The name of its function.
  std::string symbol;
  std::string bytes;
};

/// What a binary is for: such as sm_90, or a CPU and its features as LLVM spells them.
struct Architecture {
  std::string name;
  std::string features;
};

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  virtual void launch(const Grid& grid, llvm::ArrayRef<char> arguments, Stream stream) = 0;
};

struct Product;
class LoadedProduct;

struct Transfer {
  void* to = nullptr;
  const void* from = nullptr;
  int64_t bytes = 0;
};

/// Captured work, such as a CUDA graph, that can be queued again for the price of one launch. Its
/// destructor waits for the queued replays.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Queues the copies `before`, the work, and the copies `after`, all behind the previous replay.
  /// Only one thread may call it at a time.
  virtual void replay(llvm::ArrayRef<Transfer> before, llvm::ArrayRef<Transfer> after,
                      Stream stream) = 0;
};

/// Its methods may be called from any thread.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Place place() const = 0;

  /// Compiles and loads a kernel for each launch. It takes many, so that they compile in parallel.
  virtual std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) = 0;
  /// Loads a binary, with no need for a compiler. Throws DeviceError if the driver or the linker
  /// refuses it. Neither checks native code thoroughly, so the caller must know that it is intact.
  virtual std::shared_ptr<LoadedKernel> loadBinary(const Binary& binary);
  virtual bool runs(const Architecture& architecture) const {
    return architecture.name == info().archName();
  }
  /// Prepares a library's call for the product. Throws DeviceError if the library is missing.
  virtual std::unique_ptr<LoadedProduct> loadProduct(const Product& product);

  /// Calls `enqueue`, which puts work on the stream. The result waits for that work, and gives the
  /// microseconds that it took.
  virtual std::function<double()> timed(llvm::function_ref<void()> enqueue, Stream stream);

  virtual bool isBeingCaptured(Stream /*stream*/) { return false; }
  virtual bool canReplayOn(Stream /*stream*/) { return false; }
  /// Captures what `enqueue` puts on the stream that it is given, without running it.
  virtual std::unique_ptr<Recording> record(llvm::function_ref<void(Stream)> enqueue);

  /// The memory is aligned to max_access_bytes. It may be released while work on `stream` still
  /// uses it.
  virtual std::shared_ptr<void> allocate(int64_t bytes, Stream stream) = 0;
  /// As `allocate`, but the memory may be released while work on any stream still uses it.
  /// Releasing it may be slow.
  virtual std::shared_ptr<void> allocateForAllStreams(int64_t bytes) {
    return allocate(bytes, nullptr);
  }
  /// Allocates zeroed words that kernels can write, and that the host can read without
  /// synchronizing.
  virtual std::shared_ptr<int32_t> allocateHostWords(size_t count) = 0;
  /// Copies within or between the host's memory and this device's, and waits until that is done.
  virtual void copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
};

/// These copy a tensor to or from the device. The copy has the same strides and alignment.
Tensor upload(const Tensor& tensor, Device& device, Stream stream = nullptr);
Tensor uploadForAllStreams(const Tensor& tensor, Device& device);
Tensor download(const Tensor& tensor, Device& device, Stream stream = nullptr);

}  // namespace fusewright
