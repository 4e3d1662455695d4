// Python's subscripts, as chains of views.

#include "llvm/ADT/STLExtras.h"
#include "text/evaluator.h"

namespace fusewright::text {
namespace {

using Kind = Expression::Kind;

bool isEllipsis(const Expression& index) {
  return index.kind == Kind::Ellipsis;
}

bool isNone(const Expression& index) {
  return index.kind == Kind::Name && index.token.is("None");
}

/// How many axes the indices leave to `...`, or to the end.
int countSkippedAxes(const Value& x, llvm::ArrayRef<Expression> indices) {
  int taken = 0;
  bool has_ellipsis = false;
  for (const Expression& index : indices) {
    if (isEllipsis(index) && std::exchange(has_ellipsis, true))
      throwAt(index.start(), "a subscript can have only one '...'; write ':' for the other axes");
    if (!isEllipsis(index) && !isNone(index) && ++taken > x.rank())
      throwAt(index.start(), "too many indices for a tensor of rank {}; remove this one", x.rank());
  }
  return x.rank() - taken;
}

Extent asPosition(const Term& index) {
  if (!index.get<Value>()) return as<Extent>(index);
  throwExpected(index, "an integer, a size or a slice",
                "to index with a tensor, use embedding(), index_select() or gather()");
}

}  // namespace

Term::Content Evaluator::subscript(const Expression& expression) {
  const Term base = evaluate(expression.children[0]);
  if (const auto* list = base.get<Term::List>()) return itemOfList(**list, expression);
  if (const auto* x = base.get<Value>())
    return indexTensor(*x, llvm::ArrayRef(expression.children).drop_front());
  throwExpected(base, "a tensor or a list", "remove the subscript");
}

Term::Content Evaluator::itemOfList(const std::vector<Term>& items, const Expression& expression) {
  const Expression& index = expression.children[1];
  if (expression.children.size() > 2 || index.kind == Kind::Slice || isEllipsis(index))
    throwAt(index.start(), "a list takes one integer as its index; write it as in 'x.shape[0]'");
  const auto position = as<int64_t>(evaluate(index));
  const auto count = static_cast<int64_t>(items.size());
  if (position < -count || position >= count) {
    throwAt(index.start(), "a list of {} has no item {}; {}", count, position,
            count == 0 ? "remove this" : fmt::format("use an index from 0 to {}", count - 1));
  }
  return items[position < 0 ? position + count : position].content;
}

Value Evaluator::indexTensor(Value x, llvm::ArrayRef<Expression> indices) {
  const int skipped = countSkippedAxes(x, indices);
  int axis = 0;
  for (const Expression& index : indices) {
    if (isEllipsis(index)) {
      axis += skipped;
    } else if (isNone(index)) {
      x = at(index.start(), [&] { return unsqueeze(x, axis++); });
    } else if (index.kind == Kind::Slice) {
      x = sliceAxis(x, axis++, index);
    } else {
      const Extent position = asPosition(evaluate(index));
      x = at(index.start(), [&] { return fusewright::select(x, axis, position); });
    }
  }
  return x;
}

Value Evaluator::sliceAxis(const Value& x, int axis, const Expression& bounds) {
  const auto start = as<std::optional<Extent>>(evaluate(bounds.children[0]));
  const auto stop = as<std::optional<Extent>>(evaluate(bounds.children[1]));
  const auto step = as<std::optional<int64_t>>(evaluate(bounds.children[2]));
  return at(bounds.start(), [&] { return slice(x, axis, start, stop, step.value_or(1)); });
}

}  // namespace fusewright::text
