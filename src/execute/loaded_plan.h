// A launch plan whose kernels and weights are on a device.
#pragma once

#include "device/product.h"
#include "plan/launch_plan.h"
#include "support/fork_guard.h"

namespace fusewright {

/// The address of the first element, which keeps the tensor's memory alive.
std::shared_ptr<void> memoryOfTensor(const Tensor& tensor);

/// It serves all the sizes that its launch plan does. The graph and the device must outlive it.
struct LoadedPlan {
  /// For a bundle's entry, whose kernels the caller has loaded.
  LoadedPlan(const Graph& graph, LaunchPlan launch_plan, Device& device,
             std::vector<std::shared_ptr<LoadedKernel>> kernels);
  /// Compiles the plan's kernels, or finds them in the device's caches.
  LoadedPlan(const Graph& graph, Plan source, Device& device);

  /// The library's code for the product that is the node `id`. Calls share it while only other
  /// sizes change, as the length of a decoder's cache does at each token.
  std::shared_ptr<LoadedProduct> productFor(NodeId id, const Product& product) const;

  const Graph& graph;
  Device& device;
  LaunchPlan launch_plan;
  /// The kernel of each launch, in order.
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  /// The memory of each of the graph's weights on the device. On a CPU it is null for one that
  /// only products read, since each of those holds its weight in a form of its own.
  std::vector<std::shared_ptr<void>> weights;
  /// The plan that it was made from, which check mode needs. A bundle does not store one.
  std::optional<Plan> plan;

 private:
  struct LastProduct {
    /// The shapes and strides of the operands and the result, and the offset in the weight.
    std::vector<std::vector<int64_t>> key;
    std::shared_ptr<LoadedProduct> library;
  };

  mutable ForkSafeMutex mutex_;
  mutable std::map<NodeId, LastProduct> last_products_;
};

}  // namespace fusewright
