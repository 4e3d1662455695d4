// Matches the arguments of a call to a row of the function table.

#include <array>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "text/diagnostics.h"
#include "text/functions.h"
#include "text/literals.h"

namespace fusewright::text {
namespace {

/// A row of the table, with its signature parsed.
struct Function {
  const FunctionRow* row = nullptr;
  std::string_view name;
  std::vector<std::string_view> parameters;
  std::vector<std::optional<Term>> defaults;
};

/// Pairs of PyTorch's name for a parameter and a name that it may have here. Errors suggest the
/// latter.
constexpr auto renamed_parameters = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"dim", "axis"},
    {"dim", "axes"},
    {"dims", "axes"},
    {"dimension", "axis"},
    {"axis", "axes"},
    {"axes", "axis"},
    {"normalized_shape", "axes"},
    {"dim0", "first"},
    {"dim1", "second"},
    {"start_dim", "first"},
    {"end_dim", "last"},
    {"size", "shape"},
    {"sizes", "shape"},
    {"end", "stop"},
    {"input", "x"},
    {"unbiased", "correction"},
});

Function parseRow(const FunctionRow& row) {
  const Expression call = parseExpression(row.signature);
  Function function = {.row = &row, .name = call.token.text};
  for (const Expression& parameter : call.children) {
    const bool has_default = parameter.kind == Expression::Kind::Keyword;
    function.parameters.push_back(parameter.token.text);
    function.defaults.push_back(has_default ? literalTerm(parameter.children[0]) : std::nullopt);
  }
  return function;
}

llvm::StringMap<Function> indexFunctions() {
  llvm::StringMap<Function> functions;
  for (const FunctionRow& row : functionTable()) {
    const Function function = parseRow(row);
    const bool is_new = functions.try_emplace(function.name, function).second;
    FW_INVARIANT(is_new, "two functions are called {}", function.name);
  }
  return functions;
}

const Function& findFunction(const Token& name) {
  static const llvm::StringMap<Function> functions = indexFunctions();
  const auto found = functions.find(name.text);
  if (found != functions.end()) return found->second;
  const std::vector<std::string_view> known = namesIn(functions);
  throwAt(name.location, "there is no function {}; {}", inQuotes(name.text),
          suggestion(name.text, known, "docs/language.md lists the functions"));
}

std::string usage(const Function& function) {
  return "call it as " + function.row->signature;
}

std::string fixForKeyword(const Function& function, std::string_view keyword) {
  for (const auto& [theirs, ours] : renamed_parameters) {
    if (keyword == theirs && llvm::is_contained(function.parameters, ours))
      return fmt::format("write '{}=', as in {}", ours, function.row->signature);
  }
  return suggestion(keyword, function.parameters, usage(function));
}

size_t slotOfKeyword(const Function& function, const Token& keyword) {
  const auto found = llvm::find(function.parameters, keyword.text);
  if (found != function.parameters.end()) return found - function.parameters.begin();
  throwAt(keyword.location, "{}() has no parameter {}; {}", function.name, inQuotes(keyword.text),
          fixForKeyword(function, keyword.text));
}

/// For each parameter, the term that the call gives it, or null.
std::vector<const Term*> assignSlots(const Function& function,
                                     llvm::ArrayRef<CallArgument> arguments) {
  std::vector<const Term*> slots(function.parameters.size());
  bool after_keyword = false;
  for (size_t position = 0; position < arguments.size(); ++position) {
    const auto& [keyword, term] = arguments[position];
    if (!keyword && after_keyword)
      throwAt(term.location, "an argument without a name follows one with a name; move it forward");
    if (!keyword && position >= slots.size())
      throwAt(term.location, "{}() is given too many arguments; {}", function.name,
              usage(function));
    const size_t slot = keyword ? slotOfKeyword(function, *keyword) : position;
    if (slots[slot]) {
      throwAt(keyword ? keyword->location : term.location, "{}() is given {} twice; remove one",
              function.name, inQuotes(function.parameters[slot]));
    }
    slots[slot] = &term;
    after_keyword = keyword.has_value();
  }
  return slots;
}

}  // namespace

Term::Content callFunction(FusionBuilder& builder, const Token& name,
                           llvm::ArrayRef<CallArgument> arguments) {
  const Function& function = findFunction(name);
  const std::vector<const Term*> slots = assignSlots(function, arguments);
  llvm::SmallVector<Term, 4> terms;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const std::optional<Term>& default_term = function.defaults[slot];
    if (slots[slot]) {
      terms.push_back(*slots[slot]);
    } else if (default_term) {
      terms.push_back({default_term->content, name.location});
    } else {
      throwAt(name.location, "{}() is missing its argument {}; {}", function.name,
              inQuotes(function.parameters[slot]), usage(function));
    }
  }
  return function.row->build(builder, terms);
}

}  // namespace fusewright::text
