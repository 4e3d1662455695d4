// Parses JSON that comes from a file.
#pragma once

#include "llvm/Support/JSON.h"

namespace fusewright {

/// Throws a UserError that starts with `what` if the text is invalid or nests deeper than
/// `max_nesting`. LLVM's parser recurses, so the limit protects the stack.
llvm::json::Value parseJson(llvm::StringRef text, const char* what, int max_nesting);

}  // namespace fusewright
