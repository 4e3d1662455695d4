#include "text/lexer.h"

#include <array>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "support/dtype.h"
#include "text/diagnostics.h"

namespace fusewright::text {
namespace {

constexpr auto keywords = std::to_array<std::string_view>(
    {"fusion", "return", "require", "reserve_streams", "as", "into", "in"});
constexpr auto constant_words =
    std::to_array<std::string_view>({"true", "false", "True", "False", "None", "inf", "nan"});

constexpr auto long_symbols =
    std::to_array<std::string_view>({"...", "**", "//", "<<", ">>", "<=", ">=", "==", "!="});
constexpr std::string_view short_symbols = "()[]{},:.=+-*/%@&|^~<>";

/// Text in UTF-16 or UTF-32 starts with one of these marks, or has a zero beside each ASCII byte.
bool isWideText(std::string_view source) {
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF")) return true;
  if (source.size() < 4) return false;
  const auto is_wide_at = [&](size_t letter, size_t zero) {
    return llvm::isPrint(source[letter]) && source[zero] == 0 && source[zero + 2] == 0;
  };
  return is_wide_at(0, 1) || is_wide_at(1, 0);
}

void checkIsText(std::string_view source) {
  const SourceLocation start = {1, 1};
  if (isWideText(source)) throwAt(start, "this file is in UTF-16 or UTF-32; save it as UTF-8");
  if (source.find('\0') != std::string_view::npos)
    throwAt(start, "this is a binary file; give a .fuse file, which is UTF-8 text");
  if (source.size() > max_source_mib << 20)
    throwAt(start, "this file is over the limit of {} MiB; split the fusion", max_source_mib);
}

[[noreturn]] void throwStrayCharacter(char c, SourceLocation location) {
  if (!llvm::isASCII(c))
    throwAt(location, "unexpected non-ASCII character; use ASCII outside comments and strings");
  if (!llvm::isPrint(c))
    throwAt(location, "unexpected control character 0x{:02x}; remove it", static_cast<int>(c));
  std::string_view fix = "remove it";
  if (c == ';') fix = "end each statement with a new line";
  if (c == '!') fix = "use '~' or logical_not()";
  if (c == '?') fix = "use where(condition, a, b)";
  if (c == '\\') fix = "to continue on the next line, put the expression in parentheses";
  throwAt(location, "unexpected character '{}'; {}", c, fix);
}

}  // namespace

bool isNameCharacter(char c) {
  return llvm::isAlnum(c) || c == '_';
}

bool isKeyword(std::string_view word) {
  return llvm::is_contained(keywords, word);
}

bool isReserved(std::string_view word) {
  return isKeyword(word) || llvm::is_contained(constant_words, word) || dtypeFromName(word);
}

Lexer::Lexer(std::string_view source) : rest_(source) {
  checkIsText(source);
  if (rest_.starts_with(byte_order_mark)) rest_.remove_prefix(byte_order_mark.size());
}

Token Lexer::next() {
  const size_t blanks = std::min(rest_.find_first_not_of(" \t\f"), rest_.size());
  rest_.remove_prefix(blanks);
  location_.column += static_cast<int>(blanks);
  if (rest_.empty()) return take(Token::Kind::End, 0);

  const llvm::StringRef rest = rest_;
  const char first = rest.front();
  if (isLineEnd(first)) return takeNewline();
  if (first == '#') return take(Token::Kind::Comment, rest.take_until(isLineEnd).size());
  if (first == '"' || first == '\'') return take(Token::Kind::String, stringLength());
  if (llvm::isDigit(first) || (first == '.' && rest.size() > 1 && llvm::isDigit(rest[1])))
    return take(Token::Kind::Number, numberLength());
  if (isNameCharacter(first))
    return take(Token::Kind::Name, rest.take_while(isNameCharacter).size());
  return take(Token::Kind::Symbol, symbolLength());
}

Token Lexer::take(Token::Kind kind, size_t length) {
  const Token token = {kind, rest_.substr(0, length), location_};
  rest_.remove_prefix(length);
  location_.column += static_cast<int>(length);
  return token;
}

Token Lexer::takeNewline() {
  const Token token = take(Token::Kind::Newline, rest_.starts_with("\r\n") ? 2 : 1);
  location_ = {location_.line + 1, 1};
  return token;
}

/// Takes all that looks like a part of the number, so that `1.2.3` is one bad number.
size_t Lexer::numberLength() const {
  const bool is_hex = llvm::StringRef(rest_).starts_with_insensitive("0x");
  size_t length = 1;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    const bool follows_exponent = !is_hex && llvm::toLower(rest_[length - 1]) == 'e';
    const bool is_exponent_sign = follows_exponent && (c == '+' || c == '-');
    if (!isNameCharacter(c) && c != '.' && !is_exponent_sign) break;
  }
  return length;
}

size_t Lexer::stringLength() const {
  const char quote = rest_.front();
  bool escaped = false;
  for (size_t i = 1; i < rest_.size() && !isLineEnd(rest_[i]); ++i) {
    if (rest_[i] == quote && !escaped) return i + 1;
    escaped = rest_[i] == '\\' && !escaped;
  }
  throwAt(location_, "this string does not end on its line; close it with {}", quote);
}

size_t Lexer::symbolLength() const {
  for (const std::string_view symbol : long_symbols) {
    if (rest_.starts_with(symbol)) return symbol.size();
  }
  if (short_symbols.find(rest_.front()) == std::string_view::npos)
    throwStrayCharacter(rest_.front(), location_);
  return 1;
}

}  // namespace fusewright::text
