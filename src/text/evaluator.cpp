#include "text/evaluator.h"

#include "text/functions.h"
#include "text/literals.h"

namespace fusewright::text {

using Kind = Expression::Kind;

Term Evaluator::evaluate(const Expression& expression) {
  if (std::optional<Term> literal = literalTerm(expression)) return std::move(*literal);
  return {content(expression), expression.start()};
}

const Term* Evaluator::find(std::string_view name) const {
  const auto found = scope_.find(name);
  return found == scope_.end() ? nullptr : &found->second;
}

Term::Content Evaluator::content(const Expression& expression) {
  switch (expression.kind) {
    case Kind::Name: return lookUp(expression.token);
    case Kind::List: return list(expression);
    case Kind::Unary: return unary(expression);
    case Kind::Chain: return chain(expression);
    case Kind::Call: return call(expression);
    case Kind::Attribute: return attribute(expression);
    case Kind::Subscript: return subscript(expression);
    case Kind::Omitted: return Term::None();
    default: FW_BUG("the parser put {} where a value belongs", inQuotes(expression.token.text));
  }
}

Term::Content Evaluator::lookUp(const Token& name) const {
  if (const Term* term = find(name.text)) return term->content;
  const std::vector<std::string_view> known = namesIn(scope_);
  throwAt(name.location, "{} is not defined; {}", inQuotes(name.text),
          suggestion(name.text, known, "assign it first, or declare it as an input or a size"));
}

Term::Content Evaluator::list(const Expression& expression) {
  std::vector<Term> items;
  items.reserve(expression.children.size());
  for (const Expression& item : expression.children) items.push_back(evaluate(item));
  return listTerm(std::move(items), {}).content;
}

Term::Content Evaluator::unary(const Expression& expression) {
  const Term operand = evaluate(expression.children[0]);
  if (!expression.token.is("+")) return applyOperator(expression.token, operand);
  as<Value>(operand);  // Throws unless the operand is a number or a tensor.
  return operand.content;
}

Term::Content Evaluator::chain(const Expression& expression) {
  Term result = evaluate(expression.children[0]);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Token& symbol = expression.operators[i];
    if (symbol.is("in"))
      throwAt(symbol.location, "'in' belongs only in a 'require' statement; compare with '=='");
    result.content = applyOperator(symbol, {result, evaluate(expression.children[i + 1])});
  }
  return result.content;
}

Term::Content Evaluator::applyOperator(const Token& symbol, llvm::ArrayRef<Term> operands) {
  return at(symbol.location, [&] { return text::applyOperator(builder_, symbol.text, operands); });
}

Term::Content Evaluator::call(const Expression& expression) {
  std::vector<CallArgument> arguments;
  for (const Expression& argument : expression.children) {
    if (argument.kind == Kind::Keyword) {
      arguments.push_back({argument.token, evaluate(argument.children[0])});
    } else {
      arguments.push_back({std::nullopt, evaluate(argument)});
    }
  }
  const Token& name = expression.token;
  return at(name.location, [&] { return callFunction(builder_, name, arguments); });
}

Term::Content Evaluator::attribute(const Expression& expression) {
  const auto value = as<Value>(evaluate(expression.children[0]));
  const Token& name = expression.token;
  if (name.is("dtype")) return value.dtype();
  if (!name.is("shape")) {
    throwAt(name.location, "a value has no attribute {}; {}", inQuotes(name.text),
            name.is("T") ? "use transpose(x, 0, 1)" : "it has 'shape' and 'dtype'");
  }
  std::vector<Term> extents;
  for (const Extent& extent : value.shape()) extents.push_back({extent, name.location});
  return listTerm(std::move(extents), {}).content;
}

Term::Content Evaluator::subscript(const Expression& expression) {
  const Term base = evaluate(expression.children[0]);
  if (const auto* list = base.get<Term::List>()) return itemOfList(**list, expression);
  const auto* x = base.get<Value>();
  if (x == nullptr) throwExpected(base, "a tensor or a list", "remove the subscript");
  std::vector<Index> indices;
  for (const Expression& part : llvm::ArrayRef(expression.children).drop_front())
    indices.push_back(index(part));
  return indexTensor(builder_, *x, indices);
}

Term::Content Evaluator::itemOfList(const std::vector<Term>& items, const Expression& expression) {
  const Expression& index = expression.children[1];
  if (expression.children.size() > 2 || index.kind == Kind::Slice || index.kind == Kind::Ellipsis)
    throwAt(index.start(), "a list takes one integer as its index; write it as in 'x.shape[0]'");
  const auto position = as<int64_t>(evaluate(index));
  const auto count = static_cast<int64_t>(items.size());
  if (position < -count || position >= count) {
    throwAt(index.start(), "a list of {} has no item {}; {}", count, position,
            count == 0 ? "remove this" : fmt::format("use an index from 0 to {}", count - 1));
  }
  return items[position < 0 ? position + count : position].content;
}

Index Evaluator::index(const Expression& expression) {
  const SourceLocation location = expression.start();
  if (expression.kind == Kind::Ellipsis) return {Index::Kind::Ellipsis, {}, location};
  if (expression.kind != Kind::Slice) return {Index::Kind::Item, {evaluate(expression)}, location};
  Index slice{Index::Kind::Slice, {}, location};
  for (const Expression& bound : expression.children) slice.terms.push_back(evaluate(bound));
  return slice;
}

}  // namespace fusewright::text
