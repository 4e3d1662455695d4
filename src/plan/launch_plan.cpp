#include "plan/launch_plan.h"

#include <limits>

namespace fusewright {
namespace {

constexpr int64_t max_narrow = std::numeric_limits<int32_t>::max();

LaunchPlan::Launch launchOf(const Plan& plan, const Action& action,
                            llvm::SmallVectorImpl<Quantity>& narrow) {
  Quantity blocks = 0;
  double instructions = 0;
  for (const int number : action.steps) {
    const Step& step = plan.steps[number];
    blocks = blocks + step.kernel.blocks;
    instructions += step.runtime.instructions;
    llvm::append_range(narrow, step.kernel.reaches);
  }
  if (blocks.varies() && blocks.highest() > max_narrow) narrow.push_back(blocks);
  const Kernel& first = plan.steps[action.steps[0]].kernel;
  return {.name = first.name,
          .blocks = blocks.extent(),
          .threads = first.threads,
          .cluster = first.cluster,
          .dynamic_shared_bytes = first.dynamic_shared_bytes,
          .instructions = instructions / static_cast<double>(blocks.value),
          .fields = fieldsOf(plan.kernelsOf(action))};
}

}  // namespace

bool LaunchPlan::serves(const Sizes& sizes) const {
  if (!llvm::all_of(
          ranges, [&](const auto& range) { return range.second.contains(sizes.at(range.first)); }))
    return false;
  if (narrow.empty()) return true;
  const Sizes units = inUnits(sizes, ranges);
  return llvm::all_of(narrow,
                      [&](const Extent& reach) { return reach.evaluate(units) <= max_narrow; });
}

bool LaunchPlan::checksIndices() const {
  const auto is_flag = [](const Field& field) { return field.kind == Parameter::Kind::ErrorFlag; };
  return llvm::any_of(actions, [&](const Action& action) {
    return action.launch && llvm::any_of(action.launch->fields, is_flag);
  });
}

LaunchPlan::Layout launchLayoutOf(const Storage& storage) {
  LaunchPlan::Layout layout{.buffer = storage.buffer, .offset = storage.offset.extent()};
  for (const Quantity stride : storage.strides) layout.strides.push_back(stride.extent());
  return layout;
}

Grid gridFor(const LaunchPlan::Launch& launch, const Sizes& units) {
  const int64_t blocks = launch.blocks.evaluate(units);
  Grid grid{blocks, launch.threads, launch.cluster, launch.dynamic_shared_bytes,
            launch.instructions * static_cast<double>(blocks)};
  grid.tensor_maps =
      static_cast<int>(std::ranges::count(launch.fields, Parameter::Kind::TensorMap, &Field::kind));
  if (grid.tensor_maps > 0)
    llvm::append_range(grid.offsets, llvm::drop_end(offsetsOf(launch.fields)));
  return grid;
}

Location locationFor(const LaunchPlan::Layout& layout, const Sizes& units) {
  Location location{.buffer = layout.buffer, .offset = layout.offset.evaluate(units)};
  location.strides.reserve(layout.strides.size());
  for (const Extent& stride : layout.strides) location.strides.push_back(stride.evaluate(units));
  return location;
}

LaunchPlan launchPlanOf(const Graph& graph, const Plan& plan) {
  LaunchPlan launch_plan{.ranges = plan.ranges(), .host_nodes = plan.host_nodes};
  llvm::SmallVector<Quantity, 16> narrow;
  for (const Action& action : plan.actions) {
    LaunchPlan::Action& entry =
        launch_plan.actions.emplace_back(LaunchPlan::Action{.releases = action.releases});
    for (const auto& [buffer, bytes] : action.allocations)
      entry.allocations.emplace_back(buffer, bytes.extent());
    if (action.call < 0) {
      entry.launch = launchOf(plan, action, narrow);
      continue;
    }
    const Segment& call = plan.segmentation.segments[action.call];
    entry.call = call.nodes[0];
    entry.results = call.results;
    for (const NodeId id : graph[entry.call].operands)
      launch_plan.layouts[id] = launchLayoutOf(plan.storage[id]);
    if (graph[entry.call].isProduct())
      launch_plan.layouts[entry.call] = launchLayoutOf(plan.storage[entry.call]);
  }
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::Fresh)
      launch_plan.layouts[output.node] = launchLayoutOf(plan.storage[output.node]);
  }
  llvm::SmallPtrSet<const Formula*, 16> seen;
  for (const Quantity reach : narrow) {
    if (seen.insert(reach.formula).second) launch_plan.narrow.push_back(reach.extent());
  }
  return launch_plan;
}

}  // namespace fusewright
