// Recursive descent over the grammar in docs/language.md.

#include <algorithm>
#include <utility>

#include "text/diagnostics.h"
#include "text/operators.h"
#include "text/syntax.h"
#include "text/token_stream.h"

namespace fusewright::text {
namespace {

using Kind = Expression::Kind;

[[noreturn]] void throwTooDeep(SourceLocation location) {
  throwAt(location, "this expression nests more than {} levels deep; assign a part of it to a name",
          max_nesting);
}

void addChild(Expression& parent, Expression child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > max_nesting) throwTooDeep(parent.token.location);
  parent.children.push_back(std::move(child));
}

Expression wrap(Kind kind, const Token& token, Expression child) {
  Expression parent = {.kind = kind, .token = token};
  addChild(parent, std::move(child));
  return parent;
}

std::optional<Precedence> binaryPrecedence(const Token& token) {
  if (token.is("in")) return Precedence::Comparison;
  if (const Operator* row = findOperator(token.text, 2)) return row->precedence;
  return std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(source) {}

  FusionSyntax fusion() {
    FusionSyntax syntax;
    signature(syntax);
    tokens_.skipNewlines();
    tokens_.expect("{", "put the statements between '{' and '}'");
    for (tokens_.skipNewlines(); !tokens_.accept("return"); tokens_.skipNewlines())
      syntax.statements.push_back(statement());
    syntax.outputs = outputs();
    tokens_.skipNewlines();
    tokens_.expect("}", "'return' is the last statement, and '}' closes the fusion");
    tokens_.skipNewlines();
    if (!tokens_.at(Token::Kind::End))
      tokens_.throwExpected("the end of the file", "keep one fusion in each file");
    return syntax;
  }

  /// Takes the operators that bind at least as tightly as `loosest`.
  Expression expression(Precedence loosest = Precedence::Comparison) {
    if (++depth_ > max_nesting) throwTooDeep(tokens_.peek().location);
    Expression result = chainFrom(operand(), loosest);
    --depth_;
    return result;
  }

 private:
  void signature(FusionSyntax& syntax) {
    constexpr std::string_view fix = "start with a line such as 'fusion scale(x: f32[n]) {'";
    tokens_.skipNewlines();
    tokens_.expect("fusion", fix);
    syntax.name = tokens_.expectName("the name of the fusion", fix);
    if (tokens_.at("["))
      tokens_.forEachItem(tokens_.take(), [&] { syntax.sizes.push_back(sizeDeclaration()); });
    tokens_.forEachItem(tokens_.expect("(", fix), [&] { syntax.inputs.push_back(input()); });
  }

  Token newName(std::string_view what, std::string_view fix) {
    const Token name = tokens_.expectName(what, fix);
    if (isReserved(name.text))
      throwAt(name.location, "{} is a reserved word; choose another name", inQuotes(name.text));
    return name;
  }

  std::optional<Expression> defaultValue() {
    if (!tokens_.accept("=")) return std::nullopt;
    return expression();
  }

  SizeDeclaration sizeDeclaration() {
    return {newName("the name of a size", "declare sizes as in '[n = 1024, m]'"), defaultValue()};
  }

  InputDeclaration input() {
    constexpr std::string_view fix = "declare an input as in 'x: f32[n, 64]' or 'eps: f64'";
    InputDeclaration input = {.name = newName("the name of an input", fix)};
    tokens_.expect(":", fix);
    input.dtype = tokens_.expectName("a dtype", fix);
    if (tokens_.at("[")) input.shape = list(tokens_.take());
    input.default_value = defaultValue();
    return input;
  }

  Statement statement() {
    Statement result;
    if (tokens_.accept("require")) {
      result = {.kind = Statement::Kind::Require};
      result.values.push_back(expression());
      if (tokens_.accept(",")) result.values.push_back(expression());
    } else if (tokens_.accept("reserve_streams")) {
      result = {.kind = Statement::Kind::ReserveStreams};
      result.values.push_back(expression());
    } else {
      result = assignment();
    }
    if (tokens_.at("}") || tokens_.at(Token::Kind::End)) throwNoReturn();
    if (!tokens_.at(Token::Kind::Newline))
      tokens_.throwExpected("the end of the line", "add an operator, or start a new line");
    return result;
  }

  [[noreturn]] void throwNoReturn() const {
    tokens_.throwExpected("'return'", "end the fusion with a line such as 'return y'");
  }

  Statement assignment() {
    constexpr std::string_view fix = "write a statement as in 'y = x + 1' or 'return y'";
    if (tokens_.at("}") || tokens_.at(Token::Kind::End)) throwNoReturn();
    Statement result;
    do {
      result.targets.push_back(newName("a statement", fix));
    } while (tokens_.accept(","));
    tokens_.expect("=", fix);
    do {
      result.values.push_back(expression());
    } while (tokens_.accept(","));
    return result;
  }

  std::vector<OutputDeclaration> outputs() {
    std::vector<OutputDeclaration> result;
    do {
      result.push_back(output());
    } while (tokens_.accept(",") && continuesReturn());
    return result;
  }

  /// After a comma, the outputs may go on in the next line.
  bool continuesReturn() {
    tokens_.skipNewlines();
    return !tokens_.at("}");
  }

  OutputDeclaration output() {
    OutputDeclaration result;
    if (tokens_.atNamedValue()) {
      result.name = newName("the name of an output", "");
      tokens_.take();
    }
    result.value = expression();
    if (tokens_.accept("as")) {
      result.form = tokens_.expectName("a layout or 'view'", "write 'return y as nhwc'");
    } else if (tokens_.accept("into")) {
      result.input = tokens_.expectName("the name of an input", "write 'return y into x'");
    }
    return result;
  }

  Expression chainFrom(Expression first, Precedence loosest) {
    std::optional<Precedence> precedence = binaryPrecedence(tokens_.peek());
    if (!precedence || *precedence < loosest) return first;

    Expression chain = wrap(Kind::Chain, tokens_.peek(), std::move(first));
    while (precedence && *precedence >= loosest) {
      const Precedence current = *precedence;
      chain.operators.push_back(tokens_.take());
      // `**` groups from the right, and its exponent may have a sign.
      addChild(chain, expression(current == Precedence::Power ? current : tighter(current)));
      precedence = binaryPrecedence(tokens_.peek());
      if (current == Precedence::Comparison && precedence == current)
        throwAt(tokens_.peek().location, "comparisons do not chain; write '(a < b) & (b < c)'");
    }
    return chain;
  }

  Expression operand() {
    if (tokens_.at("+") || findOperator(tokens_.peek().text, 1)) {
      const Token sign = tokens_.take();
      return wrap(Kind::Unary, sign, expression(Precedence::Power));
    }
    Expression result = atom();
    while (tokens_.at("[") || tokens_.at("."))
      result = tokens_.at("[") ? subscript(std::move(result)) : attribute(std::move(result));
    return result;
  }

  Expression atom() {
    if (tokens_.at(Token::Kind::Number)) return {.kind = Kind::Number, .token = tokens_.take()};
    if (tokens_.at(Token::Kind::String)) return {.kind = Kind::String, .token = tokens_.take()};
    if (tokens_.at("[")) return list(tokens_.take());
    if (tokens_.at("(")) return parenthesized(tokens_.take());
    if (!tokens_.at(Token::Kind::Name) || isKeyword(tokens_.peek().text)) {
      tokens_.throwExpected("an expression", tokens_.at(Token::Kind::Newline)
                                                 ? "to continue on the next line, use parentheses"
                                                 : "write a name, a number or a call");
    }
    const Token name = tokens_.take();
    if (tokens_.at("(")) return call(name);
    if (name.is("not") && tokens_.at(Token::Kind::Name) && !isKeyword(tokens_.peek().text))
      throwAt(name.location, "there is no operator 'not'; use '~' or logical_not()");
    return {.kind = Kind::Name, .token = name};
  }

  Expression list(const Token& open) {
    Expression result = {.kind = Kind::List, .token = open};
    tokens_.forEachItem(open, [&] { addChild(result, expression()); });
    return result;
  }

  /// As in Python, a comma makes a tuple, which is the same as a list here.
  Expression parenthesized(const Token& open) {
    if (tokens_.at(")")) return list(open);
    Expression first = expression();
    if (tokens_.accept(")")) return first;
    if (!tokens_.accept(",")) tokens_.throwUnclosed(open, ")");
    Expression tuple = wrap(Kind::List, open, std::move(first));
    tokens_.forEachItem(open, [&] { addChild(tuple, expression()); });
    return tuple;
  }

  Expression call(const Token& name) {
    Expression result = {.kind = Kind::Call, .token = name};
    tokens_.forEachItem(tokens_.take(), [&] { addChild(result, argument()); });
    return result;
  }

  Expression argument() {
    if (!tokens_.atNamedValue()) return expression();
    const Token keyword = tokens_.take();
    tokens_.take();
    return wrap(Kind::Keyword, keyword, expression());
  }

  Expression attribute(Expression base) {
    tokens_.take();
    const Token name = tokens_.expectName("'shape' or 'dtype'", "write 'x.shape[0]'");
    if (tokens_.at("(")) {
      throwAt(name.location, "{} is called as a method; call it as a function, as in '{}(x)'",
              inQuotes(name.text), name.text);
    }
    return wrap(Kind::Attribute, name, std::move(base));
  }

  Expression subscript(Expression base) {
    const Token open = tokens_.take();
    if (tokens_.at("]")) tokens_.throwExpected("an index", "write 'x[0]' or 'x[1:]'");
    Expression result = wrap(Kind::Subscript, open, std::move(base));
    tokens_.forEachItem(open, [&] { addChild(result, index()); });
    return result;
  }

  Expression index() {
    if (tokens_.at("...")) return {.kind = Kind::Ellipsis, .token = tokens_.take()};
    const Token first = tokens_.peek();
    Expression start = tokens_.at(":") ? omitted() : expression();
    if (!tokens_.accept(":")) return start;
    Expression slice = wrap(Kind::Slice, first, std::move(start));
    addChild(slice, slicePart());
    addChild(slice, tokens_.accept(":") ? slicePart() : omitted());
    return slice;
  }

  Expression slicePart() {
    return tokens_.at(":") || tokens_.at(",") || tokens_.at("]") ? omitted() : expression();
  }

  Expression omitted() const { return {.kind = Kind::Omitted, .token = tokens_.peek()}; }

  TokenStream tokens_;
  int depth_ = 0;
};

}  // namespace

SourceLocation Expression::start() const {
  const bool token_comes_later =
      kind == Kind::Chain || kind == Kind::Attribute || kind == Kind::Subscript;
  return token_comes_later ? children.front().start() : token.location;
}

FusionSyntax parseSyntax(std::string_view source) {
  return Parser(source).fusion();
}

Expression parseExpression(std::string_view source) {
  return Parser(source).expression();
}

}  // namespace fusewright::text
