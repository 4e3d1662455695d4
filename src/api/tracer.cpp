#include "api/tracer.h"

#include <list>

#include "ir/binding.h"
#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"
#include "text/functions.h"
#include "text/literals.h"
#include "text/located.h"
#include "text/subscript.h"

namespace fusewright {
namespace {

using text::Term;

Traced tracedOf(const Term& term) {
  if (const auto* value = term.get<Value>()) return {*value};
  if (const auto* extent = term.get<Extent>()) return {*extent};
  if (const auto* number = term.get<Scalar>()) return {*number};
  const auto* list = term.get<Term::List>();
  FW_INVARIANT(list != nullptr, "an op gave {}", text::describeTerm(term));
  Traced::List items;
  for (const Term& item : **list) items.push_back(tracedOf(item));
  return {std::move(items)};
}

}  // namespace

/// One request to the tracer, at its current location.
class Tracer::Step {
 public:
  explicit Step(Tracer& tracer)
      : builder_(tracer.builder_),
        location_{.line = tracer.line_,
                  .file = GraphBuilder::of(builder_).fileIndex(tracer.file_)} {}

  template <class Action>
  auto run(const Action& action) {
    try {
      return text::buildAt(builder_, location_, action);
    } catch (const UserError& error) {
      throw UserError(locationPrefix(GraphBuilder::of(builder_).graph(), location_) + error.what());
    }
  }

  text::Token tokenOf(std::string_view word) const { return {.text = word, .location = location_}; }

  Term termOf(const Traced& traced) {
    return {std::visit([&](const auto& x) { return contentOf(x); }, traced.content), location_};
  }

  std::vector<Term> termsOf(const Traced::List& items) {
    std::vector<Term> terms;
    terms.reserve(items.size());
    for (const Traced& item : items) terms.push_back(termOf(item));
    return terms;
  }

  text::Index indexOf(const TracedIndex& parts) {
    using Kind = text::Index::Kind;
    if (parts.empty()) return {Kind::Ellipsis, {}, location_};
    return {parts.size() == 1 ? Kind::Item : Kind::Slice, termsOf(parts), location_};
  }

 private:
  template <class Plain>
  Term::Content contentOf(const Plain& plain) {
    return plain;
  }

  static Term::Content contentOf(Traced::None /*none*/) { return Term::None(); }

  Term::Content contentOf(const std::string& string) {
    return Term::String{spellings_.emplace_back(text::escape(string))};
  }

  Term::Content contentOf(const Traced::List& items) {
    return text::listTerm(termsOf(items), location_).content;
  }

  FusionBuilder& builder_;
  SourceLocation location_;
  /// A Term only points to the text of its string.
  std::list<std::string> spellings_;
};

std::vector<DType> Tracer::dtypes() {
  return allDTypes().vec();
}

void Tracer::setLocation(const std::string& file, int line) {
  file_ = file;
  line_ = line;
}

Extent Tracer::declareSize(const std::string& name) {
  if (!llvm::is_contained(sizes_, name)) sizes_.push_back(name);
  return Extent::named(name);
}

Value Tracer::declareInput(const std::string& name, DType dtype,
                           const std::optional<Traced>& shape) {
  Step step(*this);
  return step.run([&] {
    if (!shape) return builder_.scalar(name, dtype);
    return builder_.tensor(name, dtype, text::as<Shape>(step.termOf(*shape)));
  });
}

void Tracer::declareOutput(const Traced& value, const std::optional<Traced>& input) {
  GraphBuilder& graph = GraphBuilder::of(builder_);
  const std::string name = fmt::format("out{}", graph.graph().outputs.size());
  Step step(*this);
  step.run([&] {
    const Value result = graph.adopt(text::as<Value>(step.termOf(value)));
    if (input)
      builder_.outputInPlace(name, result, text::as<Value>(step.termOf(*input)));
    else
      builder_.output(name, result);
  });
}

Traced Tracer::call(std::string_view function, const Traced::List& arguments,
                    const std::map<std::string, Traced>& keywords) {
  Step step(*this);
  return step.run([&] {
    std::vector<text::CallArgument> all;
    for (const Traced& argument : arguments) all.push_back({std::nullopt, step.termOf(argument)});
    for (const auto& [keyword, argument] : keywords)
      all.push_back({step.tokenOf(keyword), step.termOf(argument)});
    return tracedOf({text::callFunction(builder_, step.tokenOf(function), all)});
  });
}

Traced Tracer::applyOperator(std::string_view symbol, const Traced::List& operands) {
  Step step(*this);
  return step.run(
      [&] { return tracedOf({text::applyOperator(builder_, symbol, step.termsOf(operands))}); });
}

Value Tracer::subscript(const Traced& x, const std::vector<TracedIndex>& indices) {
  Step step(*this);
  return step.run([&] {
    const Term base = step.termOf(x);
    if (!base.get<Value>()) text::throwExpected(base, "a tensor", "remove the subscript");
    std::vector<text::Index> converted;
    converted.reserve(indices.size());
    for (const TracedIndex& index : indices) converted.push_back(step.indexOf(index));
    return text::indexTensor(builder_, *base.get<Value>(), converted);
  });
}

void Tracer::name(const Traced& value, const std::string& text) {
  if (const auto* node = std::get_if<Value>(&value.content)) builder_.name(*node, text);
}

Fusion Tracer::finish() {
  Graph graph = Step(*this).run([&] { return GraphBuilder::of(builder_).finish(); });
  const std::vector<std::string> used = sizeNames(graph);
  llvm::copy_if(sizes_, std::back_inserter(graph.unused_sizes),
                [&](const std::string& name) { return !llvm::is_contained(used, name); });
  return Fusion(std::make_shared<const Graph>(std::move(graph)));
}

}  // namespace fusewright
