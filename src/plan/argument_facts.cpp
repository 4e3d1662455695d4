#include "plan/argument_facts.h"

#include <numeric>

#include "indexing/bound_graph.h"
#include "support/shape.h"

namespace fusewright {

llvm::SmallBitVector findOverlaps(llvm::ArrayRef<Argument> arguments, Place place) {
  struct Span {
    intptr_t begin;
    intptr_t end;
    size_t argument;
  };
  llvm::SmallVector<Span, 32> spans;
  for (const auto& [number, argument] : llvm::enumerate(arguments)) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr || tensor->data() == nullptr || tensor->place() != place) continue;
    const auto address = reinterpret_cast<intptr_t>(tensor->data());
    if (const auto [begin, end] = byteSpanOf(*tensor); begin < end)
      spans.push_back({address + begin, address + end, number});
  }
  llvm::sort(spans, [](const Span& a, const Span& b) { return a.begin < b.begin; });
  llvm::SmallBitVector overlaps(arguments.size());
  const Span* furthest = nullptr;
  for (const Span& span : spans) {
    if (furthest != nullptr && span.begin < furthest->end)
      overlaps.set(span.argument).set(furthest->argument);
    if (furthest == nullptr || span.end > furthest->end) furthest = &span;
  }
  return overlaps;
}

std::string placeName(Place place) {
  return place.kind == Place::Kind::Cpu ? "cpu" : fmt::format("cuda:{}", place.index);
}

std::vector<ArgumentFacts> factsOf(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                   Place place) {
  const auto misplaced = [&](size_t input) {
    throwUserError("argument '{}' is on {}, but the call runs on {}; copy it there",
                   graph[graph.inputs[input].node].name,
                   placeName(std::get<Tensor>(arguments[input]).place()), placeName(place));
  };
  std::vector<ArgumentFacts> facts(arguments.size(), {.by_value = true});
  for (const auto& [input, argument] : llvm::enumerate(arguments)) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) continue;
    const bool by_value = tensor->place() != place;
    if (by_value && (tensor->place() != Place::cpu() || tensor->numel() > 1)) misplaced(input);
    const auto address = reinterpret_cast<uintptr_t>(tensor->data());
    facts[input] = {tensor->shape(), tensor->strides(),
                    static_cast<int>(std::gcd<uintptr_t>(address, max_access_bytes)), by_value};
  }
  llvm::SmallBitVector overlaps;
  for (const Output& output : graph.outputs) {
    if (output.kind != Output::Kind::InPlace) continue;
    if (facts[output.input].by_value) misplaced(output.input);
    if (overlaps.empty()) overlaps = findOverlaps(arguments, place);
    facts[output.input].aliased = overlaps[output.input];
  }
  return facts;
}

}  // namespace fusewright
