// Writes a graph as .fuse text that parses to the same graph.

#include <set>

#include "fusewright/fusion.h"
#include "ir/binding.h"
#include "ir/weight.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/shape.h"
#include "text/literals.h"
#include "text/name_pool.h"
#include "text/print_node.h"
#include "text/rename_sizes.h"

namespace fusewright {
namespace text {
namespace {

constexpr size_t line_width = 100;

/// Declares the sizes that have a default or that no input mentions.
std::string sizesText(const Graph& graph) {
  const std::vector<std::string> used = sizeNames(graph);
  std::set<std::string> declared(used.begin(), used.end());
  for (const Input& input : graph.inputs) {
    for (const Extent& extent : graph[input.node].shape)
      forEachSizeName(extent, [&](const std::string& name) { declared.erase(name); });
  }
  for (const auto& [name, value] : graph.default_sizes) declared.insert(name);

  std::vector<std::string> items;
  for (const std::string& name : declared) {
    const auto found = graph.default_sizes.find(name);
    const bool has_default = found != graph.default_sizes.end();
    items.push_back(has_default ? fmt::format("{} = {}", name, found->second) : name);
  }
  return items.empty() ? "" : fmt::format("[{}]", llvm::join(items, ", "));
}

std::string inputText(const Graph& graph, const PrintPlan& plan, const Input& input) {
  const Node& node = graph[input.node];
  return fmt::format("{}: {}{}{}", plan.names[input.node], dtypeName(node.dtype),
                     node.host_scalar ? "" : extentsText(node.shape),
                     input.default_value ? " = " + literalText(*input.default_value) : "");
}

std::string signatureText(const Graph& graph, const PrintPlan& plan) {
  const std::string head = "fusion " + NamePool().make(graph.name) + sizesText(graph);
  std::vector<std::string> inputs;
  for (const Input& input : graph.inputs) inputs.push_back(inputText(graph, plan, input));
  std::string line = fmt::format("{}({}) {{\n", head, llvm::join(inputs, ", "));
  if (line.size() <= line_width + 1 || inputs.empty()) return line;
  return fmt::format("{}(\n    {},\n) {{\n", head, llvm::join(inputs, ",\n    "));
}

std::string outputText(const Graph& graph, const PrintPlan& plan, size_t position) {
  const Output& output = graph.outputs[position];
  const std::string& name = plan.output_names[position];
  const std::string& value = plan.names[output.node];
  std::string text = name == value ? name : fmt::format("{} = {}", name, value);
  if (output.kind == Output::Kind::View) return text + " as view";
  if (output.kind == Output::Kind::InPlace)
    return fmt::format("{} into {}", text, plan.names[graph.inputs[output.input].node]);
  if (output.layout == Layout::RowMajor) return text;
  return fmt::format("{} as {}", text, layoutName(output.layout));
}

/// A `reserve_streams` statement, if the nodes draw from fewer random streams than the graph has.
/// That happens when simplification removes a random op.
std::string streamsText(const Graph& graph) {
  int drawn = 0;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::RandomBits) drawn = std::max(drawn, node.stream + 1);
  }
  if (drawn >= graph.random_streams) return "";
  return fmt::format("  reserve_streams {}\n", graph.random_streams);
}

std::string bodyText(const Graph& graph, const PrintPlan& plan) {
  std::string text = streamsText(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind == NodeKind::Input || plan.isInlined(id)) continue;
    text += fmt::format("  {} = {}\n", plan.names[id], definitionText(graph, plan, id));
  }
  std::vector<std::string> outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i) outputs.push_back(outputText(graph, plan, i));
  return text + fmt::format("  return {}\n}}\n", llvm::join(outputs, ", "));
}

std::string conditionText(const Requirement& requirement) {
  const std::string left = requirement.left.str();
  const std::string right = requirement.right.str();
  switch (requirement.relation) {
    case Requirement::Relation::Equal: return fmt::format("{} == {}", left, right);
    case Requirement::Relation::AtMost: return fmt::format("{} <= {}", left, right);
    case Requirement::Relation::OneOrEqual: return fmt::format("{} in [1, {}]", left, right);
  }
  FW_BUG("a requirement has no relation");
}

/// The conditions that the ops of `text` bring with them. Only the builder knows which they are.
std::set<std::string> impliedConditions(const std::string& text) {
  std::set<std::string> conditions;
  try {
    const Fusion rebuilt = parseFusion(text);
    for (const Requirement& requirement : rebuilt.graph().requirements)
      conditions.insert(conditionText(requirement));
  } catch (const UserError&) {
    // A broken graph is printed to find out what is wrong with it, so it must still print.
    return {};
  }
  return conditions;
}

std::string requirementsText(const Graph& graph, const std::string& rest_of_text) {
  if (graph.requirements.empty()) return "";
  std::set<std::string> stated = impliedConditions(rest_of_text);
  std::string text;
  for (const Requirement& requirement : graph.requirements) {
    const std::string condition = conditionText(requirement);
    if (stated.insert(condition).second)
      text += fmt::format("  require {}, {}\n", condition, escape(requirement.reason));
  }
  return text;
}

}  // namespace
}  // namespace text

std::string printFusion(const Fusion& fusion) {
  const Graph plain = withWeightsAsInputs(fusion.graph());
  const Graph graph = text::renameInvalidSizes(plain).value_or(plain);
  const text::PrintPlan plan = text::planPrinting(graph);
  const std::string signature = text::signatureText(graph, plan);
  const std::string body = text::bodyText(graph, plan);
  return signature + text::requirementsText(graph, signature + body) + body;
}

}  // namespace fusewright
