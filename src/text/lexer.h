// Cuts .fuse text into tokens.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace fusewright::text {

constexpr size_t max_source_mib = 32;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

struct Token {
  enum class Kind : uint8_t { Name, Number, String, Symbol, Comment, Newline, End };

  Kind kind = Kind::End;
  /// The token as it is spelled, so a string has its quotes. It points into the source.
  std::string_view text;
  SourceLocation location;

  bool is(std::string_view spelling) const { return text == spelling; }
};

inline bool isLineEnd(char c) {
  return c == '\n' || c == '\r';
}

bool isNameCharacter(char c);

/// Words that give a statement its structure, such as `return`.
bool isKeyword(std::string_view word);

/// Words that cannot name a value: keywords, dtypes, and constants such as `true`.
bool isReserved(std::string_view word);

class Lexer {
 public:
  /// Throws if the source is too large, or is not text that the lexer can read.
  explicit Lexer(std::string_view source);

  /// The next token. Comments and line ends are tokens too, even inside brackets. After the last
  /// token, every call gives End.
  Token next();

 private:
  Token take(Token::Kind kind, size_t length);
  Token takeNewline();
  size_t numberLength() const;
  size_t stringLength() const;
  size_t symbolLength() const;

  std::string_view rest_;
  SourceLocation location_ = {1, 1};
};

}  // namespace fusewright::text
