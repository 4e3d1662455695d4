#include "execute/argument_facts.h"

#include <numeric>

#include "indexing/bound_graph.h"
#include "support/shape.h"

namespace fusewright {
namespace {

bool mayShareMemory(const Tensor& a, const Tensor& b) {
  if (a.data() == nullptr || b.data() == nullptr || a.place() != b.place()) return false;
  const ByteSpan span_a = byteSpanOf(a);
  const ByteSpan span_b = byteSpanOf(b);
  const auto distance = static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data()) -
                                             reinterpret_cast<uintptr_t>(a.data()));
  return span_a.begin < distance + span_b.end && distance + span_b.begin < span_a.end;
}

bool isAliased(llvm::ArrayRef<Argument> arguments, int written) {
  return llvm::any_of(arguments, [&](const Argument& other) {
    const auto* tensor = std::get_if<Tensor>(&other);
    return &other != &arguments[written] && tensor != nullptr &&
           mayShareMemory(std::get<Tensor>(arguments[written]), *tensor);
  });
}

}  // namespace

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
  for (const Output& output : graph.outputs) {
    if (output.kind != Output::Kind::InPlace) continue;
    if (facts[output.input].by_value) misplaced(output.input);
    facts[output.input].aliased = isAliased(arguments, output.input);
  }
  return facts;
}

}  // namespace fusewright
