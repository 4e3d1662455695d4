#include "plan/product_memory.h"

#include "indexing/strided_view.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "schedule/library.h"

namespace fusewright {
namespace {

/// The value that the library then reads: the operand's copy, or what that would be made from.
NodeId placeOperand(BoundGraph& bound, const Node& product, size_t number,
                    const DeviceInfo& device) {
  const NodeId copy = product.operands[number];
  const NodeId view = bound.graph()[copy].operands[0];
  const NodeId source = viewedNode(bound.graph(), view);
  BoundValue& value = bound[copy];
  const std::optional<Storage> there =
      bound[source].on_host ? std::nullopt : storageThroughViews(bound, view);
  if (there && libraryReads(bound, product, number, *there, device)) {
    value.storage = *there;
    value.shown = source;
  } else {
    value.storage = {copy, libraryStrides(product, value.shape)};
    value.shown.reset();
  }
  return value.shown.value_or(copy);
}

/// An output that shows all of a product, in the order that it has anyway, takes its memory.
void placeOutputs(const Program& program, BoundGraph& bound) {
  llvm::DenseSet<NodeId> taken;
  for (const NodeId id : program.product_outputs) {
    BoundValue& output = bound[id];
    const NodeId view = program.graph[id].operands[0];
    const NodeId product = viewedNode(program.graph, view);
    if (output.numel == 0 || output.count != bound[product].count) continue;
    const std::optional<Storage> there = storageThroughViews(bound, view);
    if (!there || !sameStrides(output.shape, there->strides, output.storage.strides) ||
        !taken.insert(product).second)
      continue;
    output.storage.buffer = product;
    output.shown = product;
  }
}

}  // namespace

std::vector<NodeId> placeProducts(const Program& program, BoundGraph& bound,
                                  const DeviceInfo& device) {
  const Graph& graph = program.graph;
  llvm::SetVector<NodeId> stored(program.stored.begin(), program.stored.end());
  llvm::DenseSet<NodeId> unread;
  llvm::DenseSet<NodeId> read;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].isProduct()) continue;
    unread.insert(graph[id].operands.begin(), graph[id].operands.end());
    for (size_t number = 0; bound[id].numel > 0 && number < graph[id].operands.size(); ++number) {
      const NodeId source = placeOperand(bound, graph[id], number, device);
      read.insert(source);
      if (!graph[source].isGiven()) stored.insert(source);
    }
  }
  placeOutputs(program, bound);
  stored.remove_if(
      [&](NodeId id) { return bound[id].shown || (unread.contains(id) && !read.contains(id)); });
  return {stored.begin(), stored.end()};
}

}  // namespace fusewright
