// Errors that point at a place in .fuse text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "support/error.h"

namespace fusewright::text {

/// An error with a line and a column, but no file name. The entry points catch it, and pass it to
/// throwInFile.
class SourceError : public UserError {
 public:
  SourceError(SourceLocation location, const std::string& message)
      : UserError(message), location_(location) {}

  SourceLocation location() const { return location_; }

 private:
  SourceLocation location_;
};

template <class... Args>
[[noreturn]] void throwAt(SourceLocation location, fmt::format_string<Args...> format,
                          Args&&... args) {
  throw SourceError(location, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws the UserError "file:line:col: message", followed by the line and a caret.
[[noreturn]] void throwInFile(const SourceError& error, std::string_view text,
                              const std::string& file_name);

/// The text in quotes for a message, cut short if it is long.
std::string inQuotes(std::string_view text);

/// "did you mean 'x'?" if one of `known` is close to `word`, or else `fallback`.
std::string suggestion(std::string_view word, llvm::ArrayRef<std::string_view> known,
                       std::string_view fallback);

/// The map's keys. LLVM 19's `keys()` cannot fill a vector of libstdc++ 14.
template <class T>
std::vector<std::string_view> namesIn(const llvm::StringMap<T>& map) {
  std::vector<std::string_view> names;
  for (const auto& entry : map) names.push_back(entry.getKey());
  return names;
}

}  // namespace fusewright::text
