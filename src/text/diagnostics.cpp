#include "text/diagnostics.h"

#include <algorithm>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/raw_ostream.h"
#include "text/lexer.h"

namespace fusewright::text {
namespace {

constexpr size_t max_shown_line = 200;
constexpr size_t max_shown_word = 60;

llvm::StringRef lineOf(llvm::StringRef text, int line) {
  text.consume_front(byte_order_mark);
  for (int skipped = 1; skipped < line; ++skipped) {
    text = text.drop_until(isLineEnd);
    if (!text.consume_front("\r\n")) text = text.substr(1);
  }
  return text.take_until(isLineEnd);
}

/// As much of a line as any terminal shows safely, with one column for each byte.
llvm::StringRef printablePrefix(llvm::StringRef line) {
  return line.take_while([](char c) { return llvm::isPrint(c) || c == '\t'; });
}

}  // namespace

void throwInFile(const SourceError& error, std::string_view text, const std::string& file_name) {
  const int line = error.location().line;
  const int column = error.location().column;
  const llvm::StringRef shown = printablePrefix(lineOf(text, line));
  if (shown.empty() || shown.size() > max_shown_line || column > static_cast<int>(shown.size()) + 1)
    throwUserError("{}:{}:{}: {}", file_name, line, column, error.what());

  const llvm::SourceMgr sources;
  const llvm::SMDiagnostic diagnostic(sources, {}, file_name, line, column - 1,
                                      llvm::SourceMgr::DK_Error, error.what(), shown, {});
  std::string message;
  llvm::raw_string_ostream stream(message);
  diagnostic.print(nullptr, stream, /*ShowColors=*/false, /*ShowKindLabel=*/false);
  throw UserError(llvm::StringRef(message).rtrim().str());
}

std::string inQuotes(std::string_view text) {
  return fmt::format("'{}{}'", text.substr(0, max_shown_word),
                     text.size() > max_shown_word ? "..." : "");
}

std::string suggestion(std::string_view word, llvm::ArrayRef<std::string_view> known,
                       std::string_view fallback) {
  if (word.size() > max_shown_word) return std::string(fallback);
  // About one mistake in three letters. Any one-letter name would be "close" to any other.
  const unsigned tolerated = (word.size() + 1) / 3;
  std::pair<unsigned, std::string_view> best = {tolerated + 1, ""};
  for (const std::string_view candidate : known) {
    const unsigned distance =
        llvm::StringRef(word).edit_distance_insensitive(candidate, true, tolerated + 1);
    best = std::min(best, {distance, candidate});
  }
  if (best.second.empty()) return std::string(fallback);
  return fmt::format("did you mean {}?", inQuotes(best.second));
}

}  // namespace fusewright::text
