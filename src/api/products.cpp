#include "api/products.h"

#include "ir/binding.h"
#include "llvm/ADT/StringSet.h"
#include "plan/passes.h"
#include "simplify/adapt_products.h"
#include "simplify/few_rows.h"
#include "simplify/pad_matmuls.h"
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
  RewriteContext context = ordinaryContext(fusion.graph(), {.is_cpu = !on_gpu});
  // The first pass merges equal products, which does not make either faster.
  std::optional<llvm::StringSet<>> distinct;
  const Graph fused =
      runSurveyedPasses(fusion.graph(), context, [&](std::string_view, const Graph& graph) {
        if (!distinct) distinct = productNamesOf(graph);
      });
  ProductSurvey survey;
  for (const auto& [output, reason] : findUnfusedAttention(fused, context))
    survey.unfused_attention[fused[output].name] = reason;

  llvm::StringSet<> plain;
  for (const Node& node : fused.nodes) {
    if (!node.isProduct()) continue;
    const bool is_adapted =
        isFasterAsReduction(fused, node, context) || (on_gpu && isPatchConvolution(fused, node));
    if (!is_adapted) plain.insert(node.name);
  }
  for (const llvm::StringRef name : distinct.value().keys()) {
    if (!plain.contains(name)) survey.rewritten.push_back(name.str());
  }
  return survey;
}

std::array<int64_t, 3> paddingOfMatmul(int element_bytes, std::array<int64_t, 3> sides,
                                       bool a_is_transposed, bool b_is_transposed) {
  return matmulPadding(element_bytes, sides, a_is_transposed, b_is_transposed);
}

}  // namespace fusewright
