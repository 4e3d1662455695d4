#include "plan/general_plan.h"

#include "llvm/ADT/Sequence.h"
#include "plan/recipe.h"
#include "sizes/extent_algebra.h"

namespace fusewright {
namespace {

bool varies(const Extent& extent, const SizeRanges& ranges) {
  bool found = false;
  forEachSizeName(extent, [&](const std::string& name) {
    found |= ranges.at(name).low < ranges.at(name).high;
  });
  return found;
}

/// Innermost first. A stride says nothing about an axis of one element, which then goes outermost.
llvm::SmallVector<size_t, 8> axesInMemory(const ArgumentFacts& tensor) {
  auto axes = llvm::to_vector<8>(llvm::reverse(llvm::seq(tensor.shape.size())));
  if (hasLayout(Layout::RowMajor, tensor.shape, tensor.strides)) return axes;
  const auto place = [&](size_t axis) {
    return tensor.shape[axis] == 1 ? std::numeric_limits<int64_t>::max() : tensor.strides[axis];
  };
  llvm::stable_sort(axes, [&](size_t a, size_t b) { return place(a) < place(b); });
  return axes;
}

/// Gives a tensor another shape in the same layout. False unless it is dense, apart from repeats.
bool resize(ArgumentFacts& tensor, llvm::ArrayRef<Extent> shape, const Sizes& sizes) {
  int64_t old_run = 1;
  int64_t new_run = 1;
  for (const size_t axis : axesInMemory(tensor)) {
    const int64_t old_length = std::exchange(tensor.shape[axis], shape[axis].evaluate(sizes));
    int64_t& stride = tensor.strides[axis];
    if (old_length > 1 && stride == 0) continue;
    if (old_length > 1 && stride != old_run) return false;
    stride = new_run;
    old_run *= old_length;
    new_run = checkedMul(new_run, tensor.shape[axis]);
  }
  return true;
}

}  // namespace

std::optional<CallClass> classOfCall(const Graph& graph, SizeClass sizes,
                                     llvm::ArrayRef<ArgumentFacts> facts) {
  if (sizes.isOnePoint()) return std::nullopt;
  CallClass calls{std::move(sizes), {facts.begin(), facts.end()}};
  const auto is_open = [&](const Extent& extent) { return varies(extent, calls.sizes.ranges); };
  for (auto [input, own] : llvm::zip_equal(graph.inputs, calls.facts)) {
    const std::vector<Extent>& shape = graph[input.node].shape;
    if (llvm::none_of(shape, is_open)) continue;
    if (own.by_value || !resize(own, shape, calls.sizes.typical)) return std::nullopt;
  }
  return calls;
}

std::optional<Plan> makeGeneralPlan(const Program& program, const CallClass& calls,
                                    const DeviceInfo& device, PlanEmitter emit,
                                    const Rescheduler& reschedule) {
  const auto& [ranges, typical] = calls.sizes;
  try {
    Plan plan = makePlan(program, bindSizes(program.graph, typical), calls.facts, device,
                         reschedule, std::make_shared<SizeAlgebra>(ranges, typical));
    if (emit) emit(plan);
    return plan;
  } catch (const TooGeneral&) {
    return std::nullopt;
  } catch (const UserError&) {
    // The typical sizes break a requirement, or they or a formula pass a limit. An exact plan
    // throws again if the fault is the call's own.
    return std::nullopt;
  }
}

Plan choosePlan(const Program& program, const Binding& binding, llvm::ArrayRef<ArgumentFacts> facts,
                const DeviceInfo& device, PlanEmitter emit, const Rescheduler& reschedule) {
  const Graph& graph = program.graph;
  const SizeClassifier classifier(graph, device.batch_invariant);
  if (const auto calls = classOfCall(graph, classifier.classOf(binding.sizes), facts)) {
    std::optional<Plan> plan = makeGeneralPlan(program, *calls, device, emit, reschedule);
    if (plan && recipeOf(graph, *plan).serves(binding.sizes)) return std::move(*plan);
  }
  return makePlan(program, binding, facts, device, reschedule);
}

}  // namespace fusewright
