#include "bundle/split_json.h"

namespace fusewright {

SplitJson splitOffLists(llvm::StringRef text, llvm::StringRef key, int depth) {
  const std::string opening = "\"" + key.str() + "\":[";
  SplitJson split;
  int level = 0;
  bool in_string = false;
  bool in_list = false;
  // Where the text begins that belongs to neither `rest` nor an element yet.
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') in_string = !in_string;
    if (in_string) {
      if (character == '\\') ++i;
      continue;
    }
    const bool closes = character == ']' || character == '}';
    if (in_list && level == depth + 1 && (closes || character == ',')) {
      if (i > start) split.lists.back().push_back(text.slice(start, i));
      in_list = !closes;
      start = closes ? i : i + 1;
    } else if (level == depth && text.take_front(i + 1).ends_with(opening)) {
      split.rest += text.slice(start, i + 1);
      split.lists.emplace_back();
      in_list = true;
      start = i + 1;
    }
    if (character == '[' || character == '{') ++level;
    if (closes) --level;
  }
  split.rest += text.substr(start);
  return split;
}

}  // namespace fusewright
