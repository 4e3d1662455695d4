#include "plan/program.h"

#include <map>

#include "ir/writes.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "plan/separate_checks.h"
#include "plan/write_hazards.h"
#include "simplify/compose_writes.h"
#include "simplify/fuse_attention.h"
#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "simplify/widen_statistics.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

NodeId addClone(Graph& graph, NodeId id) {
  graph.nodes.push_back(cloneOf(graph[id], id));
  return graph.size() - 1;
}

/// A plan drops those copies that a library can do without.
Graph withOperandCopies(const Graph& graph) {
  GraphCopier copier(graph);
  std::map<std::tuple<NodeId, NodeKind, size_t>, NodeId> copies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = copier.translated(id);
    // A copy that is dropped must not stand for a value that a write has changed since.
    if (node.isWrite()) copies.clear();
    for (size_t number = 0; node.isProduct() && number < node.operands.size(); ++number) {
      NodeId& operand = node.operands[number];
      const auto [copy, is_new] = copies.try_emplace({operand, node.kind, number});
      if (is_new) copy->second = copier.keep(id, cloneOf(copier.kept(operand), operand));
      operand = copy->second;
    }
    copier.keep(id, std::move(node));
  }
  return std::move(copier).finish();
}

bool hasProducts(const Graph& graph) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isProduct));
}

Graph rewritten(const Graph& graph, Libraries libraries, bool is_for_cpu) {
  Graph simple = simplify(graph);
  if (llvm::any_of(simple.nodes, std::mem_fn(&Node::isWrite)))
    simple = simplify(composeWrites(simple));
  if (is_for_cpu) simple = simplify(widenStatistics(simple));
  simple = fuseStatistics(simple);
  if (hasProducts(simple))
    simple = simplify(adaptProducts(removeDeadCode(fuseAttention(simple, libraries)), libraries));
  return withOperandCopies(simple);
}

}  // namespace

Libraries librariesFor(const Graph& graph, const DeviceInfo& device) {
  if (device.batch_invariant || !hasProducts(graph)) return Libraries::None;
  return device.isCpu() ? Libraries::Cpu : Libraries::Gpu;
}

Libraries librariesFor(const Graph& graph, const DeviceInfo& device,
                       llvm::ArrayRef<Argument> arguments, const Sizes& sizes) {
  const Libraries usual = librariesFor(graph, device);
  return usual == Libraries::None || hasEmptySum(graph, bindArguments(graph, arguments, sizes))
             ? Libraries::None
             : usual;
}

bool hasEmptySum(const Graph& graph, const Binding& binding) {
  const auto is_empty = [&](NodeId id) { return llvm::is_contained(binding.shapes[id], 0); };
  return llvm::any_of(llvm::seq(graph.size()), [&](NodeId id) {
    const Node& node = graph[id];
    const bool is_product = node.isProduct() || node.isContraction();
    // With no rows there is nothing to do.
    return is_product && llvm::any_of(node.operands, is_empty) &&
           !(is_empty(id) && is_empty(node.operands[0]));
  });
}

Program::Program(const Graph& original, Libraries libraries, bool is_for_cpu)
    : libraries(libraries), written(std::make_shared<Graph>(original)) {
  GraphWithSafeWrites safe = resolveWriteHazards(rewritten(original, libraries, is_for_cpu));
  graph = std::move(safe.graph);
  checks = appendSeparateChecks(graph);
  llvm::SetVector<NodeId> passed;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Opaque || node.isProduct())
      passed.insert(node.operands.begin(), node.operands.end());
  }
  llvm::SetVector<NodeId> taken;
  for (Output& output : graph.outputs) {
    if (output.kind != Output::Kind::View) {
      if (isPacked(graph[output.node].dtype))
        output.node = addClone(graph, addClone(graph, output.node));
      const Node& node = graph[output.node];
      // Users of a view or a number should read what it is made of, not wait for the output.
      const bool is_computed =
          !node.operands.empty() && !node.isView() && !node.host_scalar && !node.isGiven();
      const bool shows_product = graph[viewedNode(graph, output.node)].isProduct();
      // An opaque call reads a value where it is written in place, since it may be a whole cache.
      const bool may_be_passed = output.kind == Output::Kind::InPlace;
      if (!is_computed || taken.contains(output.node) ||
          (passed.contains(output.node) && !may_be_passed))
        output.node = addClone(graph, output.node);
      taken.insert(output.node);
      if (shows_product && output.kind == Output::Kind::Fresh)
        product_outputs.push_back(output.node);
      if (std::string& name = graph.nodes[output.node].name; name.empty()) name = output.name;
    }
    write_backs.push_back(output.kind == Output::Kind::InPlace ? addClone(graph, output.node) : -1);
  }
  taken.set_union(passed);
  taken.set_union(safe.saved);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].isWrite()) taken.set_union(std::array{graph[id].operands[0], id});
  }
  stored.assign(taken.begin(), taken.end());
}

bool Program::serves(const Binding& binding) const {
  return libraries != Libraries::Gpu || !hasTooWideHeads(graph, binding.sizes);
}

Program programFor(const Graph& graph, const DeviceInfo& device, llvm::ArrayRef<Argument> arguments,
                   const Sizes& sizes) {
  Program usual(graph, librariesFor(graph, device, arguments, sizes), device.isCpu());
  if (usual.serves(bindArguments(graph, arguments, sizes))) return usual;
  return Program(graph, Libraries::GpuForAnyHeads);
}

}  // namespace fusewright
