#include "indexing/print_space.h"

#include <fmt/ranges.h>

#include "ir/print_graph.h"
#include "llvm/ADT/StringMap.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Puts a sum or a product in parentheses.
std::string grouped(const std::string& text) {
  return text.find_first_of(" */") == std::string::npos ? text : "(" + text + ")";
}

bool hasDivision(const IndexExpr& expr) {
  return llvm::any_of(expr.terms(), [](const IndexExpr::Term& term) {
    return term.atom->kind != Atom::Kind::Variable;
  });
}

std::string axisName(size_t number) {
  return fmt::format("i{}", number);
}

std::string axisNames(const IterationSpace& space, Dependencies axes) {
  std::vector<std::string> names;
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    if ((axis.variable->dependencies & axes) != 0) names.push_back(axisName(number));
  }
  return fmt::format("[{}]", fmt::join(names, ", "));
}

}  // namespace

std::string quantityText(Quantity quantity) {
  return quantity.extent().str();
}

OperationPrinter::OperationPrinter(llvm::ArrayRef<Buffer> buffers) {
  llvm::StringMap<int> uses_of_name;
  for (const Buffer& buffer : buffers) {
    std::string name = buffer.name.empty() ? "buffer" : buffer.name;
    if (buffer.shared) name += ".shared";
    const int earlier = uses_of_name[name]++;
    buffer_names_.push_back(earlier == 0 ? name : fmt::format("{}.{}", name, earlier));
  }
}

std::string OperationPrinter::atom(const Atom& atom) {
  if (const auto known = atom_names_.find(&atom); known != atom_names_.end()) return known->second;
  if (atom.kind == Atom::Kind::Variable)
    return atom.source >= 0 ? fmt::format("%{}", atom.source) : atom.name;
  const char* symbol = atom.kind == Atom::Kind::Quotient ? "/" : "%";
  const std::string division = fmt::format("{} {} {}", grouped(index(atom.dividend)), symbol,
                                           grouped(quantityText(atom.denominator)));
  if (!hasDivision(atom.dividend)) return "(" + division + ")";
  std::string name = fmt::format("div{}", atom_names_.size());
  atom_names_[&atom] = name;
  pending_definitions_.push_back(fmt::format("let {} = {}", name, division));
  return name;
}

std::string OperationPrinter::index(const IndexExpr& expr) {
  // The largest step goes first, as a person would write an address.
  llvm::SmallVector<IndexExpr::Term, 4> terms(expr.terms());
  llvm::stable_sort(terms,
                    [](const auto& a, const auto& b) { return a.factor.value > b.factor.value; });
  std::string text;
  const auto append = [&](Quantity signed_factor, const std::string& term) {
    const bool is_negative = signed_factor.value < 0;
    if (text.empty())
      text = is_negative ? "-" + term : term;
    else
      text += (is_negative ? " - " : " + ") + term;
  };
  const auto magnitude = [](Quantity factor) { return grouped(quantityText(withoutSign(factor))); };
  for (const auto& [variable, factor] : terms) {
    const std::string name = atom(*variable);
    append(factor, withoutSign(factor) == 1 ? name : magnitude(factor) + "*" + name);
  }
  if (text.empty()) return quantityText(expr.constant());
  if (expr.constant() != 0) append(expr.constant(), magnitude(expr.constant()));
  return text;
}

std::string OperationPrinter::condition(const Predicate& predicate) {
  std::vector<std::string> comparisons;
  for (const IndexExpr& negative : predicate.negatives()) {
    // Moving the negative terms to the right turns "i - n < 0" into "i < n".
    IndexExpr right = negative.constant().value < 0 ? negative.constant() * -1 : 0;
    for (const auto& [variable, factor] : negative.terms()) {
      if (factor.value < 0) right += IndexExpr(*variable) * (factor * -1);
    }
    const std::string left = index(negative + right);
    comparisons.push_back(left + " < " + index(right));
  }
  return comparisons.empty() ? "true" : fmt::format("{}", fmt::join(comparisons, " and "));
}

