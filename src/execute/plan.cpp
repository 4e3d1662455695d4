#include "execute/plan.h"

#include "execute/in_place.h"
#include "execute/layouts.h"
#include "llvm/ADT/BitVector.h"
#include "lower/lower.h"
#include "lower/split_rows.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

void bindInputs(BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments) {
  for (const auto& [input, facts] : llvm::zip_equal(bound.graph().inputs, arguments)) {
    bound[input.node].on_host = facts.by_value;
    bound[input.node].storage.alignment = facts.alignment;
    bound.setStrides(input.node, facts.strides);
  }
}

void bindOutputs(BoundGraph& bound, Plan& plan) {
  for (const Output& output : bound.graph().outputs) {
    std::vector<int64_t>& strides = plan.output_strides.emplace_back();
    if (output.kind != Output::Kind::Fresh) continue;
    const auto& shape = plan.binding.shapes[output.node];
    strides = stridesOf(output.layout, {shape.begin(), shape.end()});
    bound.setStrides(output.node, strides);
  }
  for (const Node& node : bound.graph().nodes) {
    if (node.kind != NodeKind::Opaque) continue;
    for (const NodeId operand : node.operands) {
      const auto& shape = plan.binding.shapes[operand];
      bound.setStrides(operand, stridesOf(Layout::RowMajor, {shape.begin(), shape.end()}));
    }
  }
}

/// Arithmetic on single numbers that the host has is done there once, not in every thread.
std::vector<NodeId> findHostNodes(const Program& program, BoundGraph& bound) {
  const Graph& graph = program.graph;
  llvm::BitVector written(graph.size());
  for (const NodeId id : program.stored) written.set(id);
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool from_host =
        node.kind == NodeKind::Elementwise && !written[id] &&
        llvm::all_of(node.operands, [&](NodeId operand) { return bound[operand].on_host; });
    if (from_host || node.kind == NodeKind::Constant || node.kind == NodeKind::Size)
      bound[id].on_host = true;
    if (bound[id].on_host && bound[id].numel > 0) nodes.push_back(id);
  }
  return nodes;
}

template <class T>
T accepted(OrRefusal<T> answer) {
  if (const auto* refusal = std::get_if<Refusal>(&answer)) {
    if (refusal->kind == RefusalKind::DeviceLimit)
      throwUserError("the sizes are too large: {}", refusal->detail);
    FW_BUG("no scheduler takes a segment: {}", refusal->detail);
  }
  return std::get<T>(std::move(answer));
}

class StepBuilder {
 public:
  StepBuilder(const BoundGraph& bound, const DeviceInfo& device, const Rescheduler& reschedule,
              Plan& plan)
      : bound_(bound), device_(device), reschedule_(reschedule), plan_(plan) {}

  void addSegment(int segment) {
    if (const Segment& call = plan_.segmentation.segments[segment]; call.isOpaque(bound_.graph()))
      return plan_.opaque_steps.push_back({call.nodes[0], call.results, plan_.steps.size()});
    auto [space, runtime, choice] =
        accepted(scheduleSegment(bound_, plan_.segmentation.segments[segment], device_));
    if (reschedule_) reschedule_(choice.schedule, runtime);
    if (choice.schedule.splits() == 1) return addStep(segment, space, std::move(runtime), choice);

    for (const Stage& stage : splitIntoStages(space, choice.schedule, plan_.buffer_count)) {
      const RuntimeInfo own = analyze(stage.space);
      addStep(segment, stage.space, own,
              stage.schedule ? Choice{choice.scheduler, *stage.schedule} : chooseUnsplit(own));
    }
  }

 private:
  Choice chooseUnsplit(const RuntimeInfo& runtime) const {
    Choice choice = accepted(chooseSchedule(runtime, device_));
    if (reschedule_) reschedule_(choice.schedule, runtime);
    choice.schedule.row().splits = 1;
    return choice;
  }

  void addStep(int segment, const IterationSpace& space, RuntimeInfo runtime,
               const Choice& choice) {
    Kernel kernel = lower(bound_, space, choice.schedule);
    kernel.name =
        fmt::format("{}_{}_{}", choice.scheduler, plan_.steps.size(), bound_.graph().name);
    kernel.comment = describe(choice.schedule, runtime);
    plan_.steps.push_back(
        {segment, choice.scheduler, std::move(runtime), choice.schedule, std::move(kernel)});
  }

  const BoundGraph& bound_;
  const DeviceInfo& device_;
  const Rescheduler& reschedule_;
  Plan& plan_;
};

/// An intermediate lives from the step that writes it to the last that reads it.
void planMemory(const Graph& graph, Plan& plan) {
  llvm::BitVector callers(plan.buffer_count);
  for (const Input& input : graph.inputs) callers.set(input.node);
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::Fresh) callers.set(output.node);
  }
  // For each buffer, the releases of its last user so far.
  std::vector<std::vector<BufferId>*> last_users(plan.buffer_count);
  auto next_call = plan.opaque_steps.begin();
  for (size_t done = 0; done <= plan.steps.size(); ++done) {
    for (; next_call != plan.opaque_steps.end() && next_call->after_steps == done; ++next_call) {
      for (const NodeId operand : graph[next_call->call].operands)
        last_users[operand] = &next_call->releases;
      for (const NodeId result : next_call->results) last_users[result] = &next_call->releases;
    }
    if (done == plan.steps.size()) break;
    Step& step = plan.steps[done];
    for (const Parameter& parameter : step.kernel.parameters) {
      if (parameter.kind != Parameter::Kind::Pointer) continue;
      const Buffer& buffer = step.kernel.buffers[parameter.number];
      if (!callers[buffer.id] && std::exchange(last_users[buffer.id], &step.releases) == nullptr)
        step.allocations.push_back({buffer.id, buffer.elements * bytesOf(buffer.dtype)});
    }
  }
  for (const auto& [buffer, releases] : llvm::enumerate(last_users)) {
    if (releases != nullptr) releases->push_back(static_cast<BufferId>(buffer));
  }
}

}  // namespace

Plan makePlan(const Program& program, Binding binding, llvm::ArrayRef<ArgumentFacts> arguments,
              const DeviceInfo& device, const Rescheduler& reschedule) {
  Plan plan{.binding = std::move(binding), .buffer_count = program.graph.size()};
  BoundGraph bound(program.graph, plan.binding);
  bindInputs(bound, arguments);
  followInputLayouts(bound);
  bindOutputs(bound, plan);
  plan.host_nodes = findHostNodes(program, bound);
  plan.segmentation = segmentProgram(program, bound, arguments, device);
  StepBuilder steps(bound, device, reschedule, plan);
  for (int segment = 0; segment < static_cast<int>(plan.segmentation.segments.size()); ++segment)
    steps.addSegment(segment);
  planMemory(program.graph, plan);
  return plan;
}

}  // namespace fusewright
