// Parses JSON that comes from a file.
#pragma once

#include "llvm/Support/JSON.h"

namespace fusewright {

/// Throws UserError, in words that start with `what`. LLVM's parser recurses, hence the limit.
llvm::json::Value parseJson(llvm::StringRef text, const char* what, int max_nesting);

}  // namespace fusewright
