#include "execute/replay_policy.h"

#include <limits>
#include <set>

#include "llvm/ADT/STLExtras.h"

namespace fusewright {
namespace {

// Copying this much takes a GPU less time than the copy's launch takes the host.
constexpr int64_t small_input_bytes = int64_t{1} << 20;
// A GPU copies about this much in the time that a replay saves for each launch.
constexpr int64_t bytes_per_launch = int64_t{4} << 20;
// Any call may copy this much.
constexpr int64_t least_copy_budget = int64_t{64} << 20;

/// A weight that is replaced once or twice should not be copied ever after.
int64_t allowedMoves(const ReplayInput& input) {
  if (input.kind == ReplayInput::Kind::Copied) return 0;
  if (input.kind == ReplayInput::Kind::InPlace || input.bytes > least_copy_budget)
    return std::numeric_limits<int64_t>::max();
  return input.bytes <= small_input_bytes ? 1 : 3;
}

}  // namespace

ReplayPolicy::ReplayPolicy(const std::vector<ReplayInput>& inputs, int64_t max_bytes)
    : max_bytes_(max_bytes) {
  for (const ReplayInput& input : inputs) moves_left_.push_back(allowedMoves(input));
}

bool ReplayPolicy::repaysCopies(int64_t copied_bytes, int64_t launches) {
  return copied_bytes <= least_copy_budget + launches * bytes_per_launch;
}

ReplayPolicy::Key ReplayPolicy::keyOf(std::string layout,
                                      std::span<const uintptr_t> addresses) const {
  Key key{std::move(layout), {addresses.begin(), addresses.end()}};
  for (const auto& [address, moves] : llvm::zip_equal(key.addresses, moves_left_)) {
    if (moves == 0) address = 0;
  }
  return key;
}

bool ReplayPolicy::countMoves(const Key& key) {
  bool copies_more = false;
  for (const auto& [last, address, moves] :
       llvm::zip(last_addresses_, key.addresses, moves_left_)) {
    if (moves == 0 || last == address) continue;
    --moves;
    copies_more |= moves == 0;
  }
  return copies_more;
}

bool ReplayPolicy::hasRoomFor(const std::string& layout) const {
  std::set<std::string_view> layouts{layout};
  int64_t bytes = 0;
  for (const Entry& entry : entries_) {
    layouts.insert(entry.key.layout);
    bytes += entry.slot->bytes;
  }
  return layouts.size() <= max_layouts && entries_.size() < max_recordings && bytes < max_bytes_;
}

bool ReplayPolicy::evictForRoom(const std::string& layout, Decision& decision) {
  while (!hasRoomFor(layout)) {
    if (entries_.empty() || calls_ - entries_.back().last_call < idle_calls) return false;
    decision.evicted.push_back(std::move(entries_.back().slot));
    entries_.pop_back();
  }
  return true;
}

std::shared_ptr<ReplaySlot> ReplayPolicy::addSlot(Key key) {
  auto slot = std::make_shared<ReplaySlot>();
  for (const auto& [input, moves] : llvm::enumerate(moves_left_)) {
    if (moves == 0) slot->copied_inputs.push_back(static_cast<int>(input));
  }
  entries_.push_front({std::move(key), slot, calls_});
  return slot;
}

ReplayPolicy::Decision ReplayPolicy::decide(std::string layout,
                                            std::span<const uintptr_t> addresses) {
  ++calls_;
  Key key = keyOf(std::move(layout), addresses);
  const auto known = llvm::find_if(entries_, [&](const Entry& entry) { return entry.key == key; });
  if (known != entries_.end()) {
    known->last_call = calls_;
    entries_.splice(entries_.begin(), entries_, known);
    last_addresses_ = std::move(key.addresses);
    return {known->slot};
  }

  Decision decision;
  if (countMoves(key)) {
    // The old recordings read in place an input that is now copied, so they go. Their calls still
    // count as seen once, and are recorded again when they next come.
    for (Entry& entry : entries_) {
      unrecorded_.push_back(std::move(entry.key));
      decision.evicted.push_back(std::move(entry.slot));
    }
    entries_.clear();
    for (Key& earlier : unrecorded_) earlier = keyOf(earlier.layout, earlier.addresses);
    key = keyOf(key.layout, key.addresses);
  }
  last_addresses_ = key.addresses;

  if (!llvm::is_contained(unrecorded_, key)) {
    unrecorded_.push_back(std::move(key));
    while (std::ssize(unrecorded_) > idle_calls) unrecorded_.pop_front();
  } else if (evictForRoom(key.layout, decision)) {
    decision.slot = addSlot(std::move(key));
  }
  return decision;
}

}  // namespace fusewright
