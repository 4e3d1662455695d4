#include "support/json.h"

#include "support/error.h"

namespace fusewright {
namespace {

void checkNesting(llvm::StringRef text, const char* what, int max_nesting) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (character == '\\') ++i;
    } else if (character == '[' || character == '{') {
      if (++depth > max_nesting)
        throwUserError("{} nests deeper than the limit of {} levels", what, max_nesting);
    } else if (character == ']' || character == '}') {
      --depth;
    }
  }
}

}  // namespace

llvm::json::Value parseJson(llvm::StringRef text, const char* what, int max_nesting) {
  checkNesting(text, what, max_nesting);
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(text);
  if (!value) throwUserError("{} is no valid JSON: {}", what, toString(value.takeError()));
  return std::move(*value);
}

}  // namespace fusewright
