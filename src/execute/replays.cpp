#include "execute/replays.h"

#include <fmt/format.h>

#include "plan/arena.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// A call that allocates more is not replayed, since its kernels run long enough to hide their
// launches.
constexpr int64_t max_call_bytes = int64_t{64} << 20;
constexpr int64_t max_kept_bytes = 16 * max_call_bytes;

int64_t spanBytes(const Tensor& tensor) {
  const auto [begin, end] = byteSpanOf(tensor);
  return end - begin;
}

/// A copy between two tensors with the same layout.
Transfer transferOf(const Tensor& to, const Tensor& from) {
  const auto [begin, end] = byteSpanOf(from);
  return {static_cast<char*>(to.data()) + begin, static_cast<char*>(from.data()) + begin,
          end - begin};
}

/// Allocates a tensor with the layout and the alignment of `like`, so that the same plan serves it.
Tensor bufferLike(const Tensor& like, Device& device) {
  const auto [begin, end] = byteSpanOf(like);
  const uintptr_t first = reinterpret_cast<uintptr_t>(like.data()) + begin;
  const auto skew = static_cast<int64_t>(first % max_access_bytes);
  const std::shared_ptr<void> memory = device.allocateForAllStreams(skew + end - begin);
  char* data = static_cast<char*>(memory.get()) + skew - begin;
  return {data, like.dtype(), like.shape(), like.strides(), like.place(), memory};
}

int64_t allocatedBytes(const BoundCall& bound) {
  int64_t bytes = 0;
  for (const int64_t block : bound.blockBytes()) bytes += block;
  return bytes;
}

/// A recording fixes the numbers that the host passes, so all must be in the device's memory.
bool suitsCall(const BoundCall& bound, const Device& device, llvm::ArrayRef<Argument> arguments,
               const RunOptions& options) {
  const auto is_on_device = [&](const Argument& argument) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    return tensor != nullptr && tensor->place() == device.place();
  };
  const bool seeds_by_value =
      bound.graph().random_streams > 0 && options.random_in_memory == nullptr;
  return !seeds_by_value && llvm::all_of(arguments, is_on_device) &&
         allocatedBytes(bound) <= max_call_bytes;
}

std::vector<ReplayInput> replayInputsOf(const Graph& graph, llvm::ArrayRef<Argument> arguments) {
  std::vector<ReplayInput> inputs;
  for (const Argument& argument : arguments)
    inputs.push_back({.bytes = spanBytes(std::get<Tensor>(argument))});
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::InPlace)
      inputs[output.input].kind = ReplayInput::Kind::InPlace;
  }
  return inputs;
}

int64_t copiedBytes(const ReplaySlot& slot, llvm::ArrayRef<Argument> arguments) {
  int64_t bytes = 0;
  for (const int input : slot.copied_inputs) bytes += spanBytes(std::get<Tensor>(arguments[input]));
  return bytes;
}

}  // namespace

struct Replays::Replay {
  /// Captures the call's launches. It runs nothing on the device, and waits for nothing.
  void record(Device& device, const ReplaySlot& slot, llvm::ArrayRef<Argument> arguments,
              const RunOptions& call, int32_t* error_flag) {
    // Nothing can be allocated while recording, and the memory may outlive the call's stream.
    blocks.clear();
    for (const int64_t bytes : bound->blockBytes()) {
      if (bytes > 0) blocks.push_back(device.allocateForAllStreams(bytes));
    }
    inputs.clear();
    for (const Argument& argument : arguments) {
      // Drop the tensor's owner, since the recording must not keep the caller's memory alive.
      const auto& given = std::get<Tensor>(argument);
      inputs.emplace_back(
          Tensor(given.data(), given.dtype(), given.shape(), given.strides(), given.place()));
    }
    for (const int input : slot.copied_inputs)
      inputs[input] = bufferLike(std::get<Tensor>(arguments[input]), device);

    auto next = blocks.begin();
    RunOptions options{.random_in_memory = call.random_in_memory};
    options.allocate = [&](int64_t bytes) {
      FW_INVARIANT(bytes == 0 || next != blocks.end(),
                   "a replay allocates more than its plan said");
      return bytes > 0 ? *next++ : nullptr;
    };
    recording = device.record([&](Stream recorded) {
      options.stream = recorded;
      outputs = bound->run(inputs, options, error_flag);
    });
  }

