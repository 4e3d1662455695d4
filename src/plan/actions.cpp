#include "plan/actions.h"

#include <map>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"
#include "lower/record_stores.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// A kernel is small if it moves at most this much, which takes about as long as a launch.
constexpr int64_t max_small_bytes = int64_t{4} << 20;

// Every driver takes 4 KB of parameters, and no parameter of a small kernel exceeds 24 bytes.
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

bool canShareLaunch(const Step& step) {
  const Kernel& kernel = step.kernel;
  // Sharing saves nothing on a CPU, where a launch is a function call.
  if (kernel.isForCpu() || step.runtime.bytes > max_small_bytes) return false;
  const bool needs_its_own_grid = kernel.tile_program || kernel.backwards;
  const bool has_launch_attributes =
      kernel.cluster > 1 || kernel.resident > 0 || kernel.dynamic_shared_bytes > 0;
  return !needs_its_own_grid && !has_launch_attributes && !storesByWarp(kernel);
}

/// Whether the step is a CPU's kernel for a piece of a cat, whose rows lie between those of the
/// other pieces. Only such a segment has several steps and no reduction.
bool isInterleavedPiece(const Step& step) {
  const RuntimeInfo& runtime = step.runtime;
  if (!step.kernel.isForCpu() || step.kernel.tile_program || !runtime.reductions.empty())
    return false;
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    int64_t span = 1;
    for (const auto& [stride, extent] : llvm::zip_equal(access.strides, runtime.extents))
      span += std::abs(stride) * (extent - 1);
    return access.is_store && span > runtime.points(runtime.order);
  });
}

class LaunchGrouper {
 public:
  LaunchGrouper(const BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments, Plan& plan)
      : bound_(bound), plan_(plan) {
    for (const auto& [input, facts] : llvm::zip_equal(bound.graph().inputs, arguments)) {
      if (facts.aliased) aliased_.insert(input.node);
    }
  }

  void run() {
    int next = 0;
    for (int segment = 0; segment < std::ssize(plan_.segmentation.segments); ++segment) {
      Action whole{.call = plan_.isCall(segment, bound_.graph()) ? segment : -1};
      for (; next < std::ssize(plan_.steps) && plan_.steps[next].segment == segment; ++next)
        whole.steps.push_back(next);
      // Everything that a segment reads must be ready before its first kernel, since check mode
      // copies it to the host at that moment.
      flushIfNeeded(usesOf(bound_, plan_, whole));
      if (whole.call >= 0 || takesTurns(whole)) {
        plan_.actions.push_back(std::move(whole));
        continue;
      }
      for (const int step : whole.steps) addStep(step);
    }
    flush();
  }

 private:
  struct DeferredLaunch {
    Action action;
    size_t parameters = 0;
    int64_t shared_bytes = 0;
  };

  /// Interleaved pieces share a launch, so that one thread fills a cache line while it has it.
  bool takesTurns(const Action& segment) const {
    const auto is_piece = [&](int step) { return isInterleavedPiece(plan_.steps[step]); };
    return segment.steps.size() > 1 && llvm::all_of(segment.steps, is_piece);
  }

  void addStep(int number) {
    const Step& step = plan_.steps[number];
    const Kernel& kernel = step.kernel;
    BufferUses uses;
    addUses(kernel, uses);
    flushIfNeeded(uses);
    if (!canShareLaunch(step)) return plan_.actions.push_back({.steps = {number}});

    const size_t parameters = kernel.parameters.size() + 1;
    const int64_t shared_bytes = sharedBytes(std::get<Schedule>(step.schedule), step.runtime);
    if (const auto launch = deferred_.find(kernel.threads);
        launch != deferred_.end() &&
        (launch->second.parameters + parameters > max_shared_parameters ||
         launch->second.shared_bytes + shared_bytes > max_shared_memory))
      flush();
    DeferredLaunch& launch = deferred_[kernel.threads];
    launch.action.steps.push_back(number);
    launch.parameters += parameters;
    launch.shared_bytes += shared_bytes;
    for (const Use& use : uses) written_[use.buffer] |= use.written;
  }

  void flushIfNeeded(const BufferUses& uses) {
    const auto conflicts = [&](const Use& use) {
      // An aliased input may share memory with any buffer that a deferred kernel uses.
      if (use.written && aliased_.contains(use.buffer)) return true;
      const auto earlier = written_.find(use.buffer);
      return earlier != written_.end() && (earlier->second || use.written);
    };
    if (llvm::any_of(uses, conflicts)) flush();
  }

  void flush() {
    for (auto& [threads, launch] : deferred_) plan_.actions.push_back(std::move(launch.action));
    deferred_.clear();
    written_.clear();
  }

  const BoundGraph& bound_;
  Plan& plan_;
  llvm::DenseSet<BufferId> aliased_;
  /// The deferred launches, by their number of threads in a block.
  std::map<int, DeferredLaunch> deferred_;
  /// For each buffer that a deferred kernel uses, whether any of them writes it.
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
  LaunchGrouper(bound, arguments, plan).run();
  planMemory(bound, plan);
}

}  // namespace fusewright
