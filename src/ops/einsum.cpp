// einsum, as permutations, sums and matmuls.
#include "fusewright/einsum.h"

#include <map>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// A letter for each axis. The axes of an ellipsis get the negative numbers that count them from
/// its end, so that they line up as broadcasting does, and sort before the letters.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;

  int axisOf(int label) const {
    return static_cast<int>(llvm::find(labels, label) - labels.begin());
  }
  bool has(int label) const { return llvm::is_contained(labels, label); }
  Extent extentOf(int label) const { return value.shape()[axisOf(label)]; }

  Shape extentsOf(const Labels& chosen) const {
    Shape shape;
    for (const int label : chosen) shape.push_back(extentOf(label));
    return shape;
  }

  /// The value with its axes in this order.
  Value arranged(const Labels& order) const {
    Axes axes;
    for (const int label : order) axes.push_back(axisOf(label));
    return permute(value, axes);
  }
};

int letterCount(llvm::StringRef term) {
  return static_cast<int>(llvm::count_if(term, llvm::isAlpha));
}

Labels parseTerm(llvm::StringRef term, int ellipsis_axes) {
  Labels labels;
  bool has_ellipsis = false;
  for (llvm::StringRef rest = term; !rest.empty();) {
    if (!has_ellipsis && rest.consume_front("...")) {
      has_ellipsis = true;
      for (int label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
      continue;
    }
    if (!llvm::isAlpha(rest.front()))
      throwUserError("the term '{}' of einsum must be letters, with at most one '...'", term.str());
    labels.push_back(rest.front());
    rest = rest.drop_front();
  }
  return labels;
}

/// Takes the diagonal of each pair of axes that have the same label.
Factor withoutRepeats(Factor factor) {
  for (int second = factor.value.rank() - 1; second > 0; --second) {
    const int first = factor.axisOf(factor.labels[second]);
    if (first == second) continue;
    Shape shape = factor.value.shape();
    GraphBuilder& builder = GraphBuilder::of(factor.value);
    builder.require(shape[first], Requirement::Relation::Equal, shape[second],
                    "two axes of an operand of einsum have one letter, and differ in length");
    const Value position =
        withTrailingAxes(builder.addIota(shape[first]), factor.value.rank() - 1 - first);
    shape[second] = 1;
    factor.value = select(gather(factor.value, second, broadcast(position, shape)), second, 0);
    factor.labels.erase(factor.labels.begin() + second);
  }
  return factor;
}

/// Sums over the axes whose labels are not among `kept`.
Factor summedTo(const Factor& factor, const Labels& kept) {
  Axes axes;
  Labels left;
  for (const int label : factor.labels) {
    if (llvm::is_contained(kept, label))
      left.push_back(label);
    else
      axes.push_back(factor.axisOf(label));
  }
  return {axes.empty() ? factor.value : cast(sum(factor.value, axes), factor.value.dtype()), left};
}

/// Drops the axes of one element that `other` has with another extent, since those broadcast.
Factor withoutBroadcastAxes(Factor factor, const Factor& other) {
  for (const int label : other.labels) {
    if (!factor.has(label) || factor.extentOf(label) != 1 || other.extentOf(label) == 1) continue;
    factor.value = select(factor.value, factor.axisOf(label), 0);
    llvm::erase(factor.labels, label);
  }
  return factor;
}

template <class List>
List joined(List first, const List& second, const List& third) {
  llvm::append_range(first, second);
  llvm::append_range(first, third);
  return first;
}

/// The product of two factors, summed over the axes whose labels are not among `kept`.
Factor multiplied(Factor a, Factor b, const Labels& kept) {
  a = withoutBroadcastAxes(a, b);
  b = withoutBroadcastAxes(b, a);
  a = summedTo(a, joined(kept, b.labels, {}));
  b = summedTo(b, joined(kept, a.labels, {}));
  Labels batch;
  Labels rows;
  Labels depth;
  for (const int label : a.labels) {
    if (!b.has(label))
      rows.push_back(label);
    else
      (llvm::is_contained(kept, label) ? batch : depth).push_back(label);
  }
  Labels columns = b.labels;
  llvm::erase_if(columns, [&](int label) { return a.has(label); });
  for (const int label : depth)
    GraphBuilder::of(a.value).require(a.extentOf(label), Requirement::Relation::Equal,
                                      b.extentOf(label),
                                      "two axes that einsum sums over together differ in length");

  const auto matrices = [&](const Factor& factor, const Labels& first, const Labels& second) {
    const Shape sides{productOf(factor.extentsOf(first)), productOf(factor.extentsOf(second))};
    return reshape(factor.arranged(joined(batch, first, second)),
                   joined(factor.extentsOf(batch), sides, {}));
  };
  const Value left = matrices(a, rows, depth);
  const Value right = matrices(b, depth, columns);
  const Value product = depth.empty() ? left * right : matmul(left, right);
  return {reshape(product, joined(a.extentsOf(batch), a.extentsOf(rows), b.extentsOf(columns))),
          joined(batch, rows, columns)};
}

std::vector<Factor> factorsOf(llvm::StringRef terms_text, const std::vector<Value>& operands) {
  llvm::SmallVector<llvm::StringRef> terms;
  terms_text.split(terms, ',');
  if (terms.size() != operands.size())
    throwUserError("the equation of einsum has {} terms for {} operands", terms.size(),
                   operands.size());
  std::vector<Factor> factors;
  for (const auto& [term, operand] : llvm::zip_equal(terms, operands)) {
    if (operand.dtype() != operands[0].dtype())
      throwUserError("einsum needs one dtype, but has {} and {}", dtypeName(operands[0].dtype()),
                     dtypeName(operand.dtype()));
    factors.push_back({operand, parseTerm(term, operand.rank() - letterCount(term))});
    if (std::ssize(factors.back().labels) != operand.rank())
      throwUserError("the term '{}' of einsum does not fit {}, which has rank {}", term.str(),
                     labelOf(operand), operand.rank());
  }
  return factors;
}

/// Without a term for it, the result has the ellipsis, and then the letters that occur once,
/// sorted.
Labels resultLabels(const std::vector<Factor>& factors, std::optional<llvm::StringRef> term) {
  std::map<int, int> counts;
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) ++counts[label];
  }
  if (!term) {
    Labels labels;
    for (const auto [label, count] : counts) {
      if (label < 0 || count == 1) labels.push_back(label);
    }
    return labels;
  }
  Labels labels = parseTerm(*term, counts.empty() ? 0 : -counts.begin()->first);
  for (const int label : labels) {
    if (!counts.contains(label) || llvm::count(labels, label) > 1)
      throwUserError(
          "the letter '{}' in the result of einsum must be that of an operand, and occur once",
          static_cast<char>(label));
  }
  return labels;
}

}  // namespace

Value einsum(const std::string& equation, const std::vector<Value>& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const auto [terms, result_term] = llvm::StringRef(text).split("->");
  std::vector<Factor> factors = factorsOf(terms, operands);
  const bool has_result = terms.size() < text.size();
  const Labels result =
      resultLabels(factors, has_result ? std::optional(result_term) : std::nullopt);

  // What a third factor multiplies must not be rounded first.
  const DType dtype = operands[0].dtype();
  for (Factor& factor : factors) {
    if (factors.size() > 2 && isNarrowFloat(dtype)) factor.value = cast(factor.value, DType::F32);
    factor = withoutRepeats(factor);
  }
  Factor product = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    Labels kept = result;
    for (const Factor& later : llvm::drop_begin(factors, next + 1))
      llvm::append_range(kept, later.labels);
    product = multiplied(product, factors[next], kept);
  }
  return cast(summedTo(product, result).arranged(result), dtype);
}

}  // namespace fusewright
