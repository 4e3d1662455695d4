// The tokens that the grammar sees: no comments, and no line ends inside () or [].
#pragma once

#include <string_view>

#include "text/lexer.h"

namespace fusewright::text {

class TokenStream {
 public:
  explicit TokenStream(std::string_view source);

  const Token& peek() const { return current_; }
  bool at(std::string_view spelling) const { return current_.is(spelling); }
  bool at(Token::Kind kind) const { return current_.kind == kind; }
  /// Whether `name =` comes next.
  bool atNamedValue() const { return at(Token::Kind::Name) && following_.is("="); }

  Token take();
  /// Takes the next token if it is spelled so.
  bool accept(std::string_view spelling);
  void skipNewlines();

  /// These take the next token, and throw if it is not the expected one.
  Token expect(std::string_view spelling, std::string_view fix);
  Token expectName(std::string_view what, std::string_view fix);

  /// Throws the error "expected `what`, but found the next token; `fix`"
  [[noreturn]] void throwExpected(std::string_view what, std::string_view fix) const;

  /// Calls `parse_item` for each item between `open`, just taken, and its closing bracket.
  template <class ParseItem>
  void forEachItem(const Token& open, const ParseItem& parse_item) {
    const std::string_view close = open.is("(") ? ")" : "]";
    while (!accept(close)) {
      parse_item();
      if (!accept(",") && !at(close)) throwUnclosed(open, close);
    }
  }

  [[noreturn]] void throwUnclosed(const Token& open, std::string_view close) const;

 private:
  Token read();

  Lexer lexer_;
  int open_brackets_ = 0;
  Token current_;
  Token following_;
};

}  // namespace fusewright::text
