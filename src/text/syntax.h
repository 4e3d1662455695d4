// The syntax tree of a .fuse file. Its tokens point into the source, which must outlive it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/lexer.h"

namespace fusewright::text {

/// Bounds the recursion of the parser and of all that walks its trees.
constexpr int max_nesting = 100;

struct Expression {
  enum class Kind : uint8_t {
    Name,
    Number,
    String,
    List,   ///< `[children...]`, or a tuple.
    Unary,  ///< `token children[0]`
    /// `children[0] operators[0] children[1] operators[1] ...`, applied from the left. Being flat,
    /// a chain of any length nests only one level.
    Chain,
    Call,       ///< `token(children...)`
    Keyword,    ///< `token=children[0]`, in a call.
    Attribute,  ///< `children[0].token`
    Subscript,  ///< `children[0][children[1], ...]`
    Slice,      ///< `children[0]:children[1]:children[2]`, in a subscript.
    Omitted,    ///< A part of a slice that is left out.
    Ellipsis,   ///< `...`, in a subscript.
  };

  Kind kind = Kind::Omitted;
  /// The number of levels in the tree that this expression is the root of.
  int height = 1;
  Token token;
  std::vector<Expression> children;
  std::vector<Token> operators;

  /// Where its text begins.
  SourceLocation start() const;
};

/// `n = 1024`
struct SizeDeclaration {
  Token name;
  std::optional<Expression> default_value;
};

/// `x: bf16[n, 4096]` or `eps: f64 = 1e-6`
struct InputDeclaration {
  Token name;
  Token dtype;
  /// The list of extents. A host scalar has none.
  std::optional<Expression> shape;
  std::optional<Expression> default_value;
};

struct Statement {
  enum class Kind : uint8_t {
    Assign,          ///< `targets = values`
    Require,         ///< `require values[0]`, with a reason in values[1] if there is one.
    ReserveStreams,  ///< `reserve_streams values[0]`
  };

  Kind kind = Kind::Assign;
  std::vector<Token> targets;
  std::vector<Expression> values;
};

/// `name = value as form` or `name = value into input`, of which only the value is needed.
struct OutputDeclaration {
  std::optional<Token> name;
  Expression value;
  /// A layout, or `view`.
  std::optional<Token> form;
  std::optional<Token> input;
};

struct FusionSyntax {
  Token name;
  std::vector<SizeDeclaration> sizes;
  std::vector<InputDeclaration> inputs;
  std::vector<Statement> statements;
  std::vector<OutputDeclaration> outputs;
};

/// These parse a whole file or one expression, and throw SourceError for a syntax error.
FusionSyntax parseSyntax(std::string_view source);
Expression parseExpression(std::string_view source);

}  // namespace fusewright::text
