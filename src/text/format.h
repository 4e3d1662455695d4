// The formatter behind `fusewright fmt`. The CLI uses this, so it includes nothing of LLVM.
#pragma once

#include <string>
#include <string_view>

#include "fusewright/error.h"

namespace fusewright {

/// Sets the spacing and indentation of .fuse text, and keeps its tokens, comments and line breaks.
/// Throws UserError for a syntax error. Names and types are not checked.
FUSEWRIGHT_API std::string formatSource(std::string_view text, const std::string& file_name);

}  // namespace fusewright
