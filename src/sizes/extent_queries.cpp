// Questions about the form of an extent, and the text of shapes.
#include <cmath>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/extent_algebra.h"
#include "sizes/polynomial.h"

namespace fusewright {
namespace {

double atomForLargeSizes(const ExtentAtom& atom) {
  // Above any constant that a shape is likely to hold, and small enough to tell n from n + 1.
  constexpr double large_size = 1e12;
  if (atom.kind == ExtentAtom::Kind::Name) return large_size;
  const auto values = llvm::to_vector<2>(llvm::map_range(atom.arguments, valueForLargeSizes));
  if (atom.kind == ExtentAtom::Kind::Min) return *llvm::min_element(values);
  if (atom.kind == ExtentAtom::Kind::Max) return *llvm::max_element(values);
  return values[1] == 0 ? 0 : std::floor(values[0] / values[1]);
}

bool argumentsUse(const ExtentAtom& atom, const std::string& name) {
  bool found = false;
  for (const Extent& argument : atom.arguments)
    forEachSizeName(argument, [&](const std::string& used) { found = found || used == name; });
  return found;
}

Extent substitutedAtom(const ExtentAtom& atom,
                       llvm::function_ref<Extent(const std::string&)> replacement) {
  if (atom.kind == ExtentAtom::Kind::Name) return replacement(atom.text);
  Extent result = substituted(atom.arguments.front(), replacement);
  for (const Extent& argument : llvm::drop_begin(atom.arguments)) {
    const Extent next = substituted(argument, replacement);
    if (atom.kind == ExtentAtom::Kind::Quotient) result = result / next;
    if (atom.kind == ExtentAtom::Kind::Min) result = min(result, next);
    if (atom.kind == ExtentAtom::Kind::Max) result = max(result, next);
  }
  return result;
}

}  // namespace

double valueForLargeSizes(const Extent& extent) {
  auto total = static_cast<double>(ExtentAlgebra::constantTerm(extent));
  for (const Term& term : ExtentAlgebra::variableTerms(extent)) {
    auto product = static_cast<double>(term.coefficient);
    for (const AtomRef& factor : term.factors) product *= atomForLargeSizes(*factor);
    total += product;
  }
  return total;
}

void forEachSizeName(const Extent& extent, llvm::function_ref<void(const std::string&)> visit) {
  for (const Term& term : ExtentAlgebra::variableTerms(extent)) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == ExtentAtom::Kind::Name) visit(factor->text);
      for (const Extent& argument : factor->arguments) forEachSizeName(argument, visit);
    }
  }
}

Extent substituted(const Extent& extent,
                   llvm::function_ref<Extent(const std::string&)> replacement) {
  Extent total = 0;
  for (const Term& term : ExtentAlgebra::allTerms(extent)) {
    Extent product = term.coefficient;
    for (const AtomRef& factor : term.factors)
      product = product * substitutedAtom(*factor, replacement);
    total = total + product;
  }
  return total;
}

bool isLinearIn(const Extent& extent, const std::string& name) {
  const auto is_name = [&](const AtomRef& atom) { return atom->text == name; };
  const auto hides_name = [&](const AtomRef& atom) { return argumentsUse(*atom, name); };
  return llvm::all_of(ExtentAlgebra::variableTerms(extent), [&](const Term& term) {
    return llvm::count_if(term.factors, is_name) <= 1 && llvm::none_of(term.factors, hides_name);
  });
}

Extent productOf(llvm::ArrayRef<Extent> extents) {
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

std::string extentsText(llvm::ArrayRef<Extent> extents) {
  llvm::SmallVector<std::string, 4> texts;
  for (const Extent& extent : extents) texts.push_back(extent.str());
  return "[" + llvm::join(texts, ", ") + "]";
}

std::string symbolicTypeText(DType dtype, llvm::ArrayRef<Extent> shape) {
  return std::string(dtypeName(dtype)) + extentsText(shape);
}

llvm::hash_code hash_value(const Extent& extent) {
  llvm::hash_code hash = llvm::hash_value(ExtentAlgebra::constantTerm(extent));
  for (const Term& term : ExtentAlgebra::variableTerms(extent)) {
    hash = llvm::hash_combine(hash, term.coefficient);
    for (const AtomRef& factor : term.factors) hash = llvm::hash_combine(hash, factor->text);
  }
  return hash;
}

}  // namespace fusewright
