#include "execute/checker.h"

#include <cstring>

#include "execute/as_written.h"
#include "ir/weight.h"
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

/// The operand of a CPU's product that lies in a weight of narrower floats.
Tensor viewOfWidened(const Weight& weight, llvm::ArrayRef<int64_t> shape,
                     const Location& location) {
  const Tensor wide = widenedWeight(weight)->elements();
  float* first = static_cast<float*>(wide.data()) + location.offset;
  return {first, DType::F32, shape.vec(), location.strides, Place::cpu(), wide.owner()};
}

bool writes(const Step& step, BufferId buffer) {
  return llvm::any_of(step.runtime.accesses, [&](const AccessInfo& access) {
    return access.is_store && access.buffer == buffer;
  });
}

RandomState randomStateOf(const CallState& call) {
  RandomState state = call.options.random;
  if (const uint64_t* in_memory = call.options.random_in_memory)
    call.device.copy(&state, in_memory, sizeof(state), call.options.stream);
  return state;
}

}  // namespace

Checker::Checker(const CallState& call, const Plan& plan)
    : call_(call), plan_(plan), random_(randomStateOf(call)) {
  for (const Input& input : call.graph.inputs) arguments_.emplace_back(onHost(input.node));
}

bool Checker::isOpaque(const Action& action) const {
  return action.call >= 0 && plan_.segmentation.segments[action.call].isOpaque(call_.graph);
}

void Checker::before(const Action& action) {
  if (isOpaque(action)) return;
  if (action.call >= 0) expect(plan_.segmentation.segments[action.call]);
  const std::vector<Step>& steps = plan_.steps;
  for (const int number : action.steps) {
    if (number == 0 || steps[number - 1].segment != steps[number].segment)
      expect(plan_.segmentation.segments[steps[number].segment]);
  }
}

void Checker::after(const Action& action) {
  if (isOpaque(action)) return recordOpaqueResults(plan_.segmentation.segments[action.call]);
  if (action.call >= 0) compare(plan_.segmentation.segments[action.call].results[0], "a library");
  for (const int number : action.steps) {
    const Step& step = plan_.steps[number];
    for (const NodeId id : plan_.segmentation.segments[step.segment].results) {
      if (writes(step, plan_.storage[id].buffer))
        compare(id, fmt::format("kernel {} ({})", number, step.kernel.comment));
    }
  }
}

void Checker::recordOpaqueResults(const Segment& call) {
  std::vector<Tensor>& results = opaque_results_[call_.graph[call.nodes[0]].call];
  for (const NodeId id : call.results) {
    const Node& result = call_.graph[id];
    const Tensor value = onHost(id);
    // Unused results leave gaps in the list. Any tensor can fill them, since no node reads it.
    if (std::ssize(results) <= result.part) results.resize(result.part + 1, value);
    results[result.part] = value;
  }
}

void Checker::checkRewrites() const {
  const auto replay = [&](int number, const std::vector<Tensor>&) {
    return opaque_results_.at(number);
  };
  const std::vector<std::string> differences = valuesThatRewritesChange(
      *plan_.written, call_.graph, {arguments_, call_.binding.sizes, random_, replay});
  if (differences.empty()) return;
  throw InternalError(
      fmt::format("the compiler's rewrites of '{}' change {}", call_.graph.name, differences[0]));
}

void Checker::compare(NodeId id, const std::string& writer) {
  const Expected expected = std::move(expected_.extract(id).mapped());
  const auto evaluate_variant = [&](const ProductVariant& variant) {
    return std::vector{expected.evaluate(variant)};
  };
  const std::optional<std::string> difference =
      differencesOf(onHost(id), expected.value, expected.leeway, evaluate_variant)[0];
  if (!difference) return;
  throw InternalError(fmt::format("{}{} differs from the reference evaluator in {}: {}",
                                  locationPrefix(call_.graph, call_.graph[id].location), writer,
                                  describe(call_.graph, id), *difference));
}

void Checker::expect(const Segment& segment) {
  const auto excerpt = std::make_shared<Excerpt>(call_.graph, call_.binding, segment);
  std::vector<Argument> arguments;
  for (const NodeId id : excerpt->sources) arguments.emplace_back(onHost(id));
  const auto results_of = [excerpt, arguments, random = random_](const ProductVariant& variant) {
    return evaluate(excerpt->graph, excerpt->binding, arguments, random, nullptr, AtFault::Continue,
                    variant)
        .outputs;
  };
  const std::vector<Tensor> wanted = results_of({});
  std::vector<Leeway> leeways = leewayOf(excerpt->graph);
  // A matmul may round the other way, and its epilogue then amplifies that.
  if (!segment.products(call_.graph).empty()) {
    for (auto [leeway, id] : llvm::zip_equal(leeways, segment.results))
      leeway.allows_product_noise = !call_.graph[id].isProduct();
  }
  for (size_t number = 0; number < wanted.size(); ++number) {
    const auto result_of = [results_of, number](const ProductVariant& variant) {
      return results_of(variant)[number];
    };
    expected_.emplace(segment.results[number],
                      Expected{wanted[number], leeways[number], result_of});
  }
}

Tensor Checker::onHost(NodeId id) const {
  if (const Storage& storage = plan_.storage[id]; call_.memory.contains(storage.buffer)) {
    const Sizes units = inUnits(call_.binding.sizes, plan_.ranges());
    const Location location = locationFor(launchLayoutOf(storage), units);
    if (const Weight* weight = weightAt(call_.graph, storage.buffer);
        weight != nullptr && weight->dtype() != call_.graph[id].dtype)
      return viewOfWidened(*weight, call_.binding.shapes[id], location);
    const Tensor tensor = call_.tensorOf(id, location);
    if (storage.packed || !isPacked(tensor.dtype()))
      return download(tensor, call_.device, call_.options.stream);
    const Tensor bytes = download(withDType(tensor, DType::U8), call_.device, call_.options.stream);
    return packed(withDType(bytes, tensor.dtype()));
  }
  // The value is not in memory. Either the host computes it, or no kernel reads any of it.
  const auto& shape = call_.binding.shapes[id];
  Tensor tensor = Tensor::empty(call_.graph[id].dtype, {shape.begin(), shape.end()});
  std::memset(tensor.data(), 0, tensor.numel() * bytesOf(tensor.dtype()));
  if (const auto value = call_.host_values.find(id); value != call_.host_values.end())
    storeScalar(value->second, tensor.dtype(), tensor.data());
  return tensor;
}

}  // namespace fusewright
