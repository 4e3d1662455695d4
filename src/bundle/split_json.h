// Cuts long lists out of a JSON text, so that their elements can be parsed one at a time.
#pragma once

#include <string>
#include <vector>

#include "llvm/ADT/StringRef.h"

namespace fusewright {

struct SplitJson {
  /// The text with those lists left empty.
  std::string rest;
  /// The elements of each list. They point into the original text.
  std::vector<std::vector<llvm::StringRef>> lists;
};

/// Takes each list that is the member `key` of an object `depth` brackets deep. The text must have
/// no spaces around that key's colon. It is not checked, since the pieces are when they are parsed.
SplitJson splitOffLists(llvm::StringRef text, llvm::StringRef key, int depth);

}  // namespace fusewright
