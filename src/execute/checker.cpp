#include "execute/checker.h"

#include <cstring>

#include "reference/evaluate.h"
#include "support/dtype.h"
#include "support/packing.h"

namespace fusewright {
namespace {

/// A segment as a graph of its own, with an input for each value that it takes from outside.
struct Excerpt {
  Excerpt(const Graph& whole, const Binding& shapes, const Segment& segment) {
    binding.sizes = shapes.sizes;
    llvm::DenseMap<NodeId, NodeId> ids;
    const auto add = [&](NodeId id, Node node) {
      ids[id] = graph.size();
      graph.nodes.push_back(std::move(node));
      binding.shapes.push_back(shapes.shapes[id]);
    };
    for (const NodeId id : segment.nodes) {
      Node node = whole[id];
      for (NodeId& operand : node.operands) {
        if (!ids.contains(operand)) {
          graph.inputs.push_back({graph.size()});
          sources.push_back(operand);
          add(operand, {.dtype = whole[operand].dtype, .shape = whole[operand].shape});
        }
        operand = ids[operand];
      }
      add(id, std::move(node));
    }
    for (const NodeId id : segment.results) graph.outputs.push_back({ids[id]});
  }

  Graph graph;
  Binding binding;
  /// For each input, its node in the whole graph.
  std::vector<NodeId> sources;
};

Tensor withDType(const Tensor& tensor, DType dtype) {
  return {tensor.data(), dtype, tensor.shape(), tensor.strides(), tensor.place(), tensor.owner()};
}

bool writes(const Step& step, BufferId buffer) {
  return llvm::any_of(step.runtime.accesses, [&](const AccessInfo& access) {
    return access.is_store && access.buffer == buffer;
  });
}

}  // namespace

void Checker::before(const Action& action) {
  if (action.call >= 0) expect(plan_.segmentation.segments[action.call]);
  const std::vector<Step>& steps = plan_.steps;
  for (const int number : action.steps) {
    if (number == 0 || steps[number - 1].segment != steps[number].segment)
      expect(plan_.segmentation.segments[steps[number].segment]);
  }
}

void Checker::after(const Action& action) {
  if (action.call >= 0) compare(plan_.segmentation.segments[action.call].results[0], "a library");
  for (const int number : action.steps) {
    const Step& step = plan_.steps[number];
    for (const NodeId id : plan_.segmentation.segments[step.segment].results) {
      if (writes(step, plan_.storage[id].buffer))
        compare(id, fmt::format("kernel {} ({})", number, step.kernel.comment));
    }
  }
}

void Checker::compare(NodeId id, const std::string& writer) {
  const Expected expected = std::move(expected_.extract(id).mapped());
  const std::optional<std::string> difference =
      firstDifference(onHost(id), expected.value, expected.leeway.match(), expected.leeway);
  if (!difference) return;
  throw InternalError(fmt::format("{}{} differs from the reference evaluator in {}: {}",
                                  locationPrefix(call_.graph, call_.graph[id].location), writer,
                                  describe(call_.graph, id), *difference));
}

void Checker::expect(const Segment& segment) {
  const Excerpt excerpt(call_.graph, call_.binding, segment);
  std::vector<Argument> arguments;
  for (const NodeId id : excerpt.sources) arguments.emplace_back(onHost(id));
  const ReferenceResult wanted = evaluate(excerpt.graph, excerpt.binding, arguments, randomState());
  for (const auto& [id, value, leeway] :
       llvm::zip_equal(segment.results, wanted.outputs, leewayOf(excerpt.graph)))
    expected_.emplace(id, Expected{value, leeway});
}

Tensor Checker::onHost(NodeId id) const {
  if (const Storage& storage = plan_.storage[id]; call_.memory.contains(storage.buffer)) {
    const Sizes units = inUnits(call_.binding.sizes, plan_.ranges());
    const Tensor tensor = call_.tensorOf(id, locationFor(recipeOf(storage), units));
    if (storage.packed || !isPacked(tensor.dtype()))
      return download(tensor, call_.device, call_.options.stream);
    const Tensor bytes = download(withDType(tensor, DType::U8), call_.device, call_.options.stream);
    return packed(withDType(bytes, tensor.dtype()));
  }
  // The host has it, or else no kernel reads any element of it.
  const auto& shape = call_.binding.shapes[id];
  Tensor tensor = Tensor::empty(call_.graph[id].dtype, {shape.begin(), shape.end()});
  std::memset(tensor.data(), 0, tensor.numel() * bytesOf(tensor.dtype()));
  if (const auto value = call_.host_values.find(id); value != call_.host_values.end())
    storeScalar(value->second, tensor.dtype(), tensor.data());
  return tensor;
}

RandomState Checker::randomState() const {
  RandomState state = call_.options.random;
  if (const uint64_t* in_memory = call_.options.random_in_memory)
    call_.device.copy(&state, in_memory, sizeof(state), call_.options.stream);
  return state;
}

}  // namespace fusewright
