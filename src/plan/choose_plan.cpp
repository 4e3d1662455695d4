#include "plan/choose_plan.h"

#include "llvm/ADT/Sequence.h"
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

/// The tensor's axes, from the innermost in memory to the outermost. The stride of an axis with one
/// element means nothing, so such an axis goes last.
llvm::SmallVector<size_t, 8> axesInMemory(const ArgumentFacts& tensor) {
  auto axes = llvm::to_vector<8>(llvm::reverse(llvm::seq(tensor.shape.size())));
  if (hasLayout(Layout::RowMajor, tensor.shape, tensor.strides)) return axes;
  const auto place = [&](size_t axis) {
    return tensor.shape[axis] == 1 ? std::numeric_limits<int64_t>::max() : tensor.strides[axis];
  };
  llvm::stable_sort(axes, [&](size_t a, size_t b) { return place(a) < place(b); });
  return axes;
}

/// Gives a tensor the shape that it has at `sizes`, with its axes in the same order in memory.
/// Returns false if the tensor has gaps. Broadcast axes are no gaps, and stay broadcast.
bool resize(ArgumentFacts& tensor, llvm::ArrayRef<Extent> shape, const Sizes& sizes) {
  int64_t old_run = 1;
  int64_t new_run = 1;
  for (const size_t axis : axesInMemory(tensor)) {
    const int64_t old_length = std::exchange(tensor.shape[axis], shape[axis].evaluate(sizes));
    int64_t& stride = tensor.strides[axis];
    if (old_length > 1 && stride == 0) continue;
    if (old_length > 1 && stride != old_run) return false;
    stride = new_run;
    old_run *= std::max<int64_t>(old_length, 1);
    new_run = checkedMul(new_run, std::max<int64_t>(tensor.shape[axis], 1));
  }
  return true;
}

/// Each typical size is at the top of its range, so together they may break a requirement that the
/// call meets, such as that `past + length` is at most `capacity`. This lowers those on its left.
void makeTypicalCallValid(const Graph& graph, SizeClass& size_class) try {
  Sizes& typical = size_class.typical;
  for (const Requirement& requirement : graph.requirements) {
    if (requirement.relation != Requirement::Relation::AtMost) continue;
    const Extent excess = requirement.left - requirement.right;
    if (excess.evaluate(typical) <= 0) continue;
    std::set<std::string> names;
    forEachSizeName(excess, [&](const std::string& name) { names.insert(name); });
    if (names.size() < 2) continue;
    for (const std::string& name : names) {
      const int64_t over = excess.evaluate(typical);
      if (over <= 0) break;
      const SizeRange& range = size_class.ranges.at(name);
      Sizes lowered = typical;
      lowered[name] = std::max(range.low, typical[name] - ceilDiv(over, range.unit) * range.unit);
      if (excess.evaluate(lowered) < over) typical = std::move(lowered);
    }
  }
} catch (const UserError&) {
  // A formula overflows, and so the class will get no plan.
  return;
}

/// By how much a valid call meets each bound on several sizes that the tops of their ranges break.
std::vector<Extent> slacksOf(const Graph& graph, const SizeRanges& ranges) {
  Sizes highest;
  for (const auto& [name, range] : ranges) highest[name] = range.high;
  std::vector<Extent> slacks;
  for (const Requirement& requirement : graph.requirements) {
    if (requirement.relation != Requirement::Relation::AtMost) continue;
    std::set<std::string> names;
    forEachSizeName(requirement.left, [&](const std::string& name) { names.insert(name); });
    const Extent slack = requirement.right - requirement.left;
    if (names.size() > 1 && !llvm::is_contained(slacks, slack) && slack.evaluate(highest) < 0)
      slacks.push_back(slack);
  }
  return slacks;
}

}  // namespace

std::optional<CallClass> classOfCall(const Graph& graph, SizeClass sizes,
                                     llvm::ArrayRef<ArgumentFacts> facts) {
  if (sizes.isOnePoint()) return std::nullopt;
  makeTypicalCallValid(graph, sizes);
  CallClass calls{std::move(sizes), {facts.begin(), facts.end()}};
  const auto is_open = [&](const Extent& extent) { return varies(extent, calls.sizes.ranges); };
  for (auto [input, argument] : llvm::zip_equal(graph.inputs, calls.facts)) {
    const std::vector<Extent>& shape = graph[input.node].shape;
    if (llvm::none_of(shape, is_open)) {
      // The stride of an axis with one element must not make another class.
      if (hasLayout(Layout::RowMajor, argument.shape, argument.strides))
        argument.strides = stridesOf(Layout::RowMajor, argument.shape);
      continue;
    }
    if (argument.by_value || !resize(argument, shape, calls.sizes.typical)) return std::nullopt;
  }
  return calls;
}

std::optional<Plan> makeClassPlan(const Program& program, const CallClass& calls,
                                  const DeviceInfo& device, PlanEmitter emit,
                                  const Rescheduler& reschedule) {
  const auto& [ranges, typical] = calls.sizes;
  try {
    Binding binding = bindSizes(program.graph, typical);
    Plan plan =
        makePlan(program, std::move(binding), calls.facts, device, reschedule,
                 std::make_shared<SizeAlgebra>(ranges, typical, slacksOf(program.graph, ranges)));
    if (emit) emit(plan);
    return plan;
  } catch (const TooGeneral&) {
    return std::nullopt;
  } catch (const UserError&) {
    // The typical sizes break a requirement, or they or a formula exceed a limit. If the call
    // itself is at fault, its exact plan will throw again.
    return std::nullopt;
  }
}

Plan choosePlan(const Program& program, const Binding& binding, llvm::ArrayRef<ArgumentFacts> facts,
                const DeviceInfo& device, const PlanOptions& options) {
  using Result = std::unique_ptr<ChosenPlan>;
  const Graph& graph = program.graph;
  const auto class_plan = [&](const CallClass& calls) -> Result {
    std::optional<Plan> plan =
        makeClassPlan(program, calls, device, options.emit, options.reschedule);
    return plan ? std::make_unique<ChosenPlan>(graph, std::move(*plan)) : nullptr;
  };
  const auto exact_plan = [&] {
    return std::make_unique<ChosenPlan>(
        graph, makePlan(program, binding, facts, device, options.reschedule));
  };
  const SizeClass size_class =
      options.size_class ? *options.size_class : program.classifier.classOf(binding.sizes);
  const auto chosen =
      chooseClassOrExact<Result>(graph, binding.sizes, size_class, facts, class_plan, exact_plan);
  return std::move(chosen->plan);
}

}  // namespace fusewright
