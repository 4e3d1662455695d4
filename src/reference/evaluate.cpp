#include "reference/evaluate.h"

#include <numeric>

#include "ir/faults.h"
#include "ir/opaque.h"
#include "ir/weight.h"
#include "ir/writes.h"
#include "llvm/ADT/DenseMap.h"
#include "reference/elementwise.h"
#include "reference/movement.h"
#include "reference/ordering.h"
#include "reference/philox.h"
#include "reference/products.h"
#include "reference/reduce.h"
#include "reference/views.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/packing.h"
#include "support/shape.h"

namespace fusewright {
namespace {

Tensor scalarTensor(const Scalar& value, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, {});
  storeScalar(value, dtype, tensor.data());
  return tensor;
}

/// How often the outputs, and the nodes that they need, use each node.
std::vector<int> countUses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Output& output : graph.outputs) {
    if (output.kind != Output::Kind::View) ++uses[output.node];
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (uses[id] == 0 && graph[id].kind != NodeKind::Opaque) continue;
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  return uses;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Binding& binding, llvm::ArrayRef<Argument> arguments,
            RandomState random, const OpaqueHandler& handler, AtFault at_fault,
            const ProductVariant& variant)
      : graph_(graph),
        binding_(binding),
        arguments_(arguments),
        random_(random),
        handler_(handler),
        at_fault_(at_fault),
        variant_(variant),
        uses_left_(countUses(graph)) {}

  ReferenceResult run() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i)
      values_.try_emplace(graph_.inputs[i].node, unpacked(inputTensor(i)));
    for (const auto& [id, weight] : graph_.weights) values_.try_emplace(id, weight->elements());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const NodeKind kind = graph_[id].kind;
      if (kind == NodeKind::Opaque || (uses_left_[id] > 0 && kind != NodeKind::Input))
        values_.try_emplace(id, evaluateNode(id));
    }

    // Every output is complete before the first input changes, since any may be a view of it.
    std::vector<Tensor> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const Output& output : graph_.outputs) outputs.push_back(outputTensor(output));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (graph_.outputs[i].kind != Output::Kind::InPlace) continue;
      const Tensor target = inputTensor(graph_.outputs[i].input);
      copyElements(outputs[i], target);
      outputs[i] = target;
    }
    return {outputs, fault_};
  }

 private:
  Tensor inputTensor(size_t input) const {
    if (const auto* tensor = std::get_if<Tensor>(&arguments_[input])) return *tensor;
    return scalarTensor(std::get<Scalar>(arguments_[input]),
                        graph_[graph_.inputs[input].node].dtype);
  }

  /// Returns the node's value, and counts one use of it. After the last use, only the caller keeps
  /// the memory alive.
  Tensor take(NodeId id) {
    Tensor value = values_.at(id);
    if (--uses_left_[id] == 0) values_.erase(id);
    return value;
  }

  Tensor evaluateNode(NodeId id) {
    const Node& node = graph_[id];
    std::vector<Tensor> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(take(operand));

    const std::vector<int64_t> shape(binding_.shapes[id].begin(), binding_.shapes[id].end());
    if (node.kind == NodeKind::Opaque) {
      // The call's empty value owns its results, so they last until the last is taken.
      auto results =
          std::make_shared<std::vector<Tensor>>(callOpaque(graph_, id, handler_, operands));
      return {nullptr, node.dtype, shape, {1}, Place::cpu(), std::move(results)};
    }
    if (node.kind == NodeKind::OpaqueResult) {
      const auto& results = *static_cast<const std::vector<Tensor>*>(operands[0].owner().get());
      return checkedResult(graph_, id, shape, results, Place::cpu());
    }
    if (!node.isView()) {
      Tensor result = Tensor::empty(node.dtype, shape);
      fill(id, operands, result);
      return result;
    }
    if (const auto view = stridedView(graph_, binding_, id, operands[0])) return *view;
    // A reshape that no strides express.
    const Tensor copy = copyOf(operands[0]);
    return {copy.data(),  node.dtype,  shape, stridesOf(Layout::RowMajor, shape),
            copy.place(), copy.owner()};
  }

  /// Each product gets noise of its own.
  ProductVariant variantFor(NodeId id) const {
    ProductVariant variant = variant_;
    if (variant.noise_seed != 0) variant.noise_seed = variant.noise_seed * graph_.size() + id;
    return variant;
  }

  void fill(NodeId id, llvm::ArrayRef<Tensor> operands, const Tensor& result) {
    const Node& node = graph_[id];
    switch (node.kind) {
      case NodeKind::Constant: return storeScalar(node.value, node.dtype, result.data());
      case NodeKind::Size:
        return storeScalar(node.extent.evaluate(binding_.sizes), node.dtype, result.data());
      case NodeKind::Iota: {
        auto* first = static_cast<int64_t*>(result.data());
        return std::iota(first, first + result.numel(), int64_t{0});
      }
      case NodeKind::RandomBits: return evaluateRandomBits(random_, node.stream, result);
      case NodeKind::Elementwise: return evaluateElementwise(node.op, operands, result);
      case NodeKind::Pad:
        return evaluatePad(operands[0], node.axes[0], node.extent.evaluate(binding_.sizes),
                           operands[1], result);
      case NodeKind::Cat: return evaluateCat(operands, node.axes[0], result);
      case NodeKind::Gather:
        if (!evaluateGather(operands[0], node.axes[0], operands[1], result)) report(id);
        return;
      case NodeKind::Check:
        if (!evaluateCheck(operands[0], operands[1], result)) report(id);
        return;
      case NodeKind::Scatter:
      case NodeKind::Overwrite:
        copyElements(operands[0], result);
        return write(id, operands, result, viewsOfWrite(graph_, node));
      case NodeKind::Reduce: return evaluateReduce(node, operands[0], result);
      case NodeKind::Scan: return evaluateScan(node, operands[0], result);
      case NodeKind::SegmentReduce:
        return evaluateSegmentReduce(node, node.extent.evaluate(binding_.sizes), operands, result);
      case NodeKind::Sort: return evaluateSort(node, operands[0], result);
      case NodeKind::Search: return evaluateSearch(node, operands[0], operands[1], result);
      case NodeKind::SoftmaxContract:
        return evaluateAttention(node, operands, result, variantFor(id));
      case NodeKind::StreamContract:
        return evaluateProduct(node, llvm::ArrayRef(operands).take_front(2), result,
                               variantFor(id));
      case NodeKind::RowGroupedMatmul:
      case NodeKind::DepthGroupedMatmul:
        if (!evaluateGroupedMatmul(node, operands, result, variantFor(id))) report(id);
        return;
      case NodeKind::BlockScaledMatmul:
        return evaluateBlockScaledMatmul(node, operands, result, variantFor(id));
      case NodeKind::Contract:
      case NodeKind::Matmul:
      case NodeKind::Convolution: return evaluateProduct(node, operands, result, variantFor(id));
      default: FW_BUG("{} has no memory of its own", describe(graph_, id));
    }
  }

  /// Does the write `id` in the part of `target` that `views` show.
  void write(NodeId id, llvm::ArrayRef<Tensor> operands, const Tensor& target,
             llvm::ArrayRef<NodeId> views) {
    const Node& node = graph_[id];
    if (views.empty()) {
      if (node.kind == NodeKind::Overwrite) return copyElements(operands[2], target);
      const bool is_in_range =
          node.accumulates ? evaluateAccumulation(node, target, operands[1], operands[2])
                           : evaluateScatter(target, node.axes[0], operands[1], operands[2]);
      if (!is_in_range) report(id);
      return;
    }
    if (const auto view = stridedView(graph_, binding_, views.front(), target))
      return write(id, operands, *view, views.drop_front());
    // A reshape that no strides express.
    const Tensor copy = copyOf(target);
    write(id, operands, copy, views);
    copyElements(copy, target);
  }

  void report(NodeId id) {
    if (at_fault_ == AtFault::Throw) throwFault(graph_, id);
    if (!fault_) fault_ = id;
  }

  /// For an in-place output, the values to write, in memory of their own.
  Tensor outputTensor(const Output& output) {
    if (output.kind == Output::Kind::View)
      return viewOutput(graph_, binding_, output, inputTensor(output.input));

    Tensor value = take(output.node);
    if (isPacked(value.dtype())) return packed(value);
    const Node& node = graph_[output.node];
    // Views are always copied, so the last output that names a computed node may have its memory,
    // unless an opaque call has it too.
    const bool unshared = node.kind != NodeKind::Input && !node.isView() &&
                          uses_left_[output.node] == 0 && value.owner().use_count() == 1 &&
                          node.kind != NodeKind::OpaqueResult;
    if (unshared && value.strides() == stridesOf(output.layout, value.shape())) return value;
    return copyOf(value, output.layout);
  }

  const Graph& graph_;
  const Binding& binding_;
  llvm::ArrayRef<Argument> arguments_;
  RandomState random_;
  const OpaqueHandler& handler_;
  AtFault at_fault_;
  ProductVariant variant_;
  std::vector<int> uses_left_;
  llvm::DenseMap<NodeId, Tensor> values_;
  std::optional<NodeId> fault_;
};

}  // namespace

ReferenceResult evaluate(const Graph& graph, const Binding& binding,
                         llvm::ArrayRef<Argument> arguments, RandomState random,
                         const OpaqueHandler& handler, AtFault at_fault,
                         const ProductVariant& variant) {
  FW_INVARIANT(arguments.size() == graph.inputs.size(), "the arguments are not complete");
  return Evaluator(graph, binding, arguments, random, handler, at_fault, variant).run();
}

}  // namespace fusewright
