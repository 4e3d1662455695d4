// Errors that point at a place in .fuse text.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"
#include "support/error.h"

namespace fusewright::text {

/// Knows its place but not its file. The entry points pass it to throwInFile.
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

/// In quotes, and cut short if it is long.
std::string inQuotes(std::string_view text);

/// "did you mean 'x'?" if one of `known` is close to `word`, or else `fallback`.
std::string suggestion(std::string_view word, llvm::ArrayRef<std::string_view> known,
                       std::string_view fallback);

}  // namespace fusewright::text
