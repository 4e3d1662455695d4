#include "execute/as_written.h"

#include <fmt/format.h>

#include "reference/evaluate.h"
#include "simplify/simplify.h"

namespace fusewright {
namespace {

/// A graph that writes into no input, and so can be evaluated many times. Its outputs are those of
/// `graph`, and then the operands of its opaque calls. Each is named as a message needs it.
Graph observable(Graph graph) {
  for (Output& output : graph.outputs)
    output = {.node = output.node, .name = fmt::format("'{}'", output.name)};
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != NodeKind::Opaque) continue;
    for (const auto& [number, operand] : llvm::enumerate(graph[id].operands)) {
      graph.outputs.push_back(
          {.node = operand, .name = fmt::format("operand {} of {}", number, describe(graph, id))});
    }
  }
  return removeDeadCode(graph);
}

std::vector<Tensor> outputsOf(const Graph& graph, const HostCall& call,
                              const ProductVariant& variant = {}) {
  return evaluate(graph, bindSizes(graph, call.sizes), call.arguments, call.random,
                  call.call_opaque, AtFault::Continue, variant)
      .outputs;
}

/// The tolerance of each output. Both graphs come from `observable`.
std::vector<Leeway> leewayOf(const Graph& written, const Graph& rewritten) {
  std::vector<Leeway> leeways = leewayOf(written);
  for (const auto& [leeway, with_rewrites] : llvm::zip_equal(leeways, leewayOf(rewritten))) {
    if (with_rewrites.allows_product_noise) leeway = with_rewrites;
  }
  return leeways;
}

std::vector<std::string> linesFor(const Graph& written, const HostCall& call,
                                  llvm::ArrayRef<Tensor> got, llvm::ArrayRef<Leeway> leeways) {
  const auto evaluate_variant = [&](const ProductVariant& variant) {
    return outputsOf(written, call, variant);
  };
  const std::vector<std::optional<std::string>> differences =
      differencesOf(got, outputsOf(written, call), leeways, evaluate_variant);
  std::vector<std::string> lines;
  for (const auto& [output, difference] : llvm::zip_equal(written.outputs, differences)) {
    if (difference) lines.push_back(fmt::format("{}: {}", output.name, *difference));
  }
  return lines;
}

}  // namespace

std::vector<std::string> outputsThatDiffer(const Graph& written, const Graph& rewritten,
                                           const HostCall& call, llvm::ArrayRef<Tensor> outputs) {
  const Graph oracle = observable(written);
  return linesFor(oracle, call, outputs, leewayOf(oracle, observable(rewritten)));
}

std::vector<std::string> valuesThatRewritesChange(const Graph& written, const Graph& rewritten,
                                                  const HostCall& call) {
  const Graph oracle = observable(written);
  const Graph suspect = observable(rewritten);
  std::vector<Leeway> leeways = leewayOf(oracle, suspect);
  // A rewrite may change the last bit of any sum, and the layers of a model then amplify that.
  for (Leeway& leeway : leeways) leeway.allows_product_noise = leeway.precision.has_value();
  return linesFor(oracle, call, outputsOf(suspect, call), leeways);
}

}  // namespace fusewright
