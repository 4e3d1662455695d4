#include "ir/print_graph.h"

#include <fmt/ranges.h>

#include "llvm/ADT/StringMap.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Appends the attributes that differ from their defaults.
void appendAttributes(const Node& node, std::vector<std::string>& items) {
  if (!node.axes.empty()) items.push_back(fmt::format("axes=[{}]", fmt::join(node.axes, ", ")));
  if (node.extent != 0) items.push_back("extent=" + node.extent.str());
  if (node.step != 1) items.push_back(fmt::format("step={}", node.step));
  if (node.part != 0) items.push_back(fmt::format("part={}", node.part));
  if (node.groups != 1) items.push_back(fmt::format("groups={}", node.groups));
  if (node.call != 0) items.push_back(fmt::format("call={}", node.call));
  if (node.matmul.tf32) items.emplace_back("tf32");
  if (node.ordering.descending) items.emplace_back("descending");
  if (node.ordering.splits_zeros) items.emplace_back("splits_zeros");
  if (node.ordering.after_ties) items.emplace_back("after_ties");
  if (node.ends_kernel) items.emplace_back("ends_kernel");
  if (node.accumulates) items.emplace_back(combinerName(node.combiner));
  if (node.stream != 0) items.push_back(fmt::format("stream={}", node.stream));
  for (const Slide& slide : node.slides) {
    items.push_back(fmt::format("(stride={}, padding={}, dilation={})", slide.stride, slide.padding,
                                slide.dilation));
  }
}

}  // namespace

std::string shortScalarText(const Scalar& value) {
  const auto* real = std::get_if<double>(&value);
  return real != nullptr ? fmt::format("{:.7g}", *real) : scalarText(value);
}

GraphPrinter::GraphPrinter(const Graph& graph) : graph_(graph) {
  llvm::StringMap<int> uses_of_name;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.kind == NodeKind::Constant)
      names_.push_back(shortScalarText(node.value));
    else if (node.name.empty())
      names_.push_back(fmt::format("%{}", id));
    else if (++uses_of_name[node.name] == 1)
      names_.push_back("%" + node.name);
    else
      names_.push_back(fmt::format("%{}.{}", node.name, id));
  }
}

std::string GraphPrinter::nodeText(NodeId id) const {
  const Node& node = graph_[id];
  std::vector<std::string> items;
  for (const NodeId operand : node.operands) items.push_back(nameOf(operand));
  appendAttributes(node, items);
  const std::string list = items.empty() ? "" : fmt::format("({})", fmt::join(items, ", "));
  return fmt::format("{} = {}{} : {}", nameOf(id), opName(node), list,
                     symbolicTypeText(node.dtype, node.shape));
}

std::string GraphPrinter::graphText() const {
  std::string text = fmt::format("graph {}\n", graph_.name);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].kind != NodeKind::Constant) text += fmt::format("  {}\n", nodeText(id));
  }
  std::vector<std::string> outputs;
  for (const Output& output : graph_.outputs) {
    std::string& item = outputs.emplace_back(nameOf(output.node));
    if (output.kind == Output::Kind::View) item += " as view";
    if (output.kind == Output::Kind::InPlace)
      item += " into " + nameOf(graph_.inputs[output.input].node);
  }
  return text + fmt::format("  return {}\n", fmt::join(outputs, ", "));
}

}  // namespace fusewright
