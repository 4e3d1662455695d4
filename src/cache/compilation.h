// Makes binaries for any back end: from the disk cache, or else by compiling in parallel.
#pragma once

#include <exception>
#include <functional>

#include "device/device.h"

namespace fusewright {

/// How to make one launch's binary.
struct Compilation {
  /// Compiles code that is already emitted. It may run on any thread.
  using Compile = std::function<Binary()>;

  /// The digest of everything that decides the binary.
  std::string key;
  /// Emits the kernel's code. It runs on the caller's thread, since emitting adds to the plan's
  /// AtomPool.
  std::function<Compile()> emit;
  /// False if the binary means nothing to another process.
  bool suits_disk = true;
};

/// Gets the outcome of each compilation, with its number, as soon as that one has succeeded or
/// failed. Both functions may be called on any thread.
struct Recipient {
  /// It may refuse a binary by throwing DeviceError. A binary from the disk cache is then compiled
  /// anew.
  llvm::function_ref<void(size_t, Binary)> take;
  /// It must not throw.
  llvm::function_ref<void(size_t, std::exception_ptr)> fail;
};

/// Finds or compiles each binary. One failure does not stop the others, since other callers may be
/// waiting for them.
void makeEach(llvm::ArrayRef<const Compilation*> compilations, const Recipient& recipient);

/// A binary for each compilation. Equal ones are made once.
std::vector<Binary> makeBinaries(llvm::ArrayRef<Compilation> compilations);

}  // namespace fusewright
