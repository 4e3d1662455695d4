#include "plan/actions.h"

#include <map>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// DRAM moves about this much in the time that a launch takes.
constexpr int64_t max_small_bytes = int64_t{4} << 20;

// Every driver takes 4 KB of parameters, and none of ours has more than 24 bytes.
constexpr size_t max_shared_parameters = 4096 / 24;
constexpr int64_t max_shared_memory = int64_t{48} * 1024;

struct Use {
  BufferId buffer = 0;
  bool written = false;
  Quantity bytes;
};
using BufferUses = llvm::SmallVector<Use, 8>;

void addUses(const Kernel& kernel, BufferUses& uses) {
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.kind != Parameter::Kind::Pointer) continue;
    const Buffer& buffer = kernel.buffers[parameter.number.value];
    uses.push_back({buffer.id, parameter.written, buffer.denseBytes()});
  }
}

BufferUses usesOf(const BoundGraph& bound, const Plan& plan, const Action& action) {
  const Graph& graph = bound.graph();
  BufferUses uses;
  for (const int step : action.steps) addUses(plan.steps[step].kernel, uses);
  if (action.call < 0) return uses;
  const Segment& call = plan.segmentation.segments[action.call];
  for (const NodeId id : graph[call.nodes[0]].operands) uses.push_back({plan.storage[id].buffer});
  for (const NodeId id : call.results)
    uses.push_back({id, true, bound[id].count * bytesOf(graph[id].dtype)});
  return uses;
}

class LaunchPlanner {
 public:
  LaunchPlanner(const BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments, Plan& plan)
      : bound_(bound), plan_(plan) {
    for (const auto& [input, facts] : llvm::zip_equal(bound.graph().inputs, arguments)) {
      if (facts.aliased) aliased_.insert(input.node);
    }
  }

  void run() {
    int next = 0;
    for (int segment = 0; segment < std::ssize(plan_.segmentation.segments); ++segment) {
      const Segment& own = plan_.segmentation.segments[segment];
      Action whole{.call = own.isCall(bound_.graph()) ? segment : -1};
      for (; next < std::ssize(plan_.steps) && plan_.steps[next].segment == segment; ++next)
        whole.steps.push_back(next);
      // All that a segment reads is ready before its first step, which check mode relies on.
      flushIfNeeded(usesOf(bound_, plan_, whole));
      if (whole.call >= 0) plan_.actions.push_back(whole);
      for (const int step : whole.steps) addStep(step);
    }
    flush();
  }

 private:
  struct Waiting {
    Action action;
    size_t parameters = 0;
    int64_t shared_bytes = 0;
  };

  void addStep(int number) {
    const Step& step = plan_.steps[number];
    const Kernel& kernel = step.kernel;
    BufferUses uses;
    addUses(kernel, uses);
    flushIfNeeded(uses);
    // A CPU's launch is only a call.
    if (kernel.isForCpu() || kernel.tile_program || step.runtime.bytes > max_small_bytes ||
        kernel.cluster > 1 || kernel.resident > 0 || kernel.backwards ||
        kernel.dynamic_shared_bytes > 0)
      return plan_.actions.push_back({.steps = {number}});

    const size_t parameters = kernel.parameters.size() + 1;
    const int64_t shared_bytes = sharedBytes(std::get<Schedule>(step.schedule), step.runtime);
    if (const auto launch = waiting_.find(kernel.threads);
        launch != waiting_.end() &&
        (launch->second.parameters + parameters > max_shared_parameters ||
         launch->second.shared_bytes + shared_bytes > max_shared_memory))
      flush();
    Waiting& launch = waiting_[kernel.threads];
    launch.action.steps.push_back(number);
    launch.parameters += parameters;
    launch.shared_bytes += shared_bytes;
    for (const Use& use : uses) written_[use.buffer] |= use.written;
  }

  void flushIfNeeded(const BufferUses& uses) {
    const auto conflicts = [&](const Use& use) {
      // Such an input may share memory with any other.
      if (use.written && aliased_.contains(use.buffer)) return true;
      const auto earlier = written_.find(use.buffer);
      return earlier != written_.end() && (earlier->second || use.written);
    };
    if (llvm::any_of(uses, conflicts)) flush();
  }

  void flush() {
    for (auto& [threads, launch] : waiting_) plan_.actions.push_back(std::move(launch.action));
    waiting_.clear();
    written_.clear();
  }

  const BoundGraph& bound_;
  Plan& plan_;
  llvm::DenseSet<BufferId> aliased_;
  /// By the threads of a block.
  std::map<int, Waiting> waiting_;
  /// For each buffer that a waiting kernel uses, whether one writes it.
  llvm::DenseMap<BufferId, bool> written_;
};

/// A buffer lives from the action that writes it first to the last that uses it.
void planMemory(const BoundGraph& bound, Plan& plan) {
  const Graph& graph = bound.graph();
  llvm::BitVector exists(plan.buffer_count);
  for (NodeId id = 0; id < graph.size(); ++id)
    exists[id] = graph[id].isGiven() && !graph[id].isProduct();
  std::vector<Action*> last_users(plan.buffer_count);
  for (Action& action : plan.actions) {
    for (const Use& use : usesOf(bound, plan, action)) {
      if (!exists[use.buffer] && (action.call < 0 || use.written))
        action.allocations.push_back({use.buffer, use.bytes});
      exists.set(use.buffer);
      last_users[use.buffer] = &action;
    }
  }
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::Fresh) last_users[plan.storage[output.node].buffer] = nullptr;
  }
  for (const auto& [buffer, action] : llvm::enumerate(last_users)) {
    if (action != nullptr) action->releases.push_back(static_cast<BufferId>(buffer));
  }
}

}  // namespace

void planActions(const BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments, Plan& plan) {
  LaunchPlanner(bound, arguments, plan).run();
  planMemory(bound, plan);
}

}  // namespace fusewright
