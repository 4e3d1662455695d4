#include "plan/passes.h"

#include <map>

#include "ir/writes.h"
#include "llvm/ADT/STLExtras.h"
#include "simplify/adapt_products.h"
#include "simplify/compose_writes.h"
#include "simplify/fuse_attention.h"
#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "simplify/widen_statistics.h"

namespace fusewright {
namespace {

/// Gives each operand of a product a copy, which can have any layout that the library needs. A plan
/// drops the copy where the library can read the operand as it lies.
Graph copyProductOperands(const Graph& graph) {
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

bool always(const Graph& /*graph*/, RewriteTarget /*target*/) {
  return true;
}

bool onCpu(const Graph& /*graph*/, RewriteTarget target) {
  return target.is_cpu;
}

bool ifItHasWrites(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isWrite));
}

bool ifItHasProducts(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isProduct));
}

/// Adapts a rewrite that needs nothing but the graph.
template <Graph (*Rewrite)(const Graph&)>
Graph plain(const Graph& graph, RewriteContext& /*context*/) {
  return Rewrite(graph);
}

enum class Then : uint8_t { Continue, Simplify };

struct GraphPass {
  std::string_view name;
  Graph (*run)(const Graph&, RewriteContext&);
  bool (*applies)(const Graph&, RewriteTarget);
  Then then;
};

constexpr GraphPass passes[] = {
    {"simplify", plain<simplify>, always, Then::Continue},
    {"compose writes", plain<composeWrites>, ifItHasWrites, Then::Simplify},
    {"widen statistics", plain<widenStatistics>, onCpu, Then::Simplify},
    {"fuse statistics", plain<fuseStatistics>, always, Then::Continue},
    {"fuse attention", fuseAttention, ifItHasProducts, Then::Simplify},
    {"adapt products", adaptProducts, ifItHasProducts, Then::Simplify},
    {"copy the operands of products", plain<copyProductOperands>, ifItHasProducts, Then::Continue},
};

}  // namespace

Graph runPasses(const Graph& written, RewriteContext& context, PassObserver observe) {
  Graph graph = written;
  for (const GraphPass& pass : passes) {
    if (!pass.applies(graph, context.target)) continue;
    graph = pass.run(graph, context);
    if (pass.then == Then::Simplify) graph = simplify(graph);
    if (observe) observe(pass.name, graph);
  }
  return graph;
}

}  // namespace fusewright
