// Decides which calls of one graph are recorded and replayed, and which inputs they copy.
//
// A recording, such as a CUDA graph, fixes every address. So an input is either used where it lies,
// and then its address is a part of what identifies the recording, or it is copied into a buffer of
// the recording's before each replay. Models and the PyTorch backend share these rules:
//
// - A call is recorded when it comes for the second time.
// - An input that moves between calls is copied from then on. A large one may move twice first.
// - The recordings, their layouts and their memory are bounded. A new one replaces only those that
//   have been idle for a while, so that shapes which keep changing cause few recordings.
#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusewright/tensor.h"

namespace fusewright {

struct ReplayInput {
  enum class Kind : uint8_t {
    InPlace,  ///< Never copied, as befits a weight or an input that is written.
    Movable,  ///< Copied once it has been seen to move.
    Copied,
  };
  Kind kind = Kind::Movable;
  int64_t bytes = 0;
};

/// Holds one recording. The policy hands out the slot, and the caller puts the recording into it.
struct ReplaySlot {
  /// The numbers of the inputs that the recording must copy, in order.
  std::vector<int> copied_inputs;
  std::shared_ptr<void> recording;
  /// The memory that the recording keeps.
  std::atomic<int64_t> bytes = 0;
};

/// For one thread at a time.
class FUSEWRIGHT_API ReplayPolicy {
 public:
  static constexpr size_t max_layouts = 16;
  /// The layers of a model may share one graph, and each has weights of its own.
  static constexpr size_t max_recordings = 128;
  /// A recording that this many calls have not used may be replaced.
  static constexpr int64_t idle_calls = 256;

  struct Decision {
    /// Null if the call should launch its own kernels.
    std::shared_ptr<ReplaySlot> slot;
    /// The caller drops these outside its lock, since that may wait for the device.
    std::vector<std::shared_ptr<ReplaySlot>> evicted;
  };

  /// No recording is added while those that are kept hold `max_bytes`.
  ReplayPolicy(const std::vector<ReplayInput>& inputs, int64_t max_bytes);

  /// Decides whether a call is replayed. `layout` encodes all that a recording fixes besides the
  /// inputs' addresses, such as their shapes.
  Decision decide(std::string layout, std::span<const uintptr_t> addresses);

  /// Whether a replay that copies these bytes is still quicker than launching its kernels.
  static bool repaysCopies(int64_t copied_bytes, int64_t launches);

 private:
  struct Key {
    std::string layout;
    /// 0 for an input that is copied.
    std::vector<uintptr_t> addresses;

    bool operator==(const Key&) const = default;
  };

  struct Entry {
    Key key;
    std::shared_ptr<ReplaySlot> slot;
    int64_t last_call = 0;
  };

  Key keyOf(std::string layout, std::span<const uintptr_t> addresses) const;
  /// Returns whether more inputs are copied from now on.
  bool countMoves(const Key& key);
  bool hasRoomFor(const std::string& layout) const;
  bool evictForRoom(const std::string& layout, Decision& decision);
  std::shared_ptr<ReplaySlot> addSlot(Key key);

  int64_t max_bytes_;
  /// For each input, how often its address may still change before it is copied. 0 means that it is
  /// copied.
  std::vector<int64_t> moves_left_;
  std::vector<uintptr_t> last_addresses_;
  int64_t calls_ = 0;
  /// The most recently used first.
  std::list<Entry> entries_;
  /// The latest calls that had no recording, oldest first.
  std::deque<Key> unrecorded_;
};

}  // namespace fusewright
