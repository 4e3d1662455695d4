// Writes the same tokens in the same order, which is why formatting cannot change a meaning.

#include "text/format.h"

#include <vector>

#include "llvm/ADT/StringRef.h"
#include "text/diagnostics.h"
#include "text/syntax.h"

namespace fusewright {
namespace text {
namespace {

constexpr int indent_width = 2;
constexpr int continuation_width = 4;

bool opens(const Token& token) {
  return token.is("(") || token.is("[") || token.is("{");
}

bool closes(const Token& token) {
  return token.is(")") || token.is("]") || token.is("}");
}

/// Lays out the tokens of a file, which is known to parse.
class Formatter {
 public:
  void add(const Token& token) {
    if (token.kind == Token::Kind::Newline) {
      ++line_ends_;
    } else {
      if (token.kind == Token::Kind::Comment) {
        addComment(token);
      } else {
        addCode(token);
      }
      line_ends_ = 0;
    }
  }

  std::string finish() { return std::move(output_) + '\n'; }

 private:
  struct Bracket {
    char symbol;
    /// The indentation of the line that opened the bracket.
    int indent;
  };

  void addComment(const Token& comment) {
    if (line_ends_ > 0 || output_.empty()) {
      startLine(comment);
    } else {
      output_ += "  ";
    }
    output_ += llvm::StringRef(comment.text).rtrim();
    after_comment_ = true;
  }

  void addCode(const Token& token) {
    const bool joins_signature = token.is("{") && !after_comment_;
    const bool breaks = line_ends_ > 0 || previous_.is("{") || token.is("}");
    if (output_.empty() || (breaks && !joins_signature)) {
      startLine(token);
    } else if (needsSpace(token)) {
      output_ += ' ';
    }
    output_ += token.text;
    advance(token);
  }

  void advance(const Token& token) {
    if (opens(token)) brackets_.push_back({token.text.front(), token.is("{") ? 0 : indent_});
    if (closes(token)) brackets_.pop_back();
    if (token.is("{")) in_body_ = true;
    after_sign_ = (token.is("-") || token.is("+") || token.is("~")) && !afterOperand();
    after_comment_ = false;
    previous_ = token;
  }

  void startLine(const Token& token) {
    if (!output_.empty()) {
      const bool at_edge_of_brackets = closes(token) || (opens(previous_) && !after_comment_);
      output_ += line_ends_ > 1 && !at_edge_of_brackets ? "\n\n" : "\n";
    }
    indent_ = indentFor(token);
    output_.append(indent_, ' ');
  }

  int indentFor(const Token& token) const {
    if (brackets_.empty()) return 0;
    const Bracket& inner = brackets_.back();
    if (closes(token)) return inner.indent;
    if (inner.symbol != '{') return inner.indent + continuation_width;
    const bool continues_return = previous_.is(",");
    return indent_width + (continues_return ? continuation_width : 0);
  }

  bool afterOperand() const {
    if (previous_.kind == Token::Kind::Symbol) return closes(previous_);
    return !isKeyword(previous_.text);
  }

  bool inside(char symbol) const { return !brackets_.empty() && brackets_.back().symbol == symbol; }

  bool needsSpace(const Token& token) const {
    if (after_sign_ || opens(previous_) || previous_.is(".")) return false;
    if (closes(token) || token.is(",")) return false;
    if (previous_.is(",")) return true;
    // Joined to a number, the dot would become a part of it.
    if (token.is(".")) return previous_.kind == Token::Kind::Number;
    if (token.is(":")) return false;
    if (previous_.is(":")) return !inside('[');
    if (token.is("=") || previous_.is("=")) return !inCall();
    if (token.is("(") || token.is("[")) return !afterOperand();
    return true;
  }

  /// Whether `=` would pass a keyword argument here. In the signature's brackets, it gives a
  /// default.
  bool inCall() const { return inside('(') && (in_body_ || brackets_.size() > 1); }

  std::string output_;
  std::vector<Bracket> brackets_;
  /// The last token that was not a comment.
  Token previous_;
  /// The number of line ends since the last token or comment.
  int line_ends_ = 0;
  int indent_ = 0;
  bool in_body_ = false;
  bool after_sign_ = false;
  bool after_comment_ = false;
};

std::string formatTokens(std::string_view source) {
  Formatter formatter;
  Lexer lexer(source);
  for (Token token = lexer.next(); token.kind != Token::Kind::End; token = lexer.next())
    formatter.add(token);
  return formatter.finish();
}

}  // namespace
}  // namespace text

std::string formatSource(std::string_view text, const std::string& file_name) {
  try {
    text::parseSyntax(text);
  } catch (const text::SourceError& error) {
    text::throwInFile(error, text, file_name);
  }
  return text::formatTokens(text);
}

}  // namespace fusewright
