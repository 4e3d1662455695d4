#include "text/term.h"

#include <utility>

#include "ops/graph_builder.h"
#include "support/dtype.h"
#include "text/diagnostics.h"
#include "text/literals.h"

namespace fusewright::text {
namespace {

/// A lone item stands for a list of one, so that `axes=0` works.
template <class T>
std::vector<T> asListOf(const Term& term) {
  const auto* list = term.get<Term::List>();
  if (!list) return {as<T>(term)};
  std::vector<T> items;
  for (const Term& item : **list) items.push_back(as<T>(item));
  return items;
}

}  // namespace

Term listTerm(std::vector<Term> items, SourceLocation location) {
  for (const Term& item : items) {
    if (item.get<Term::List>())
      throwAt(item.location, "a list cannot hold another list; write one flat list");
  }
  return {std::make_shared<const std::vector<Term>>(std::move(items)), location};
}

std::optional<Scalar> numberOf(const Term& term) {
  if (const auto* number = term.get<Scalar>()) return *number;
  if (const auto* extent = term.get<Extent>()) {
    if (const std::optional<int64_t> integer = extent->constant()) return *integer;
  }
  return std::nullopt;
}

std::string describeTerm(const Term& term) {
  if (const std::optional<Scalar> number = numberOf(term)) return scalarText(*number);
  if (const auto* extent = term.get<Extent>()) return "the size " + inQuotes(extent->str());
  if (const auto* dtype = term.get<DType>()) return "the dtype " + inQuotes(dtypeName(*dtype));
  if (const auto* list = term.get<Term::List>())
    return fmt::format("a list of {}", (*list)->size());
  if (const auto* value = term.get<Value>())
    return isHostScalar(*value) ? "a host scalar" : "a tensor";
  return term.get<Term::String>() ? "a string" : "None";
}

void throwExpected(const Term& term, std::string_view what, std::string_view fix) {
  throwAt(term.location, "expected {}, but found {}; {}", what, describeTerm(term), fix);
}

template <>
Term as(const Term& term) {
  return term;
}

template <>
Value as(const Term& term) {
  if (const auto* value = term.get<Value>()) return *value;
  if (const std::optional<Scalar> number = numberOf(term)) return Value(*number);
  if (const auto* extent = term.get<Extent>()) return {*extent};
  throwExpected(term, "a tensor or a number",
                term.get<Term::List>() ? "pick one item with '[0]', or unpack it with 'a, b = ...'"
                                       : "give a value such as 'x' or '1.0'");
}

template <>
std::vector<Value> as(const Term& term) {
  if (!term.get<Term::List>()) throwExpected(term, "a list of tensors", "write it as '[a, b]'");
  return asListOf<Value>(term);
}

template <>
Extent as(const Term& term) {
  if (const auto* extent = term.get<Extent>()) return *extent;
  throwExpected(term, "an extent",
                "use integers, named sizes and x.shape[i], joined by + - * // % min max");
}

template <>
Shape as(const Term& term) {
  return asListOf<Extent>(term);
}

template <>
int64_t as(const Term& term) {
  if (const auto* extent = term.get<Extent>()) {
    if (const std::optional<int64_t> integer = extent->constant()) return *integer;
  }
  throwExpected(term, "a constant integer", "write one such as 1");
}

template <>
int as(const Term& term) {
  const auto integer = as<int64_t>(term);
  if (!std::in_range<int>(integer))
    throwAt(term.location, "{} does not fit in 32 bits; use a number nearer to 0", integer);
  return static_cast<int>(integer);
}

template <>
Axes as(const Term& term) {
  return term.get<Term::None>() ? Axes() : asListOf<int>(term);
}

template <>
double as(const Term& term) {
  if (const std::optional<Scalar> number = numberOf(term)) {
    if (const auto* real = std::get_if<double>(&*number)) return *real;
    if (const auto* integer = std::get_if<int64_t>(&*number)) return static_cast<double>(*integer);
  }
  throwExpected(term, "a constant real number", "write one such as 0.5");
}

template <>
std::vector<double> as(const Term& term) {
  return term.get<Term::None>() ? std::vector<double>() : asListOf<double>(term);
}

template <>
bool as(const Term& term) {
  if (const auto* flag = std::get_if<bool>(term.get<Scalar>())) return *flag;
  throwExpected(term, "a constant bool", "write true or false");
}

template <>
DType as(const Term& term) {
  if (const auto* dtype = term.get<DType>()) return *dtype;
  throwExpected(term, "a dtype", "write one such as f32 or x.dtype");
}

template <>
std::string as(const Term& term) {
  if (const auto* string = term.get<Term::String>()) return unescape(string->spelling);
  throwExpected(term, "a string", "put it in double quotes");
}

}  // namespace fusewright::text
