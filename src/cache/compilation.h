// Makes binaries for any back end: from the disk cache, or else by compiling in parallel.
#pragma once

#include <exception>
#include <functional>

#include "device/device.h"

namespace fusewright {

/// How to make one launch's binary.
struct Compilation {
  /// Runs on any thread.
  using Compile = std::function<Binary()>;

  /// The digest of everything that decides the binary.
  std::string key;
  /// Runs on the caller's thread, since emitting a kernel adds to its plan's AtomPool.
  std::function<Compile()> emit;
  /// False if the binary means nothing to another process.
  bool suits_disk = true;
};

/// Told of each compilation, by its number, as soon as that one is settled, and on any thread.
struct Recipient {
  /// It may refuse a binary with a DeviceError. One that came from disk is then compiled anew.
  llvm::function_ref<void(size_t, Binary)> take;
  /// It must not throw.
  llvm::function_ref<void(size_t, std::exception_ptr)> fail;
};

/// One compilation's failure does not stop the others, for which other callers may be waiting.
void makeEach(llvm::ArrayRef<const Compilation*> compilations, const Recipient& recipient);

/// A binary for each compilation. Equal ones are made once.
std::vector<Binary> makeBinaries(llvm::ArrayRef<Compilation> compilations);

}  // namespace fusewright
