#include "plan/plan.h"

#include "llvm/ADT/BitVector.h"
#include "lower/attention.h"
#include "lower/lower.h"
#include "lower/split_keys.h"
#include "lower/split_rows.h"
#include "plan/actions.h"
#include "plan/in_place.h"
#include "plan/layouts.h"

namespace fusewright {
namespace {

void bindInputs(BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments) {
  for (const auto& [input, facts] : llvm::zip_equal(bound.graph().inputs, arguments)) {
    bound[input.node].on_host = facts.by_value;
    bound[input.node].storage.alignment = facts.alignment;
    bound[input.node].storage.packed = isPacked(bound.graph()[input.node].dtype);
    bound.setStrides(input.node, facts.strides);
  }
}

void bindOutputs(BoundGraph& bound, const Binding& binding) {
  const auto lay_out = [&](NodeId id, Layout layout) {
    bound.setStrides(id, stridesOf(layout, {binding.shapes[id].begin(), binding.shapes[id].end()}));
  };
  for (const Output& output : bound.graph().outputs) {
    if (output.kind != Output::Kind::Fresh) continue;
    lay_out(output.node, output.layout);
    bound[output.node].storage.packed = isPacked(bound.graph()[output.node].dtype);
  }
  for (const Node& node : bound.graph().nodes) {
    if (node.kind != NodeKind::Opaque) continue;
    for (const NodeId operand : node.operands) lay_out(operand, Layout::RowMajor);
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
    // The host holds a float as a double, which would change the bits of a signalling NaN.
    const bool from_host =
        node.kind == NodeKind::Elementwise && !node.is(Op::Bitcast) && !written[id] &&
        llvm::all_of(node.operands, [&](NodeId operand) { return bound[operand].on_host; });
    if (from_host || node.kind == NodeKind::Constant || node.kind == NodeKind::Size)
      bound[id].on_host = true;
    if (bound[id].on_host && bound[id].numel > 0) nodes.push_back(id);
  }
  return nodes;
}

bool needsKernel(const BoundGraph& bound, const Segment& segment) {
  if (segment.isCall(bound.graph())) return false;
  const NodeId id = segment.results[0];
  const Node& node = bound.graph()[id];
  if (node.isWrite()) return bound[node.operands[1]].numel > 0;
  // A write into the very input that it starts from has nothing to copy.
  return !segment.stays_alone || bound[id].storage.buffer != node.operands[0];
}

class StepBuilder {
 public:
  StepBuilder(const BoundGraph& bound, const DeviceInfo& device, const Rescheduler& reschedule,
              Plan& plan)
      : bound_(bound), device_(device), reschedule_(reschedule), plan_(plan) {}

  void addSegment(int segment) {
    const Segment& own = plan_.segmentation.segments[segment];
    if (own.isAttention(bound_.graph())) return addAttention(segment);
    if (!needsKernel(bound_, own)) {
      // A library most likely wrote its results from the start to the end.
      for (const NodeId result : own.results) last_pass_[result] = false;
      return;
    }
    auto [space, runtime, choice] = accepted(scheduleSegment(bound_, own, device_));
    if (!device_.isCpu()) chooseDirection(choice.schedule, runtime);
    if (reschedule_) reschedule_(choice.schedule, runtime);
    const std::optional<std::string> why = whyInvalid(choice.schedule, runtime, device_);
    FW_INVARIANT(!why, "a schedule is invalid: {}", *why);
    if (choice.schedule.finishes(runtime))
      return addStep(segment, std::move(space), std::move(runtime), choice);

    for (const Stage& stage :
         splitIntoStages(space, runtime, choice.schedule, plan_.buffer_count)) {
      const RuntimeInfo own = analyze(stage.space);
      addStep(segment, stage.space, own,
              stage.schedule ? Choice{choice.scheduler, *stage.schedule} : chooseFinishing(own));
    }
  }

 private:
  template <class T>
  T accepted(OrRefusal<T> answer) const {
    if (const auto* refusal = std::get_if<Refusal>(&answer)) {
      if (plan_.algebra) throw TooGeneral();
      if (refusal->kind == RefusalKind::DeviceLimit)
        throwUserError("the sizes are too large: {}", refusal->detail);
      FW_BUG("no scheduler takes a segment: {}", refusal->detail);
    }
    return std::get<T>(std::move(answer));
  }

