#include "execute/loaded_plan.h"

#include "ir/weight.h"

namespace fusewright {
namespace {

std::vector<std::shared_ptr<void>> weightsOn(Device& device, const Graph& graph) {
  std::vector<std::shared_ptr<void>> memory;
  for (const WeightInput& input : graph.weights) {
    memory.push_back(input.weight->form(placeName(device.place()), [&] {
      const Tensor& elements = input.weight->elements();
      const Tensor there =
          device.place() == elements.place() ? elements : uploadForAllStreams(elements, device);
      return std::shared_ptr<void>(there.owner(), there.data());
    }));
  }
  return memory;
}

}  // namespace

LoadedPlan::LoadedPlan(const Graph& graph, LaunchPlan launch_plan, Device& device,
                       std::vector<std::shared_ptr<LoadedKernel>> kernels)
    : graph(graph),
      device(device),
      launch_plan(std::move(launch_plan)),
      kernels(std::move(kernels)),
      weights(weightsOn(device, graph)) {}

LoadedPlan::LoadedPlan(const Graph& graph, Plan source, Device& device)
    : graph(graph),
      device(device),
      launch_plan(launchPlanOf(graph, source)),
      weights(weightsOn(device, graph)),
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