  std::vector<Tensor> run(Device& device, const ReplaySlot& slot,
                          llvm::ArrayRef<Argument> arguments, const RunOptions& options) {
    llvm::SmallVector<Transfer, 4> before;
    for (const int input : slot.copied_inputs) {
      before.push_back(
          transferOf(std::get<Tensor>(inputs[input]), std::get<Tensor>(arguments[input])));
    }
    llvm::SmallVector<Transfer, 4> after;
    std::vector<Tensor> results;
    for (const auto& [output, recorded] : llvm::zip_equal(bound->graph().outputs, outputs)) {
      if (output.kind == Output::Kind::InPlace) {
        results.push_back(std::get<Tensor>(arguments[output.input]));
        continue;
      }
      const std::shared_ptr<void> memory =
          allocateResult(options, device, spanBytes(recorded), recorded.dtype(), recorded.shape(),
                         recorded.strides());
      results.emplace_back(memory.get(), recorded.dtype(), recorded.shape(), recorded.strides(),
                           recorded.place(), memory);
      after.push_back(transferOf(results.back(), recorded));
    }
    recording->replay(before, after, options.stream);
    return results;
  }

  std::shared_ptr<const BoundCall> bound;
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> blocks;
  std::vector<Argument> inputs;
  std::vector<Tensor> outputs;
  /// Declared last, so that its destructor waits for queued replays before their memory is freed.
  std::unique_ptr<Recording> recording;
};

Replays::Replays(const Graph& graph)
    : suits_graph_(usesArena(graph) && llvm::none_of(graph.outputs, [](const Output& output) {
                     return output.kind == Output::Kind::View;
                   })) {}

std::shared_ptr<ReplaySlot> Replays::find(const std::shared_ptr<const BoundCall>& bound,
                                          llvm::ArrayRef<Argument> arguments,
                                          const RunOptions& options, const int32_t* error_flag) {
  llvm::SmallVector<uintptr_t, 16> addresses;
  for (const Argument& argument : arguments)
    addresses.push_back(reinterpret_cast<uintptr_t>(std::get<Tensor>(argument).data()));
  std::string layout = fmt::format("{} {} {} {}", fmt::ptr(bound.get()), options.stream,
                                   fmt::ptr(error_flag), fmt::ptr(options.random_in_memory));

  // Declared before the lock, so that the evicted recordings are destroyed after its release.
  ReplayPolicy::Decision decision;
  const std::scoped_lock lock(mutex_);
  if (!policy_) policy_.emplace(replayInputsOf(bound->graph(), arguments), max_kept_bytes);
  decision = policy_->decide(std::move(layout), addresses);
  if (decision.slot && !decision.slot->recording)
    decision.slot->recording = std::shared_ptr<Replay>(new Replay{bound});
  return decision.slot;
}

std::optional<std::vector<Tensor>> Replays::run(const std::shared_ptr<const BoundCall>& bound,
                                                Device& device, llvm::ArrayRef<Argument> arguments,
                                                const RunOptions& options, int32_t* error_flag) {
  if (!suits_graph_ || bound->wouldCheck(options) || !device.canReplayOn(options.stream) ||
      !suitsCall(*bound, device, arguments, options))
    return std::nullopt;
  const std::shared_ptr<ReplaySlot> slot = find(bound, arguments, options, error_flag);
  if (!slot) return std::nullopt;
  const int64_t copied_bytes = copiedBytes(*slot, arguments);
  if (!ReplayPolicy::repaysCopies(copied_bytes, bound->launchCount())) return std::nullopt;

  Replay& replay = *static_cast<Replay*>(slot->recording.get());
  const std::scoped_lock lock(replay.mutex);
  if (!replay.recording) {
    replay.record(device, *slot, arguments, options, error_flag);
    slot->bytes = allocatedBytes(*bound) + copied_bytes;
  }
  return replay.run(device, *slot, arguments, options);
}

}  // namespace fusewright
