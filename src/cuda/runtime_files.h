// The device library in runtime/, which the build embeds.
#pragma once

#include <string_view>
#include <vector>

#include "lower/kernel.h"

namespace fusewright {

struct RuntimeFile {
  std::string_view name;
  std::string_view text;
};

/// Each uses only those before it.
llvm::ArrayRef<RuntimeFile> runtimeFiles();

/// The names of those that a kernel uses. The others would only take time to compile.
std::vector<std::string_view> runtimeFilesFor(const Kernel& kernel);

}  // namespace fusewright
