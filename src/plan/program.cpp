#include "plan/program.h"

#include "ir/writes.h"
#include "llvm/ADT/SetVector.h"
#include "plan/separate_checks.h"
#include "plan/write_hazards.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using NodeSet = llvm::SetVector<NodeId>;

NodeId addClone(Graph& graph, NodeId id) {
  graph.nodes.push_back(cloneOf(graph[id], id));
  return graph.size() - 1;
}

/// The nodes that an opaque call or a library reads.
NodeSet operandsOfCalls(const Graph& graph) {
  NodeSet operands;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Opaque || node.isProduct())
      operands.insert(node.operands.begin(), node.operands.end());
  }
  return operands;
}

/// Whether a kernel computes the node. The users of any other node should read what it is made of,
/// and not wait for an output to be written.
bool isComputedByKernel(const Node& node) {
  return !node.operands.empty() && !node.isView() && !node.host_scalar && !node.isGiven();
}

/// Gives each output a node that stands for nothing else, and fills in `write_backs` and
/// `product_outputs`. Returns those nodes.
NodeSet separateOutputs(Program& program, const NodeSet& call_operands) {
  Graph& graph = program.graph;
  NodeSet output_nodes;
  for (Output& output : graph.outputs) {
    if (output.kind == Output::Kind::View) {
      program.write_backs.push_back(-1);
      continue;
    }
    if (isPacked(graph[output.node].dtype))
      output.node = addClone(graph, addClone(graph, output.node));
    const bool is_in_place = output.kind == Output::Kind::InPlace;
    // An opaque call may keep or change a product that it takes, so an output cannot share that.
    const NodeId viewed = viewedNode(graph, output.node);
    const bool shows_product = graph[viewed].isProduct() && !call_operands.contains(viewed);
    // A call may read an in-place output where it lies, since that may be a whole KV cache.
    const bool is_taken =
        output_nodes.contains(output.node) || (call_operands.contains(output.node) && !is_in_place);
    if (is_taken || !isComputedByKernel(graph[output.node]))
      output.node = addClone(graph, output.node);
    output_nodes.insert(output.node);
    if (shows_product && !is_in_place) program.product_outputs.push_back(output.node);
    if (std::string& name = graph.nodes[output.node].name; name.empty()) name = output.name;
    program.write_backs.push_back(is_in_place ? addClone(graph, output.node) : -1);
  }
  return output_nodes;
}

}  // namespace

Program::Program(const Graph& original, RewriteTarget target, SizeGuards example,
                 PassObserver observe)
    : target(target), written(std::make_shared<Graph>(original)) {
  RewriteContext context{target, std::move(example)};
  GraphWithSafeWrites safe = resolveWriteHazards(runPasses(original, context, observe));
  graph = std::move(safe.graph);
  guards = std::move(context.guards);
  slow_paths = std::move(context.slow_paths);
  checks = appendSeparateChecks(graph);

  const NodeSet call_operands = operandsOfCalls(graph);
  NodeSet in_memory = separateOutputs(*this, call_operands);
  in_memory.set_union(call_operands);
  in_memory.set_union(safe.saved);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].isWrite()) in_memory.set_union(std::array{graph[id].operands[0], id});
  }
  // An opaque call may take a product, which no kernel writes.
  in_memory.remove_if([&](NodeId id) { return graph[id].isProduct(); });
  stored.assign(in_memory.begin(), in_memory.end());
  classifier = SizeClassifier(graph, target.batch_invariant, guards.specializedSizes());
}

RewriteTarget targetOf(const DeviceInfo& device) {
  return {.is_cpu = device.isCpu(),
          .batch_invariant = device.batch_invariant,
          .specializes_always = device.specializes_always};
}

Sizes sizesOfCall(const Graph& graph, llvm::ArrayRef<Argument> arguments, const Sizes& given) {
  llvm::SmallVector<const std::vector<int64_t>*> shapes;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    shapes.push_back(tensor != nullptr ? &tensor->shape() : nullptr);
  }
  return inferSizes(graph, shapes, given);
}

Program programFor(const Graph& graph, const DeviceInfo& device, llvm::ArrayRef<Argument> arguments,
                   const Sizes& sizes, PassObserver observe) {
  return Program(graph, targetOf(device), SizeGuards(sizesOfCall(graph, arguments, sizes)),
                 observe);
}

}  // namespace fusewright
