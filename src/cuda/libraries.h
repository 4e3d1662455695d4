// Where NVIDIA's libraries are looked for. docs/install.md gives the order to users.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "support/shared_library.h"

namespace fusewright {

enum class NvidiaLibrary { Nvrtc, CublasLt, Cudnn };

/// A search for the library, of any major version of CUDA that the driver runs. cuDNN's file has
/// the same name for all of them, so its caller must tell them apart.
LibrarySearch searchFor(NvidiaLibrary library);

/// A search for the library of just one major version, which ignores its environment variable.
LibrarySearch searchFor(NvidiaLibrary library, int cuda_major);

/// The major version of CUDA that compiled a cubin, or the cubins in a library. Those from CUDA 13
/// state it, and most earlier ones do not.
std::optional<int> cudaMajorOfCode(llvm::StringRef bytes);

/// Says that a library for this major version of CUDA is too new for the driver, or returns an
/// empty string.
std::string objectionToCuda(int cuda_major);

/// Throws DeviceError if the library, which is for this version of CUDA, is too new for the driver.
void checkDriverRunsLibrary(const SharedLibrary& library, size_t cuda_version);

}  // namespace fusewright
