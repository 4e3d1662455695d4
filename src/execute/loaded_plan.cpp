#include "execute/loaded_plan.h"

#include <cstdlib>

#include "execute/checker.h"
#include "execute/profiler_range.h"
#include "ir/opaque.h"
#include "llvm/ADT/StringRef.h"
#include "reference/views.h"

namespace fusewright {

LoadedRecipe::LoadedRecipe(const Graph& graph, Recipe recipe, Device& device,
                           std::vector<std::shared_ptr<LoadedKernel>> kernels)
    : graph(graph), device(device), recipe(std::move(recipe)), kernels(std::move(kernels)) {}

LoadedRecipe::LoadedRecipe(const Graph& graph, Plan own_plan, Device& device)
    : graph(graph), device(device), recipe(recipeOf(graph, own_plan)), plan(std::move(own_plan)) {
  kernels = device.load(plan->launches());
}

LoadedPlan::LoadedPlan(std::shared_ptr<const LoadedRecipe> loaded, Binding binding)
    : loaded_(std::move(loaded)), binding_(std::move(binding)) {
  const Recipe& recipe = loaded_->recipe;
  const Sizes units = inUnits(binding_.sizes, recipe.ranges);
  for (const Recipe::Action& action : recipe.actions) {
    for (const auto& [buffer, bytes] : action.allocations)
      allocated_bytes_.push_back(bytes.evaluate(units));
    if (!action.launch) continue;
    const Recipe::Launch& launch = *action.launch;
    const int64_t blocks = launch.blocks.evaluate(units);
    launches_.push_back({{blocks, launch.threads, launch.cluster, launch.dynamic_shared_bytes,
                          launch.instructions * static_cast<double>(blocks)},
                         KernelArgumentHolder(launch.fields, units)});
  }
  for (const auto& [id, layout] : recipe.layouts)
    layouts_[id] = {layout.buffer, stridesFor(layout, units)};
  checks_indices_ = recipe.checksIndices();
  always_checks_ = llvm::StringRef(std::getenv("FUSEWRIGHT_CHECK")) == "1";
}

Tensor LoadedPlan::tensorOf(NodeId id, const CallState& call) const {
  const auto& [buffer, strides] = layouts_.find(id)->second;
  return call.tensorOf(id, buffer, strides);
}

void LoadedPlan::runOpaque(const Recipe::Action& action, CallState& call) const {
  std::vector<Tensor> operands;
  for (const NodeId id : call.graph[action.call].operands) operands.push_back(tensorOf(id, call));
  const std::vector<Tensor> returned =
      callOpaque(call.graph, action.call, call.options.call_opaque, operands);
  for (const NodeId id : action.results) {
    const Tensor result =
        checkedResult(call.graph, id, binding_.shapes[id], returned, call.device.place());
    call.memory[id] = std::shared_ptr<void>(result.owner(), result.data());
  }
}

void LoadedPlan::runActions(CallState& call, int32_t* error_flag) const {
  const RunOptions& options = call.options;
  const auto pointer = [&](BufferId id) { return call.memory.at(id).get(); };
  const auto host_value = [&](NodeId id) { return call.host_values.at(id); };
  const CallValues values{pointer, host_value, options.random, options.random_in_memory,
                          error_flag};
  std::optional<Checker> checker;
  if ((options.check || always_checks_) && !checked_ && loaded_->plan)
    checker.emplace(call, plan());

  KernelArgumentHolder::Bytes arguments;
  auto bytes = allocated_bytes_.begin();
  size_t launches = 0;
  for (const auto& [number, action] : llvm::enumerate(loaded_->recipe.actions)) {
    for (const auto& [buffer, formula] : action.allocations)
      call.memory[buffer] = call.allocate(*bytes++);
    if (action.launch) {
      if (checker) checker->before(plan().actions[number]);
      const ProfilerRange range(action.launch->name);
      launches_[launches].holder.pack(values, arguments);
      loaded_->kernels[launches]->launch(launches_[launches].grid, arguments, options.stream);
      ++launches;
      if (checker) checker->after(plan().actions[number]);
    } else {
      runOpaque(action, call);
    }
    for (const BufferId buffer : action.releases) call.memory.erase(buffer);
  }
  if (checker) checked_ = true;
}

std::vector<Tensor> LoadedPlan::run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                                    int32_t* error_flag, std::vector<Argument>* spent) const {
  const ProfilerRange range(graph().name);
  llvm::SmallVector<Tensor, 4> in_inputs;
  for (const Output& output : graph().outputs) {
    if (output.kind == Output::Kind::Fresh) continue;
    const auto& input = std::get<Tensor>(arguments[output.input]);
    in_inputs.push_back(
        output.kind == Output::Kind::View ? viewOutput(graph(), binding_, output, input) : input);
  }
  CallState call(graph(), binding_, loaded_->device, options);
  call.takeArguments(arguments, loaded_->recipe.host_nodes);
  if (spent != nullptr) spent->clear();
  runActions(call, error_flag);

  std::vector<Tensor> outputs;
  outputs.reserve(graph().outputs.size());
  auto* in_input = in_inputs.begin();
  for (const Output& output : graph().outputs)
    outputs.push_back(output.kind == Output::Kind::Fresh ? tensorOf(output.node, call)
                                                         : std::move(*in_input++));
  return outputs;
}

}  // namespace fusewright
