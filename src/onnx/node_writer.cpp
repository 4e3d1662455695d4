#include "onnx/node_writer.h"

#include "onnx/graphs.h"

namespace fusewright::onnx {

NodeWriter::NodeWriter(const SourceNode& origin) : origin_(origin) {
  // No other node gives a value of this name.
  for (const std::string& output : origin.outputs) {
    if (scope_.empty()) scope_ = output;
  }
}

std::string NodeWriter::input(size_t number) const {
  return number < origin_.inputs.size() ? origin_.inputs[number] : "";
}

std::string NodeWriter::newName() {
  return scoped(scope_, std::to_string(name_count_++));
}

Names NodeWriter::add(SourceNode node, size_t count) {
  node.label = origin_.label;
  while (node.outputs.size() < count) node.outputs.push_back(newName());
  return nodes_.emplace_back(std::move(node)).outputs;
}

std::string NodeWriter::op(const std::string& name, Names inputs, Attributes attributes) {
  return add({.op = name, .inputs = std::move(inputs), .attributes = std::move(attributes)}, 1)[0];
}

std::string NodeWriter::constant(const Tensor& elements) {
  return op("Constant", {}, {{"value", elements}});
}

Names NodeWriter::call(const SourceGraph& graph, const Names& arguments) {
  Names results;
  while (results.size() < graph.outputs.size()) results.push_back(newName());
  std::ranges::move(inlined(graph, newName(), arguments, results), std::back_inserter(nodes_));
  return results;
}

Nodes NodeWriter::finish(const Names& results) {
  for (size_t number = 0; number < origin_.outputs.size(); ++number) {
    const std::string& name = origin_.outputs[number];
    if (name.empty()) continue;
    if (number >= results.size()) throwUnsupported(fmt::format("its output {}", number));
    add({.op = "Identity", .inputs = {results[number]}, .outputs = {name}}, 1);
  }
  return take();
}

}  // namespace fusewright::onnx
