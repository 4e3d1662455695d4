// What an expression of .fuse text evaluates to.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fusewright/builder.h"
#include "ir/graph.h"

namespace fusewright::text {

/// Only a Value is a node. Numbers and extents become nodes where an op takes them as operands.
struct Term {
  struct None {};
  struct String {
    /// The string as it is written, with its quotes and escapes.
    std::string_view spelling;
  };
  /// Shared, so that naming a long list is cheap. No item is a list.
  using List = std::shared_ptr<const std::vector<Term>>;
  /// An integer is always an Extent, never a Scalar.
  using Content = std::variant<None, Scalar, Extent, Value, String, DType, List>;

  Content content;
  /// Where the expression starts, for errors about it.
  SourceLocation location;

  /// The T that the term holds, or null if it holds something else.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&content);
  }
};

Term listTerm(std::vector<Term> items, SourceLocation location);

/// The value of a literal number or bool.
std::optional<Scalar> numberOf(const Term& term);

/// Describes the term for a message, as in "a string" or "a list of 2".
std::string describeTerm(const Term& term);

/// Throws the error "expected `what`, but found the term; `fix`"
[[noreturn]] void throwExpected(const Term& term, std::string_view what, std::string_view fix);

/// Converts a term to the type of a builder's parameter, or throws at the term.
template <class T>
T as(const Term& term) {
  // The general case is std::optional, which takes None.
  if (term.get<Term::None>()) return std::nullopt;
  return as<typename T::value_type>(term);
}

template <>
Term as(const Term& term);
template <>
Value as(const Term& term);
template <>
std::vector<Value> as(const Term& term);
template <>
Extent as(const Term& term);
template <>
Shape as(const Term& term);
template <>
int64_t as(const Term& term);
template <>
int as(const Term& term);
template <>
Axes as(const Term& term);
template <>
double as(const Term& term);
template <>
std::vector<double> as(const Term& term);
template <>
bool as(const Term& term);
template <>
DType as(const Term& term);
template <>
std::string as(const Term& term);

}  // namespace fusewright::text
