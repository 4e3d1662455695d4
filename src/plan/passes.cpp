#include "plan/passes.h"

#include "llvm/ADT/STLExtras.h"
#include "plan/product_copies.h"
#include "plan/result_copies.h"
#include "simplify/adapt_products.h"
#include "simplify/cancel_permutes.h"
#include "simplify/compose_writes.h"
#include "simplify/expand_block_scales.h"
#include "simplify/expand_groups.h"
#include "simplify/expand_scatters.h"
#include "simplify/expand_searches.h"
#include "simplify/expand_sorts.h"
#include "simplify/fuse_attention.h"
#include "simplify/fuse_attention_gradient.h"
#include "simplify/invert_scatters.h"
#include "simplify/normalize_attention.h"
#include "simplify/pad_matmuls.h"
#include "simplify/round_by_adding.h"
#include "simplify/simplify.h"
#include "simplify/split_sums.h"
#include "simplify/split_windows.h"
#include "simplify/unfused_attention.h"
#include "simplify/widen_statistics.h"

namespace fusewright {
namespace {

bool always(const Graph& /*graph*/, RewriteTarget /*target*/) {
  return true;
}

bool onCpu(const Graph& /*graph*/, RewriteTarget target) {
  return target.is_cpu;
}

bool ifItQuantizesOnCpu(const Graph& graph, RewriteTarget target) {
  return target.is_cpu && mayQuantize(graph);
}

bool ifItHasWrites(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isWrite));
}

bool ifItAccumulates(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::accumulates));
}

template <NodeKind Wanted>
bool ifItHas(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::is_contained(llvm::map_range(graph.nodes, std::mem_fn(&Node::kind)), Wanted);
}

bool onCpuWithWindows(const Graph& graph, RewriteTarget target) {
  return target.is_cpu && ifItHas<NodeKind::Window>(graph, target);
}

bool ifItHasGroups(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isGroupedMatmul));
}

bool ifItHasProducts(const Graph& graph, RewriteTarget /*target*/) {
  return llvm::any_of(graph.nodes, std::mem_fn(&Node::isProduct));
}

bool ifItHasProductsOrWrites(const Graph& graph, RewriteTarget target) {
  return ifItHasProducts(graph, target) || ifItHasWrites(graph, target);
}

bool withGpuLibraries(const Graph& graph, RewriteTarget target) {
  return target.libraries() == Libraries::Gpu && ifItHasProducts(graph, target);
}

bool onGpuWithoutLibraries(const Graph& graph, RewriteTarget target) {
  return !target.is_cpu && target.libraries() == Libraries::None && ifItHasProducts(graph, target);
}

/// Adapts a rewrite that needs nothing but the graph.
template <Graph (*Rewrite)(const Graph&)>
Graph plain(const Graph& graph, RewriteContext& /*context*/) {
  return Rewrite(graph);
}

Graph widenStatisticsForKernels(const Graph& graph, RewriteContext& context) {
  return widenStatistics(graph, &context);
}

enum class Then : uint8_t { Continue, Simplify };

struct GraphPass {
  std::string_view name;
  Graph (*run)(const Graph&, RewriteContext&);
  bool (*applies)(const Graph&, RewriteTarget);
  Then then;
  /// A survey of the products runs it too.
  bool is_surveyed = false;
};

constexpr bool surveyed = true;

constexpr GraphPass passes[] = {
    {"simplify", plain<simplify>, always, Then::Continue, surveyed},
    {"expand groups", expandGroups, ifItHasGroups, Then::Simplify},
    {"expand block scales", expandBlockScales, ifItHas<NodeKind::BlockScaledMatmul>,
     Then::Simplify},
    {"invert scatters", invertScatters, ifItHas<NodeKind::Scatter>, Then::Simplify},
    {"expand scatters", expandScatters, ifItAccumulates, Then::Simplify},
    {"expand sorts", expandSorts, ifItHas<NodeKind::Sort>, Then::Simplify},
    {"expand searches", expandSearches, ifItHas<NodeKind::Search>, Then::Simplify},
    {"compose writes", plain<composeWrites>, ifItHasWrites, Then::Simplify},
    {"split windows", splitWindows, onCpuWithWindows, Then::Simplify},
    {"widen statistics", widenStatisticsForKernels, onCpu, Then::Simplify},
    {"round by adding", plain<roundByAdding>, ifItQuantizesOnCpu, Then::Simplify},
    {"fuse statistics", plain<fuseStatistics>, always, Then::Continue, surveyed},
    {"cancel permutes", plain<cancelPermutes>, ifItHasProducts, Then::Continue, surveyed},
    {"normalize attention", normalizeAttention, ifItHasProducts, Then::Continue, surveyed},
    {"fuse attention", fuseAttention, ifItHasProducts, Then::Simplify, surveyed},
    {"fuse attention gradients", fuseAttentionGradients, ifItHasProducts, Then::Simplify, surveyed},
    {"report unfused attention", reportUnfusedAttention, ifItHasProducts, Then::Continue},
    {"adapt products", adaptProducts, ifItHasProducts, Then::Simplify},
    {"split long sums", splitLongSums, onGpuWithoutLibraries, Then::Simplify},
    {"pad matmuls", plain<padMatmuls>, withGpuLibraries, Then::Simplify},
    {"skip the copies of results", plain<skipResultCopies>, ifItHasProductsOrWrites,
     Then::Continue},
    {"copy the operands of products", plain<copyProductOperands>, ifItHasProducts, Then::Continue},
};

template <class Passes>
Graph runEach(Passes chosen, Graph graph, RewriteContext& context, PassObserver observe) {
  for (const GraphPass& pass : chosen) {
    if (!pass.applies(graph, context.target)) continue;
    graph = pass.run(graph, context);
    if (pass.then == Then::Simplify) graph = simplify(graph);
    if (observe) observe(pass.name, graph);
  }
  return graph;
}

}  // namespace

Graph runPasses(const Graph& written, RewriteContext& context, PassObserver observe) {
  return runEach(llvm::ArrayRef(passes), written, context, observe);
}

Graph runSurveyedPasses(const Graph& written, RewriteContext& context, PassObserver observe) {
  return runEach(llvm::make_filter_range(passes, std::mem_fn(&GraphPass::is_surveyed)), written,
                 context, observe);
}

}  // namespace fusewright
