// What running a plan needs of a back end.
#pragma once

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
  /// As in RuntimeInfo. It tells a CPU how many threads are worth waking.
  double instructions = 0;
  /// So many of the first parameters are each a BoxLayout.
  int tensor_maps = 0;
  /// If there are any: where each parameter starts among the arguments.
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

/// Work that is queued again for the price of one launch. Its destructor waits for that work.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Queues it between two sets of copies, and after its last replay. For one thread at a time.
  virtual void replay(llvm::ArrayRef<Transfer> before, llvm::ArrayRef<Transfer> after,
                      Stream stream) = 0;
};

/// Its methods may be called from any thread.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Place place() const = 0;

  /// Takes many at once, so that they can compile in parallel.
  virtual std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) = 0;
  /// Needs no compiler. Throws DeviceError if the driver or the linker refuses it. It is native
  /// code, and neither checks it thoroughly, so the caller must know that it is whole.
  virtual std::shared_ptr<LoadedKernel> loadBinary(const Binary& binary);
  virtual bool runs(const Architecture& architecture) const {
    return architecture.name == info().archName();
  }
  /// Throws DeviceError if its library is missing.
  virtual std::unique_ptr<LoadedProduct> loadProduct(const Product& product);

  virtual bool canReplayOn(Stream /*stream*/) { return false; }
  /// What `enqueue` puts on the stream that it is given, without running it.
  virtual std::unique_ptr<Recording> record(llvm::function_ref<void(Stream)> enqueue);

  /// Aligned to max_access_bytes. Releasing it is safe while work on `stream` still uses it.
  virtual std::shared_ptr<void> allocate(int64_t bytes, Stream stream) = 0;
  /// The same, but releasing it is safe while work on any stream still uses it. That may be slow.
  virtual std::shared_ptr<void> allocateForAllStreams(int64_t bytes) {
    return allocate(bytes, nullptr);
  }
  /// Zeroed words that both kernels and the host can use, the host without waiting for the kernels.
  virtual std::shared_ptr<int32_t> allocateHostWords(size_t count) = 0;
  /// Between any two of the host's and this device's memory. It is done on return.
  virtual void copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
};

/// Copies with the strides, and the alignment, kept.
Tensor upload(const Tensor& tensor, Device& device, Stream stream = nullptr);
Tensor uploadForAllStreams(const Tensor& tensor, Device& device);
Tensor download(const Tensor& tensor, Device& device, Stream stream = nullptr);

}  // namespace fusewright
