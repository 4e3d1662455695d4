#include "plan/product_memory.h"

#include "indexing/strided_view.h"
#include "ir/weight.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "schedule/library.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

bool swapsLastAxes(const Node& node) {
  if (node.kind != NodeKind::Permute) return false;
  auto axes = node.axes;
  std::swap(axes.back(), axes.rbegin()[1]);
  return llvm::is_sorted(axes);
}

Quantities withLastAxesSwapped(Quantities numbers) {
  std::swap(numbers.back(), numbers.rbegin()[1]);
  return numbers;
}

/// Whether the node casts a view of a weight from narrower floats to f32.
bool widensWeight(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.kind != NodeKind::Elementwise || node.op != Op::Cast || node.dtype != DType::F32)
    return false;
  const NodeId source = viewedNode(graph, node.operands[0]);
  return isNarrowFloat(graph[source].dtype) && weightAt(graph, source) != nullptr;
}

class OperandPlacer {
 public:
  OperandPlacer(BoundGraph& bound, const DeviceInfo& device) : bound_(bound), device_(device) {}

  /// Gives the value that the library then reads: what the operand is a view of, or else a copy.
  NodeId place(const Node& product, size_t number) {
    const NodeId copy = product.operands[number];
    NodeId view = bound_.graph()[copy].operands[0];
    // A CPU's library widens a weight once, as it arranges it.
    if (device_.isCpu() && number == 1 && widensWeight(bound_.graph(), view))
      view = bound_.graph()[view].operands[0];
    const NodeId source = viewedNode(bound_.graph(), view);
    BoundValue& value = bound_[copy];
    const std::optional<Storage> there =
        bound_[source].on_host ? std::nullopt : storageThroughViews(bound_, view);
    value.shown.reset();
    if (there && libraryReads(bound_, product, number, *there, device_)) {
      value.storage = *there;
      value.shown = source;
    } else if (number < 2 && isAlwaysGenerated(bound_.graph(), product, device_)) {
      value.storage = {copy, mainLoopStrides(bound_, product, number)};
    } else if (product.kind == NodeKind::Matmul && number < 2) {
      placeMatrixCopy(product, copy);
    } else {
      value.storage = {copy, libraryStrides(product, value.shape)};
    }
    return value.shown.value_or(copy);
  }

 private:
  /// A library reads a transpose as it lies. So the copy is made beneath it, and the two matmuls of
  /// a linear layer's backward pass share one copy of their gradient.
  void placeMatrixCopy(const Node& matmul, NodeId copy) {
    const Graph& graph = bound_.graph();
    const NodeId view = graph[copy].operands[0];
    const bool is_transposed = swapsLastAxes(graph[view]);
    const NodeId matrix = is_transposed ? graph[view].operands[0] : view;
    const NodeId first_copy = copies_.try_emplace(matrix, copy).first->second;
    const Quantities strides = libraryStrides(matmul, bound_[matrix].shape);
    bound_[copy].storage = {first_copy, is_transposed ? withLastAxesSwapped(strides) : strides};
    if (first_copy != copy) bound_[copy].shown = first_copy;
  }

  BoundGraph& bound_;
  const DeviceInfo& device_;
  /// For each matrix that has been copied, the operand whose memory holds it in row-major order.
  llvm::DenseMap<NodeId, NodeId> copies_;
};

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
  OperandPlacer placer(bound, device);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].isProduct()) continue;
    unread.insert(graph[id].operands.begin(), graph[id].operands.end());
    for (size_t number = 0; bound[id].numel > 0 && number < graph[id].operands.size(); ++number) {
      const NodeId source = placer.place(graph[id], number);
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
