// Reads and writes whole files. The CLI uses this too, so it includes nothing of LLVM.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "fusewright/error.h"

namespace fusewright {

/// Reads a file or a pipe of at most 256 MiB, or of any size if it starts with `large_magic`.
FUSEWRIGHT_API std::string readFile(const std::filesystem::path& path,
                                    std::string_view large_magic = {});

/// Leaves either the whole new file or what was there before. It is a FileBatch of one file.
FUSEWRIGHT_API void writeFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace fusewright
