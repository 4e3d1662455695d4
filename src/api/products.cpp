#include "api/products.h"

#include "ir/binding.h"
#include "llvm/ADT/StringSet.h"
#include "simplify/adapt_products.h"
#include "simplify/cancel_permutes.h"
#include "simplify/few_rows.h"
#include "simplify/fuse_attention.h"
#include "simplify/fuse_attention_gradient.h"
#include "simplify/normalize_attention.h"
#include "simplify/pad_matmuls.h"
#include "simplify/simplify.h"
#include "simplify/unfused_attention.h"

namespace fusewright {
namespace {

// Stands for every named size. It is not 0, and not too large for the head of an attention.
constexpr int64_t ordinary_size = 64;

RewriteContext ordinaryContext(const Graph& graph, RewriteTarget target) {
  Sizes example;
  for (const std::string& name : sizeNames(graph)) example[name] = ordinary_size;
  return {target, SizeGuards(example)};
}

llvm::StringSet<> productNamesOf(const Graph& graph) {
  llvm::StringSet<> names;
  for (const Node& node : graph.nodes) {
    if (node.isProduct()) names.insert(node.name);
  }
  return names;
}

}  // namespace

ProductSurvey surveyProducts(const Fusion& fusion, Place place) {
  const bool on_gpu = place.kind == Place::Kind::Cuda;
  const Graph graph = cancelPermutes(fuseStatistics(simplify(fusion.graph())));
  RewriteContext context = ordinaryContext(graph, {.is_cpu = !on_gpu});
  const Graph forward = removeDeadCode(fuseAttention(normalizeAttention(graph, context), context));
  const Graph fused = removeDeadCode(fuseAttentionGradients(forward, context));
  ProductSurvey survey;
  for (const auto& [output, reason] : findUnfusedAttention(fused, context))
    survey.unfused_attention[fused[output].name] = reason;

  const llvm::StringSet<> unfused = productNamesOf(fused);
  for (const Node& node : graph.nodes) {
    if (!node.isProduct()) continue;
    const bool is_adapted =
        isFasterAsReduction(graph, node, context) || (on_gpu && isPatchConvolution(graph, node));
    if (is_adapted || !unfused.contains(node.name)) survey.rewritten.push_back(node.name);
  }
  return survey;
}

std::array<int64_t, 3> paddingOfMatmul(int element_bytes, std::array<int64_t, 3> sides,
                                       bool a_is_transposed, bool b_is_transposed) {
  return matmulPadding(element_bytes, sides, a_is_transposed, b_is_transposed);
}

}  // namespace fusewright
