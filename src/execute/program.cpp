#include "execute/program.h"

#include "llvm/ADT/SetVector.h"
#include "simplify/simplify.h"

namespace fusewright {
namespace {

NodeId addClone(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  Node clone{.kind = NodeKind::Elementwise,
             .dtype = node.dtype,
             .shape = node.shape,
             .operands = {id},
             .op = Op::Clone,
             .location = node.location};
  graph.nodes.push_back(std::move(clone));
  return graph.size() - 1;
}

}  // namespace

Program::Program(const Graph& original) : graph(simplify(original)) {
  llvm::SetVector<NodeId> taken;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Opaque) taken.insert(node.operands.begin(), node.operands.end());
  }
  for (Output& output : graph.outputs) {
    if (output.kind != Output::Kind::View) {
      const Node& node = graph[output.node];
      // Users of a view or a number should read what it is made of, not wait for the output.
      const bool is_computed = !node.operands.empty() && !node.isView() && !node.host_scalar &&
                               node.kind != NodeKind::OpaqueResult;
      if (!is_computed || taken.contains(output.node)) output.node = addClone(graph, output.node);
      taken.insert(output.node);
      if (std::string& name = graph.nodes[output.node].name; name.empty()) name = output.name;
    }
    write_backs.push_back(output.kind == Output::Kind::InPlace ? addClone(graph, output.node) : -1);
  }
  stored.assign(taken.begin(), taken.end());
}

}  // namespace fusewright
