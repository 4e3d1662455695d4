// Tensors in .npy and .safetensors files. docs/tensor-files.md has the details.
//
// Loaded tensors are on the CPU and own their memory. Saving takes CPU tensors with any strides,
// and leaves either the whole new file or what was there before.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "fusewright/tensor.h"

namespace fusewright {

/// NumPy has no bf16 or fp8. If `expected` is one of those, a float32 file is rounded to it, and
/// the raw bytes that ml_dtypes saves are read as it. Any other file keeps its own dtype.
FUSEWRIGHT_API Tensor loadNpy(const std::filesystem::path& path,
                              std::optional<DType> expected = std::nullopt);

/// Saves bf16 and fp8 as float32, which holds them exactly.
FUSEWRIGHT_API void saveNpy(const std::filesystem::path& path, const Tensor& tensor);

/// Reads only the header and that tensor's bytes.
FUSEWRIGHT_API Tensor loadSafetensor(const std::filesystem::path& path, const std::string& key);

/// In alphabetical order.
FUSEWRIGHT_API std::vector<std::string> safetensorKeys(const std::filesystem::path& path);

FUSEWRIGHT_API void saveSafetensors(const std::filesystem::path& path,
                                    const std::vector<std::pair<std::string, Tensor>>& tensors);

}  // namespace fusewright
