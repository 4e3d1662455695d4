#include "simplify/attention_support.h"

#include <fmt/ranges.h>

#include "simplify/adapt_products.h"
#include "support/dtype.h"
#include "support/exact_casts.h"

namespace fusewright {
namespace {

using Features = std::vector<std::string>;

struct Implementation {
  const char* name;
  Features supported;
};

constexpr const char* several_dtypes = "operands of several dtypes";

const std::vector<Implementation>& implementations() {
  static const std::vector<Implementation> all{
      {"tensor cores", {"a GPU", "f16", "bf16"}},
      {"cpu", {"a CPU", "f16", "bf16", "f32", several_dtypes}}};
  return all;
}

/// The operand's dtype before any cast to f32. For a dtype of at most 8 bits, such as FP8, it is
/// `preferred` if that represents every value exactly.
DType narrowestTypeOf(const Graph& graph, NodeId id, DType preferred) {
  // Whether PyTorch copies an operand depends on its strides, and so on the size of the batch.
  id = viewedNode(graph, id);
  while (graph[id].isClone()) id = viewedNode(graph, graph[id].operands[0]);
  const Node& node = graph[id];
  if (!node.is(Op::Cast) || node.dtype != DType::F32) return node.dtype;
  const DType from = graph[node.operands[0]].dtype;
  if (hasAllValuesOf(preferred, from)) return preferred;
  return from == DType::F16 || from == DType::BF16 ? from : node.dtype;
}

std::vector<DType> operandTypesOf(const Graph& graph, const AttentionProducts& products) {
  std::vector<DType> types;
  for (const NodeId id : products.first) {
    for (const NodeId operand : graph[id].operands)
      types.push_back(narrowestTypeOf(graph, operand, graph[products.last.front()].dtype));
  }
  for (const NodeId id : products.last) types.push_back(graph[id].dtype);
  return types;
}

Features featuresOf(const Graph& graph, const AttentionProducts& products,
                    RewriteContext& context) {
  Features required{context.target.is_cpu ? "a CPU" : "a GPU"};
  const auto require = [&](std::string_view feature, bool condition = true) {
    if (condition && !llvm::is_contained(required, feature)) required.emplace_back(feature);
  };
  const std::vector<DType> types = operandTypesOf(graph, products);
  for (const DType dtype : types) require(dtypeName(dtype));
  require(several_dtypes, !llvm::all_equal(types));
  require(dtypeName(products.logits), products.logits != DType::F32);
  for (const NodeId product : llvm::concat<const NodeId>(products.first, products.last))
    require("an empty operand", isDegenerateProduct(graph, graph[product], context.guards));
  for (const Extent& head_size : products.head_sizes) {
    if (context.guards.canSpecialize(head_size)) {
      require(fmt::format("heads of more than {}", products.max_head_size),
              !context.guards.isAtMost(head_size, products.max_head_size));
    } else {
      require("a range of head sizes");
    }
  }
  return required;
}

}  // namespace

DType multipliedType(const Graph& graph, const AttentionProducts& products) {
  const std::vector<DType> types = operandTypesOf(graph, products);
  return llvm::all_equal(types) ? types[0] : DType::F32;
}

std::optional<std::string> whyUnsupported(const Graph& graph, const AttentionProducts& products,
                                          RewriteContext& context) {
  const Features required = featuresOf(graph, products, context);
  std::string text = fmt::format("it requires {}", fmt::join(required, ", "));
  for (const auto& [name, supported] : implementations()) {
    Features missing = required;
    llvm::erase_if(missing,
                   [&](const std::string& own) { return llvm::is_contained(supported, own); });
    if (missing.empty()) return std::nullopt;
    text += fmt::format("; the implementation '{}' supports {}, and lacks {}", name,
                        fmt::join(supported, ", "), fmt::join(missing, ", "));
  }
  return text;
}

void specializeHeadSizes(const AttentionProducts& products, RewriteContext& context) {
  for (const Extent& head_size : products.head_sizes) context.guards.specialize(head_size);
}

}  // namespace fusewright