std::string OperationPrinter::guard(const Predicate& predicate) {
  return predicate.always() ? "" : " if " + condition(predicate);
}

std::string OperationPrinter::address(const Operation& access) {
  return fmt::format("{}[{}]", bufferName(access.buffer), index(access.index));
}

std::string OperationPrinter::operands(const Operation& operation) {
  return operation.operands.empty() ? "" : fmt::format("%{}", fmt::join(operation.operands, ", %"));
}

std::string OperationPrinter::unmasked(const Operation& operation) {
  using Kind = Operation::Kind;
  const std::string list = operands(operation);
  const std::string_view combiner = combinerName(operation.combiner);
  switch (operation.kind) {
    case Kind::Constant: return shortScalarText(operation.value);
    case Kind::HostValue: return fmt::format("host_value(node {})", operation.node);
    case Kind::Index: return fmt::format("index({})", index(operation.index));
    case Kind::Random:
      return fmt::format("random({}, stream={})", list.empty() ? index(operation.index) : list,
                         operation.stream);
    case Kind::Elementwise:
      return fmt::format("{}{}({})", operation.saturates ? "saturating_" : "",
                         infoOf(operation.op).name, list);
    case Kind::Select: return fmt::format("select({}, {})", condition(operation.mask), list);
    case Kind::CheckIndex:
      return fmt::format("{}_index({} < {})", operation.is_proven ? "proven" : "check", list,
                         index(operation.index));
    case Kind::Load: return "load " + address(operation);
    case Kind::Store:
      if (operation.accumulates)
        return fmt::format("accumulate {}({}, {})", combiner, address(operation), list);
      return fmt::format("store {} = {}", address(operation), list);
    case Kind::Reduce: return fmt::format("reduce {}({})", combiner, list);
    case Kind::Merge: return fmt::format("merge {}({})", combiner, list);
    case Kind::Scan: return fmt::format("scan {}({})", combiner, list);
    case Kind::Sort: return fmt::format("sort({}, first {})", list, operation.kept);
    case Kind::Contract: {
      const bool has_softmax = operation.combiner == Combiner::MaxSumExp;
      return fmt::format("{}({})", has_softmax ? "softmax_contract" : "contract", list);
    }
    case Kind::Part: return fmt::format("part {} of {}", operation.part, list);
  }
  FW_BUG("unknown kind of operation");
}

std::string OperationPrinter::operation(const Operation& operation) {
  std::string text = unmasked(operation);
  // A Select's mask is its condition, which is printed already.
  if (operation.kind != Operation::Kind::Select) text += guard(operation.mask);
  return text;
}

void OperationPrinter::line(int depth, const std::string& text) {
  const std::string indent(2 * static_cast<size_t>(depth), ' ');
  for (const std::string& definition : std::exchange(pending_definitions_, {}))
    text_ += indent + definition + "\n";
  text_ += indent + text + "\n";
}

std::string printSpace(const IterationSpace& space) {
  OperationPrinter out(space.buffers);
  std::vector<std::string> axes;
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    out.rename(*axis.variable, axisName(number));
    axes.push_back(fmt::format("{} < {}", axisName(number), quantityText(axis.extent)));
  }
  for (const auto& [number, split] : llvm::enumerate(space.splits))
    out.rename(*split, fmt::format("split{}", number));
  out.line(1, axes.empty() ? "no axes" : fmt::format("axes {}", fmt::join(axes, ", ")));
  for (const auto& [number, operation] : llvm::enumerate(space.operations)) {
    std::string text = out.operation(operation);
    if (operation.along != 0) text += " along " + axisNames(space, operation.along);
    if (operation.kind != Operation::Kind::Store) {
      text = fmt::format("%{} = {} : {}{}", number, text, dtypeName(operation.dtype),
                         axisNames(space, operation.axes));
    }
    out.line(1, text);
  }
  return out.text();
}

}  // namespace fusewright
