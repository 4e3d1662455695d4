#include "execute/replays.h"

#include "execute/arena.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

constexpr size_t max_replays = 16;
// The kernels of a larger call hide the time of their launches, and its copies would not be free.
constexpr int64_t max_replay_bytes = int64_t{64} << 20;

int64_t spanBytes(const Tensor& tensor) {
  const auto [begin, end] = byteSpanOf(tensor);
  return end - begin;
}

/// Between two tensors of one layout.
Transfer transferOf(const Tensor& to, const Tensor& from) {
  const auto [begin, end] = byteSpanOf(from);
  return {static_cast<char*>(to.data()) + begin, static_cast<char*>(from.data()) + begin,
          end - begin};
}

/// A recording fixes the numbers that the host passes, so all must be tensors on the device.
bool suitsCall(const LoadedPlan& plan, const Device& device, llvm::ArrayRef<Argument> arguments) {
  int64_t bytes = 0;
  for (const int64_t block : plan.blockBytes()) bytes += block;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr || tensor->place() != device.place()) return false;
    bytes += spanBytes(*tensor);
  }
  return bytes <= max_replay_bytes;
}

}  // namespace

struct Replays::Replay {
  void record(Device& device, llvm::ArrayRef<Argument> arguments, int32_t* error_flag) {
    // From the default stream, which outlives any other. Nothing can be allocated while recording.
    blocks.clear();
    for (const int64_t bytes : plan->blockBytes()) {
      if (bytes > 0) blocks.push_back(device.allocate(bytes, nullptr));
    }
    inputs.clear();
    for (const Argument& argument : arguments)
      inputs.emplace_back(upload(std::get<Tensor>(argument), device));
    device.synchronize(nullptr);
    auto next = blocks.begin();
    RunOptions options{.allocate = [&](int64_t bytes) {
      FW_INVARIANT(bytes == 0 || next != blocks.end(),
                   "a replay allocates more than its plan said");
      return bytes > 0 ? *next++ : nullptr;
    }};
    recorded_flag = error_flag;
    recording = device.record([&](Stream recorded) {
      options.stream = recorded;
      outputs = plan->run(inputs, options, error_flag);
    });
  }

  std::vector<Tensor> run(Device& device, llvm::ArrayRef<Argument> arguments,
                          const RunOptions& options) {
    llvm::SmallVector<Transfer, 4> before;
    for (const auto& [own, given] : llvm::zip_equal(inputs, arguments))
      before.push_back(transferOf(std::get<Tensor>(own), std::get<Tensor>(given)));
    llvm::SmallVector<Transfer, 4> after;
    std::vector<Tensor> results;
    for (const Tensor& own : outputs) {
      const std::shared_ptr<void> memory =
          allocateResult(options, device, spanBytes(own), own.dtype(), own.shape(), own.strides());
      results.emplace_back(memory.get(), own.dtype(), own.shape(), own.strides(), own.place(),
                           memory);
      after.push_back(transferOf(results.back(), own));
    }
    recording->replay(before, after, stream);
    return results;
  }

  std::shared_ptr<const LoadedPlan> plan;
  Stream stream = nullptr;
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> blocks;
  std::vector<Argument> inputs;
  std::vector<Tensor> outputs;
  int32_t* recorded_flag = nullptr;
  /// Last, so that its work is over before that memory goes.
  std::unique_ptr<Recording> recording;
};

Replays::Replays(const Graph& graph)
    : suits_graph_(usesArena(graph) && graph.random_streams == 0 &&
                   llvm::all_of(graph.outputs, [](const Output& output) {
                     return output.kind == Output::Kind::Fresh;
                   })) {}

std::shared_ptr<Replays::Replay> Replays::find(const std::shared_ptr<const LoadedPlan>& plan,
                                               Stream stream) {
  // It is destroyed outside the lock, since that waits.
  std::list<std::shared_ptr<Replay>> forgotten;
  const std::scoped_lock lock(mutex_);
  const auto known = llvm::find_if(
      replays_, [&](const auto& own) { return own->plan == plan && own->stream == stream; });
  if (known != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, known);
    return replays_.front();
  }
  replays_.emplace_front(new Replay{plan, stream});
  if (replays_.size() > max_replays) forgotten.splice(forgotten.end(), replays_, --replays_.end());
  return nullptr;
}

std::optional<std::vector<Tensor>> Replays::run(const std::shared_ptr<const LoadedPlan>& plan,
                                                Device& device, llvm::ArrayRef<Argument> arguments,
                                                const RunOptions& options, int32_t* error_flag) {
  if (!suits_graph_ || plan->wouldCheck(options) || !device.canReplayOn(options.stream) ||
      !suitsCall(*plan, device, arguments))
    return std::nullopt;
  const std::shared_ptr<Replay> replay = find(plan, options.stream);
  if (!replay) return std::nullopt;
  const std::scoped_lock lock(replay->mutex);
  if (!replay->recording) replay->record(device, arguments, error_flag);
  if (replay->recorded_flag != error_flag) return std::nullopt;
  return replay->run(device, arguments, options);
}

}  // namespace fusewright
