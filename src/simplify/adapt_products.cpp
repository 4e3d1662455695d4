#include "simplify/adapt_products.h"

#include "ir/products.h"

namespace fusewright {
namespace {

Value adapt(GraphBuilder& builder, Node node, std::vector<Value> operands, Libraries libraries) {
  if (whyNoLibrary(node, libraries) != nullptr) return writeOutProduct(node, operands);
  // Few CPUs multiply narrower floats, and a plan must not depend on which one runs it.
  if (libraries == Libraries::Cpu) {
    const DType dtype = std::exchange(node.dtype, DType::F32);
    for (Value& operand : operands) operand = cast(operand, DType::F32);
    return cast(builder.add(std::move(node), operands), dtype);
  }
  // cuDNN has the most kernels for a bare convolution, and the next kernel adds a bias for free.
  if (node.kind == NodeKind::Convolution && operands.size() > 2)
    return builder.add(node, {operands[0], operands[1]}) + alignedBias(node, operands[2]);
  return builder.add(std::move(node), operands);
}

}  // namespace

const char* whyNoLibrary(const Node& product, Libraries libraries) {
  if (libraries == Libraries::None) return "the call is batch-invariant, or a sum is empty";
  if (libraries == Libraries::Cpu && product.dtype == DType::F64) return "oneDNN has no f64";
  return nullptr;
}

Graph adaptProducts(const Graph& graph, Libraries libraries) {
  const auto builder = std::make_shared<GraphBuilder>(graph);
  std::vector<NodeId> new_ids;
  for (const Node& node : graph.nodes) {
    std::vector<Value> operands;
    for (const NodeId id : node.operands) operands.push_back(builder->valueOf(new_ids[id]));
    builder->setLocation(node.location);
    new_ids.push_back(builder->idOf(node.isProduct() ? adapt(*builder, node, operands, libraries)
                                                     : builder->add(node, operands)));
    builder->setName(new_ids.back(), node.name);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
