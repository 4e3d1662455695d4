// What the CLI needs of .npy files, beyond fusewright/tensor_file.h.
#pragma once

#include "fusewright/tensor_file.h"

namespace fusewright {

/// Saves each tensor as NAME.npy in the folder, which it makes if need be. A failure leaves
/// everything as it was.
FUSEWRIGHT_API void saveNpyFolder(const std::filesystem::path& folder,
                                  const std::vector<std::pair<std::string, Tensor>>& tensors);

}  // namespace fusewright
