// Translates Kernel IR to CUDA source.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lower/kernel.h"

namespace fusewright {

struct KernelSource {
  /// The name of the kernel's function.
  std::string name;
  /// The function, which belongs in namespace fw.
  std::string code;
  /// The files of runtime/ that it uses.
  std::vector<std::string_view> files;
};

KernelSource emitCuda(const KernelGroup& kernels);

/// The source with the user's names left out. It is equal for two launches exactly if they differ
/// in nothing but names and the values of their parameters.
std::string fingerprint(const KernelGroup& kernels);

/// Source that compiles with no header: the runtime files that the kernels use, and then the
/// kernels.
std::string translationUnit(llvm::ArrayRef<KernelSource> kernels);

}  // namespace fusewright
