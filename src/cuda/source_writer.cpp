#include "cuda/source_writer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace fusewright {

SourceWriter::SourceWriter(const Kernel& kernel, bool anonymous)
    : kernel_(kernel), dimensions_(kernel.variables.size()) {
  // A user's name always gets a suffix that no keyword, macro or name of ours ends in.
  llvm::StringMap<int> taken;
  const auto unique = [&](std::string_view name, std::string_view fallback,
                          std::string_view suffix) {
    const std::string stem =
        anonymous ? std::string(fallback) : llvm::StringRef(identifierFrom(name, fallback)).lower();
    const int number = taken[stem + std::string(suffix)]++;
    return number == 0 && !suffix.empty() ? fmt::format("{}_{}", stem, suffix)
                                          : fmt::format("{}_{}{}", stem, suffix, number);
  };
  for (const Buffer& buffer : kernel.buffers)
    buffer_names_.push_back(unique(buffer.name, "t", buffer.shared ? "tile" : "data"));
  for (const Variable& variable : kernel.variables)
    variable_names_.push_back(unique(variable.name, "t", ""));
  for (const Parameter& parameter : kernel.parameters) {
    std::string& name = parameter_names_.emplace_back();
    switch (parameter.kind) {
      case Parameter::Kind::TensorMap: name = unique(parameter.name, "t", "map"); break;
      case Parameter::Kind::Pointer: name = buffer_names_[parameter.number.value]; break;
      case Parameter::Kind::HostValue: name = unique(parameter.name, "host", "value"); break;
      case Parameter::Kind::Size: name = unique(parameter.name, "derived", "size"); break;
      case Parameter::Kind::Divisor: name = unique(parameter.name, "derived", "divisor"); break;
      case Parameter::Kind::Random: name = "philox"; break;
      case Parameter::Kind::ErrorFlag: name = "error_flag"; break;
    }
  }
}

void SourceWriter::blankLine() {
  if (!text_.ends_with("\n\n") && !text_.ends_with("{\n")) text_ += "\n";
}

void SourceWriter::open(const std::string& head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  scopes_.emplace_back();
}

void SourceWriter::close(std::string_view after) {
  scopes_.pop_back();
  line("}}{}", after);
}

const std::string& SourceWriter::parameterName(Parameter::Kind kind, Quantity number) const {
  for (const auto& [parameter, name] : llvm::zip_equal(kernel_.parameters, parameter_names_)) {
    if (parameter.kind == kind && parameter.number == number) return name;
  }
  FW_BUG("the kernel lacks a parameter for {}", number.value);
}

std::string SourceWriter::element(int variable, Dependencies loops) const {
  return variable_names_[variable] + subscripts(dimensions_[variable] & loops);
}

std::string SourceWriter::subscripts(Dependencies loops) const {
  std::string text;
  for (const Loop& loop : kernel_.loops) {
    if ((loop.variable->dependencies & loops) != 0) text += "[" + loop.variable->name + "]";
  }
  return text;
}

std::string SourceWriter::extents(Dependencies loops) const {
  std::string text;
  for (const Loop& loop : kernel_.loops) {
    if ((loop.variable->dependencies & loops) != 0) text += fmt::format("[{}]", loop.count.value);
  }
  return text;
}

std::string SourceWriter::loopHead(Dependencies loops) {
  std::vector<std::string> heads;
  for (const Loop& loop : kernel_.loops) {
    if ((loop.variable->dependencies & loops) == 0) continue;
    heads.push_back(fmt::format("UNROLL for (Index {0} = 0; {0} < {1}; ++{0})", loop.variable->name,
                                index(loop.count).text));
  }
  return llvm::join(heads, " ");
}

void SourceWriter::inLoops(Dependencies loops, llvm::function_ref<void()> body) {
  if (loops != 0) open(loopHead(loops));
  body();
  if (loops != 0) close();
}

void SourceWriter::lineIf(const Predicate& mask, const std::string& code) {
  const std::string test = mask.always() ? "" : "if (" + condition(mask) + ") ";
  line("{}{};", test, code);
}

std::string SourceWriter::number(Quantity quantity) const {
  const Quantity magnitude = withoutSign(quantity);
  return quantity.dynamic ? parameterName(Parameter::Kind::Size, magnitude)
                          : std::to_string(magnitude.value);
}

bool SourceWriter::isDeclared(const Atom& division) const {
  return llvm::any_of(scopes_,
                      [&](const auto& scope) { return llvm::is_contained(scope, &division); });
}

std::string SourceWriter::atomName(const Atom& atom) {
  if (atom.kind == Atom::Kind::Variable)
    return atom.source >= 0 ? element(atom.source, ~Dependencies{0}) : atom.name;
  const int id = division_numbers_.try_emplace(&atom, division_numbers_.size()).first->second;
  const bool quotient = atom.kind == Atom::Kind::Quotient;
  std::string name = fmt::format("{}{}", quotient ? "q" : "r", id);
  if (isDeclared(atom)) return name;
  const std::string dividend = index(atom.dividend).text;
  const Quantity denominator = atom.denominator;
  line("const Index {} = {}({}, {});", name, quotient ? "quotient" : "modulo", dividend,
       denominator.dynamic ? parameterName(Parameter::Kind::Divisor, denominator)
                           : number(denominator));
  scopes_.back().push_back(&atom);
  return name;
}

Expression SourceWriter::index(const IndexExpr& expr) {
  // Positive terms first, from the largest step down, as a person would write an address.
  llvm::SmallVector<IndexExpr::Term, 4> terms(expr.terms());
  llvm::stable_sort(terms,
                    [](const auto& a, const auto& b) { return a.factor.value > b.factor.value; });
  std::string text;
  const auto append = [&](const std::string& term, bool negative) {
    if (text.empty())
      text = negative ? "-" + term : term;
    else
      text += (negative ? " - " : " + ") + term;
  };
  for (const auto& [atom, factor] : terms) {
    const std::string name = atomName(*atom);
    append(withoutSign(factor) == 1 ? name : name + " * " + number(factor), factor.value < 0);
  }
  if (text.empty() || expr.constant() != 0)
    append(number(expr.constant()), expr.constant().value < 0);
  return {text, text.find_first_of(" -") != std::string::npos};
}

std::string SourceWriter::condition(const Predicate& predicate) {
  std::vector<std::string> parts;
  for (const IndexExpr& expr : predicate.negatives()) {
    IndexExpr right = expr.constant().value < 0 ? expr.constant() * -1 : 0;
    for (const auto& [atom, factor] : expr.terms()) {
      if (factor.value < 0) right += IndexExpr(*atom) * (factor * -1);
    }
    const std::string left = index(expr + right).text;
    parts.push_back(left + " < " + index(right).text);
  }
  return parts.empty() ? "true" : llvm::join(parts, " && ");
}

void SourceWriter::declareDivisions(const IndexExpr& expr, Dependencies loops) {
  llvm::SmallPtrSet<const Atom*, 8> seen;
  forEachDivision(expr, seen, [&](const Atom& division) {
    if (!division.indirect && (division.dependencies & ~loops) == 0) atomName(division);
  });
}

}  // namespace fusewright
