#include "execute/program.h"

#include "llvm/ADT/DenseSet.h"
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
  llvm::DenseSet<NodeId> taken;
  for (Output& output : graph.outputs) {
    if (output.kind != Output::Kind::View) {
      const Node& node = graph[output.node];
      // Users of a view or a number should read what it is made of, not wait for the output.
      const bool is_computed = !node.operands.empty() && !node.isView() && !node.host_scalar;
      if (!is_computed || !taken.insert(output.node).second)
        output.node = addClone(graph, output.node);
      if (std::string& name = graph.nodes[output.node].name; name.empty()) name = output.name;
    }
    write_backs.push_back(output.kind == Output::Kind::InPlace ? addClone(graph, output.node) : -1);
  }
}

}  // namespace fusewright
