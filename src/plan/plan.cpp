#include "plan/plan.h"

#include "llvm/ADT/BitVector.h"
#include "lower/lower.h"
#include "lower/split_rows.h"
#include "lower/split_stream.h"
#include "lower/verify_kernel.h"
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

/// Whether a kernel or a library has anything to do for the segment.
bool hasWork(const BoundGraph& bound, const Segment& segment) {
  if (segment.isOpaque(bound.graph())) return false;
  const NodeId id = segment.results[0];
  const Node& node = bound.graph()[id];
  if (node.isWrite()) return bound[node.operands[1]].numel > 0;
  // A write into the very input that it starts from has nothing to copy.
  const bool is_copy_for_write = segment.stays_alone && node.isClone();
  return !is_copy_for_write || bound[id].storage.buffer != node.operands[0];
}

class StepBuilder {
 public:
  StepBuilder(const BoundGraph& bound, const DeviceInfo& device, const Rescheduler& reschedule,
              Plan& plan)
      : bound_(bound), device_(device), reschedule_(reschedule), plan_(plan) {}

  void addSegment(int number) {
    const Segment& segment = plan_.segmentation.segments[number];
    if (!hasWork(bound_, segment)) return assumeForwardWrites(segment);
    ScheduledSpace whole = accepted(scheduleSegment(bound_, segment, device_));
    if (std::holds_alternative<LibraryCall>(whole.choice.schedule)) {
      plan_.library_steps[number] = {std::move(whole.runtime), std::move(whole.choice)};
      return assumeForwardWrites(segment);
    }
    for (ScheduledSpace& piece : schedulePieces(bound_, std::move(whole), device_))
      addSpace(number, std::move(piece));
  }

 private:
  void addSpace(int number, ScheduledSpace scheduled) {
    auto& [space, runtime, choice] = scheduled;
    if (auto* plain = std::get_if<Schedule>(&choice.schedule); plain != nullptr && !device_.isCpu())
      chooseDirection(*plain, runtime);
    if (reschedule_) reschedule_(choice.schedule, runtime);
    const std::optional<std::string> why = whyInvalid(choice.schedule, runtime, device_);
    FW_INVARIANT(!why, "a schedule is invalid: {}", *why);
    if (!needsMoreLaunches(choice.schedule, runtime))
      return addStep(number, std::move(space), std::move(runtime), choice);

    for (const Stage& stage : stagesOf(space, runtime, choice.schedule)) {
      const RuntimeInfo of_stage = analyze(stage.space);
      addStep(
          number, stage.space, of_stage,
          stage.schedule ? Choice{choice.scheduler, *stage.schedule} : chooseFinishing(of_stage));
    }
  }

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
    const bool must_go_forwards = runtime.hasScan() || runtime.isRagged() ||
                                  (schedule.in_fixed_order && schedule.cluster() > 1);
    if (largest != nullptr && runtime.bytes > device_.l2_bytes / 2 && !must_go_forwards)
      schedule.backwards = !last_pass_.at(largest->buffer);
  }

  /// A library or the host program most likely wrote its results from the start to the end.
  void assumeForwardWrites(const Segment& segment) {
    for (const NodeId result : segment.results) last_pass_[result] = false;
  }

  std::vector<Stage> stagesOf(const IterationSpace& space, const RuntimeInfo& runtime,
                              const AnySchedule& schedule) {
    if (const auto* tiled = std::get_if<TileSchedule>(&schedule))
      return splitIntoStages(space, runtime, *tiled, plan_.buffer_count);
    return splitIntoStages(space, runtime, std::get<Schedule>(schedule), plan_.buffer_count);
  }

  Choice chooseFinishing(const RuntimeInfo& runtime) const {
    Choice choice = accepted(chooseFinishingSchedule(runtime, device_));
    AnySchedule other = choice.schedule;
    if (reschedule_) reschedule_(other, runtime);
    if (!needsMoreLaunches(other, runtime)) choice.schedule = other;
    return choice;
  }

  void addStep(int segment, IterationSpace space, RuntimeInfo runtime, const Choice& choice) {
    const auto* tiled = std::get_if<TileSchedule>(&choice.schedule);
    Kernel kernel = tiled != nullptr
                        ? lower(bound_, space, runtime, *tiled)
                        : lower(bound_, space, runtime, std::get<Schedule>(choice.schedule));
    kernel.name =
        fmt::format("{}_{}_{}", choice.scheduler, plan_.steps.size(), bound_.graph().name);
    kernel.comment = describe(choice.schedule, runtime);
    verify(kernel);
    if (runtime.bytes > device_.l2_bytes / 2) last_pass_.clear();
    for (const AccessInfo& access : runtime.accesses) {
      if (access.bytes > device_.l2_bytes / 8) last_pass_[access.buffer] = kernel.backwards;
    }
    plan_.steps.push_back({segment, choice.scheduler, std::move(space), std::move(runtime),
                           choice.schedule, std::move(kernel)});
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