  /// A kernel starts where the last one that went through its largest operand ended, since that
  /// part is still in L2.
  void chooseDirection(Schedule& schedule, const RuntimeInfo& runtime) const {
    const AccessInfo* largest = nullptr;
    for (const AccessInfo& access : runtime.accesses) {
      if (!access.is_store && last_pass_.contains(access.buffer) &&
          (largest == nullptr || access.bytes > largest->bytes))
        largest = &access;
    }
    if (largest != nullptr && runtime.bytes > device_.l2_bytes / 2 && !runtime.hasScan())
      schedule.backwards = !last_pass_.at(largest->buffer);
  }

  Choice chooseFinishing(const RuntimeInfo& runtime) const {
    Choice choice = accepted(chooseFinishingSchedule(runtime, device_));
    Schedule other = choice.schedule;
    if (reschedule_) reschedule_(other, runtime);
    if (other.finishes(runtime)) choice.schedule = other;
    return choice;
  }

  void addAttention(int segment) {
    AttentionSpace mapped = accepted(mapAttention(bound_, plan_.segmentation.segments[segment]));
    const AttentionSchedule schedule = scheduleAttention(mapped, device_);
    if (schedule.splits == 1) return addAttentionStep(segment, std::move(mapped), schedule);
    auto [partial, combining] = splitKeys(mapped, schedule.splits, plan_.buffer_count);
    addAttentionStep(segment, std::move(partial), schedule);
    const RuntimeInfo runtime = analyze(combining);
    addStep(segment, std::move(combining), runtime, chooseFinishing(runtime));
  }

  void addAttentionStep(int segment, AttentionSpace mapped, const AttentionSchedule& schedule) {
    Kernel kernel = lowerAttention(bound_, mapped, schedule);
    RuntimeInfo runtime = analyze(mapped.space);
    runtime.instructions = multiplicationsOf(mapped);
    append(
        {segment, "attention", std::move(mapped.space), std::move(runtime), {}, std::move(kernel)});
  }

  void append(Step step) {
    step.kernel.name =
        fmt::format("{}_{}_{}", step.scheduler, plan_.steps.size(), bound_.graph().name);
    plan_.steps.push_back(std::move(step));
  }

  void addStep(int segment, IterationSpace space, RuntimeInfo runtime, const Choice& choice) {
    if (runtime.bytes > device_.l2_bytes / 2) last_pass_.clear();
    for (const AccessInfo& access : runtime.accesses) {
      if (access.bytes > device_.l2_bytes / 8)
        last_pass_[access.buffer] = choice.schedule.backwards;
    }
    Kernel kernel = lower(bound_, space, runtime, choice.schedule);
    kernel.comment = describe(choice.schedule, runtime);
    append({segment, choice.scheduler, std::move(space), std::move(runtime), choice.schedule,
            std::move(kernel)});
  }

  const BoundGraph& bound_;
  const DeviceInfo& device_;
  const Rescheduler& reschedule_;
  Plan& plan_;
  /// The large buffers that L2 may still hold a part of, and whether the last pass went backwards.
  llvm::DenseMap<BufferId, bool> last_pass_;
};

}  // namespace

KernelGroup Plan::kernelsOf(const Action& action) const {
  KernelGroup kernels;
  for (const int step : action.steps) kernels.push_back(&steps[step].kernel);
  return kernels;
}

std::vector<KernelGroup> Plan::launches() const {
  std::vector<KernelGroup> groups;
  for (const Action& action : actions) {
    if (action.call < 0) groups.push_back(kernelsOf(action));
  }
  return groups;
}

Plan makePlan(const Program& program, Binding binding, llvm::ArrayRef<ArgumentFacts> arguments,
              const DeviceInfo& device, const Rescheduler& reschedule,
              std::shared_ptr<SizeAlgebra> algebra) {
  Plan plan{.written = program.written,
            .algebra = std::move(algebra),
            .binding = std::move(binding),
            .buffer_count = program.graph.size()};
  BoundGraph bound(program.graph, plan.binding, plan.algebra.get());
  bindInputs(bound, arguments);
  followInputLayouts(bound);
  bindOutputs(bound, plan.binding);
  plan.host_nodes = findHostNodes(program, bound);
  plan.segmentation = segmentProgram(program, bound, arguments, device);
  StepBuilder steps(bound, device, reschedule, plan);
  for (int segment = 0; segment < static_cast<int>(plan.segmentation.segments.size()); ++segment)
    steps.addSegment(segment);
  for (NodeId id = 0; id < program.graph.size(); ++id) plan.storage.push_back(bound[id].storage);
  planActions(bound, arguments, plan);
  return plan;
}

}  // namespace fusewright
