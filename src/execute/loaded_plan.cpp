#include "execute/loaded_plan.h"

#include "ir/weight.h"
#include "llvm/ADT/DenseSet.h"

namespace fusewright {
namespace {

/// The buffers that the plan uses other than as the second operand of a product.
llvm::DenseSet<BufferId> buffersUsedInPlace(const Graph& graph, const LaunchPlan& launch_plan) {
  llvm::DenseSet<BufferId> buffers;
  for (const LaunchPlan::Action& action : launch_plan.actions) {
    if (action.launch) {
      for (const Field& field : action.launch->fields) {
        if (field.kind == Parameter::Kind::Pointer)
          buffers.insert(static_cast<BufferId>(field.number.evaluate({})));
      }
      continue;
    }
    const Node& call = graph[action.call];
    for (const auto& [number, operand] : llvm::enumerate(call.operands)) {
      if (!call.isProduct() || number != 1) buffers.insert(launch_plan.layouts.at(operand).buffer);
    }
  }
  return buffers;
}

std::shared_ptr<void> weightOn(Device& device, const Weight& weight) {
  if (device.place() == Place::cpu()) return memoryOfTensor(weight.elements());
  return weight.form(placeName(device.place()), [&] {
    return memoryOfTensor(uploadForAllStreams(weight.elements(), device));
  });
}

std::vector<std::shared_ptr<void>> weightsOn(Device& device, const Graph& graph,
                                             const LaunchPlan& launch_plan) {
  if (graph.weights.empty()) return {};
  const llvm::DenseSet<BufferId> used_in_place = buffersUsedInPlace(graph, launch_plan);
  std::vector<std::shared_ptr<void>> memory;
  for (const auto& [node, weight] : graph.weights) {
    const bool is_needed = !device.info().isCpu() || used_in_place.contains(node);
    memory.push_back(is_needed ? weightOn(device, *weight) : nullptr);
  }
  return memory;
}

}  // namespace

std::shared_ptr<void> memoryOfTensor(const Tensor& tensor) {
  return {tensor.owner(), tensor.data()};
}

LoadedPlan::LoadedPlan(const Graph& graph, LaunchPlan launch_plan, Device& device,
                       std::vector<std::shared_ptr<LoadedKernel>> kernels)
    : graph(graph),
      device(device),
      launch_plan(std::move(launch_plan)),
      kernels(std::move(kernels)),
      weights(weightsOn(device, graph, this->launch_plan)) {}

LoadedPlan::LoadedPlan(const Graph& graph, Plan source, Device& device)
    : graph(graph),
      device(device),
      launch_plan(launchPlanOf(graph, source)),
      weights(weightsOn(device, graph, this->launch_plan)),
      plan(std::move(source)) {
  kernels = device.load(plan->launches());
}

std::shared_ptr<LoadedProduct> LoadedPlan::productFor(NodeId id, const Product& product) const {
  const int64_t offset = product.weight != nullptr ? product.weight_offset : 0;
  LastProduct wanted{{product.a.shape,
                      product.a.strides,
                      product.b.shape,
                      product.b.strides,
                      product.result.shape,
                      product.result.strides,
                      {offset}}};
  {
    const std::scoped_lock lock(mutex_);
    const LastProduct& last = last_products_[id];
    if (last.key == wanted.key) return last.library;
  }
  wanted.library = device.loadProduct(product);
  const std::scoped_lock lock(mutex_);
  last_products_[id] = wanted;
  return wanted.library;
}

}  // namespace fusewright
