#include "execute/loaded_plan.h"

#include <cstdlib>

#include "execute/checker.h"
#include "ir/opaque.h"
#include "llvm/ADT/StringRef.h"
#include "reference/views.h"

namespace fusewright {
namespace {

Grid gridOf(const Plan& plan, const Action& action) {
  const Kernel& first = plan.steps[action.steps[0]].kernel;
  Grid grid{0, first.threads, first.cluster, first.dynamic_shared_bytes};
  for (const int step : action.steps) {
    grid.blocks += plan.steps[step].kernel.blocks;
    grid.instructions += plan.steps[step].runtime.instructions;
  }
  return grid;
}

bool asksForCheck(const RunOptions& options) {
  return options.check || llvm::StringRef(std::getenv("FUSEWRIGHT_CHECK")) == "1";
}

void runOpaque(const Segment& segment, CallState& call) {
  const NodeId node = segment.nodes[0];
  std::vector<Tensor> operands;
  for (const NodeId id : call.graph[node].operands) operands.push_back(call.tensorOf(id));
  const std::vector<Tensor> returned =
      callOpaque(call.graph, node, call.options.call_opaque, operands);
  for (const NodeId id : segment.results) {
    const Tensor result =
        checkedResult(call.graph, id, call.plan.binding.shapes[id], returned, call.device.place());
    call.memory[id] = std::shared_ptr<void>(result.owner(), result.data());
  }
}

}  // namespace

LoadedPlan::LoadedPlan(const Program& program, Plan plan, Device& device)
    : graph_(program.graph), plan_(std::move(plan)), device_(device) {
  std::vector<KernelGroup> groups;
  for (const Action& action : plan_.actions) {
    if (action.call >= 0) continue;
    const KernelGroup& group = groups.emplace_back(plan_.kernelsOf(action));
    launches_.push_back({gridOf(plan_, action), KernelArgumentHolder(group)});
  }
  for (auto [launch, kernel] : llvm::zip_equal(launches_, device.load(groups)))
    launch.kernel = kernel;
  for (const Step& step : plan_.steps) {
    checks_indices_ |= llvm::any_of(step.kernel.parameters, [](const Parameter& parameter) {
      return parameter.kind == Parameter::Kind::ErrorFlag;
    });
  }
}

void LoadedPlan::runActions(CallState& call, int32_t* error_flag) const {
  const RunOptions& options = call.options;
  const auto pointer = [&](BufferId id) { return call.memory.at(id).get(); };
  const auto host_value = [&](NodeId id) { return call.host_values.at(id); };
  const CallValues values{pointer, host_value, options.random, options.random_in_memory,
                          error_flag};
  std::optional<Checker> checker;
  if (!checked_ && asksForCheck(options)) checker.emplace(call);

  auto launch = launches_.begin();
  for (const Action& action : plan_.actions) {
    if (action.call >= 0) {
      runOpaque(plan_.segmentation.segments[action.call], call);
    } else {
      for (const auto& [buffer, bytes] : action.allocations)
        call.memory[buffer] = call.allocate(bytes);
      if (checker) checker->before(action);
      launch->kernel->launch(launch->grid, launch->holder.pack(values), options.stream);
      ++launch;
      if (checker) checker->after(action);
    }
    for (const BufferId buffer : action.releases) call.memory.erase(buffer);
  }
  if (checker) checked_ = true;
}

std::vector<Tensor> LoadedPlan::run(std::vector<Argument> arguments, const RunOptions& options,
                                    int32_t* error_flag) const {
  std::vector<Tensor> in_inputs;
  for (const Output& output : graph_.outputs) {
    if (output.kind == Output::Kind::Fresh) continue;
    const auto& input = std::get<Tensor>(arguments[output.input]);
    in_inputs.push_back(output.kind == Output::Kind::View
                            ? viewOutput(graph_, plan_.binding, output, input)
                            : input);
  }
  CallState call(graph_, plan_, device_, options, std::move(arguments));
  runActions(call, error_flag);

  std::vector<Tensor> outputs;
  auto in_input = in_inputs.begin();
  for (const Output& output : graph_.outputs)
    outputs.push_back(output.kind == Output::Kind::Fresh ? call.tensorOf(output.node)
                                                         : std::move(*in_input++));
  return outputs;
}

}  // namespace fusewright
