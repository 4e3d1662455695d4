// Finds a bundle's entry for a call.
#include "bundle/bundle.h"

#include "fusewright/fusion.h"
#include "ir/weight.h"
#include "llvm/ADT/StringExtras.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Why a bundle's plans do not suit the argument, or null if they do.
const char* whyNotPlain(const Node& input, const ArgumentFacts& facts) {
  if (input.host_scalar) return nullptr;
  if (facts.by_value) return "is not on the device";
  if (!hasLayout(Layout::RowMajor, facts.shape, facts.strides)) return "is not row-major";
  if (facts.alignment < max_access_bytes) return "is not aligned to 16 bytes";
  return facts.aliased ? "is written, and shares memory with another" : nullptr;
}

bool canLaunch(const LaunchPlan& launch_plan, const DeviceInfo& device) {
  // A MIG partition may allow smaller clusters than the whole GPU.
  return llvm::all_of(launch_plan.actions, [&](const LaunchPlan::Action& action) {
    return !action.launch || action.launch->cluster <= device.max_cluster;
  });
}

}  // namespace

Graph sourceGraphOf(const std::string& source, const Graph& like) {
  Graph graph = withInputsAsWeights(parseFusion(source, like.files.front()).graph(), like.weights);
  for (const auto& [input, stored] : llvm::zip(graph.inputs, like.inputs))
    graph.nodes[input.node].name = like[stored.node].name;
  for (const auto& [output, stored] : llvm::zip(graph.outputs, like.outputs))
    output.name = stored.name;
  return graph;
}

std::variant<Bundle::Found, std::string> Bundle::find(const Device& device, const Sizes& sizes,
                                                      llvm::ArrayRef<ArgumentFacts> facts,
                                                      bool wants_invariance) const {
  if (wants_invariance && !batch_invariant) return "the bundle is not batch-invariant";
  for (const auto& [name, range] : ranges) {
    if (!range.contains(sizes.at(name)))
      return fmt::format("the bundle is for {} from {} to {}, but this call has {}", name,
                         range.low, range.high, sizes.at(name));
  }
  for (const auto& [input, argument] : llvm::zip_equal(graph.inputs, facts)) {
    if (const char* why = whyNotPlain(graph[input.node], argument))
      return fmt::format("the bundle has no kernels for this call, since '{}' {}",
                         graph[input.node].name, why);
  }
  std::vector<std::string> names;
  for (const Section& section : sections) {
    if (!llvm::is_contained(names, section.architecture.name))
      names.push_back(section.architecture.name);
    if (!device.runs(section.architecture)) continue;
    for (const Entry& entry : section.entries) {
      if (entry.launch_plan.serves(sizes) && canLaunch(entry.launch_plan, device.info()))
        return Found{graphOf(section), entry};
    }
  }
  const DeviceInfo& info = device.info();
  return fmt::format("the bundle is for {}, and has no kernels that {} ({}) runs",
                     llvm::join(names, ", "), info.name, info.archName());
}

}  // namespace fusewright
