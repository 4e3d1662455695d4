#include "schedule/tiling.h"

#include <numeric>

#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

// Under load, DRAM takes roughly this long to answer; only other loads in flight hide the wait.
constexpr int64_t dram_latency_ns = 1300;

// A thread's vector may take two load instructions, but only one store. Each of two instructions
// covers half of every 32-byte sector. L1 serves the second load from the first, but L2 would have
// to merge two partial stores.
constexpr int max_loaded_bytes = 2 * max_access_bytes;

// A misaligned run needs this many vectors for them to pay. Those at both ends are partly wasted.
// They are also stored lane by lane, which every warp must then do unless the run is long.
constexpr int min_loaded_vectors = 3;
constexpr int min_stored_vectors = 16;

/// The bytes that the large operands load for each point of the space.
int64_t largeLoadBytes(const RuntimeInfo& runtime) {
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (runtime.isLarge(access) && !access.is_store) bytes += access.element_bytes;
  }
  return std::max<int64_t>(bytes, 1);
}

/// The large accesses that vary along the innermost of these axes.
llvm::SmallVector<const AccessInfo*, 4> accessesAlong(const RuntimeInfo& runtime,
                                                      const AxisList& axes) {
  llvm::SmallVector<const AccessInfo*, 4> found;
  for (const AccessInfo& access : runtime.accesses) {
    if (runtime.isLarge(access) && !axes.empty() && (access.axes & bit(axes[0])) != 0)
      found.push_back(&access);
  }
  return found;
}

/// The fewest lanes with which the records of a store, or else of a load, fill whole packets. With
/// more, each instruction would touch more cache lines. Nothing if no access has records.
std::optional<int> vectorForRecords(llvm::ArrayRef<const AccessInfo*> accesses, int axis) {
  const auto has_records = [&](const AccessInfo* access) { return access->hasRecordsAlong(axis); };
  if (llvm::none_of(accesses, has_records)) return std::nullopt;
  const bool stores = llvm::any_of(accesses, std::mem_fn(&AccessInfo::is_store));
  int vector = 1;
  int limit = max_access_bytes;
  for (const AccessInfo* access : accesses) {
    const int bytes = access->element_bytes * (has_records(access) ? access->record_stride : 1);
    const int filling = max_access_bytes / std::gcd(max_access_bytes, bytes);
    if (access->is_store || !stores) vector = std::max(vector, filling);
    limit = std::min(limit, access->is_store ? filling : 2 * std::max(filling, 2));
  }
  return std::min(vector, limit);
}

}  // namespace

int powerOfTwoFor(int64_t wanted, int limit) {
  return static_cast<int>(llvm::PowerOf2Ceil(std::clamp<int64_t>(wanted, 1, limit)));
}

Schedule startSchedule(const RuntimeInfo& runtime, const AxisList& axes, bool may_skew) {
  const auto accesses = accessesAlong(runtime, axes);
  const bool is_packed =
      llvm::any_of(runtime.accesses, [](const AccessInfo& x) { return x.unit > 1; });
  if (const auto vector =
          axes.empty() || is_packed ? std::nullopt : vectorForRecords(accesses, axes[0]))
    return {.groups = {{.axes = axes, .vector = powerOfTwoFor(runtime.points(axes), *vector)}}};

  const auto is_dense = [&](const AccessInfo* access) {
    return access->strides[axes[0]] == 1 && (access->irregular & bit(axes[0])) == 0;
  };
  // In elements: the widest vector that some access has aligned, the one that fills an instruction
  // of the narrowest dense access, and the most that any access allows.
  int aligned = 1;
  int full = 1;
  int limit = powerOfTwoFor(runtime.points(axes), max_access_bytes);
  for (const AccessInfo* access : accesses) {
    aligned = std::max(aligned, runtime.vectorWidth(*access, axes));
    if (is_dense(access)) full = std::max(full, max_access_bytes / access->element_bytes);
    limit = std::min(
        limit, (access->is_store ? max_access_bytes : max_loaded_bytes) / access->element_bytes);
  }
  full = std::min(full, limit);
  Schedule schedule{.groups = {{.axes = axes, .vector = std::min(aligned, limit)}}};
  for (const AccessInfo& access : runtime.accesses) {
    // Each vector of a packed store must fill whole bytes, and cannot be masked or skewed.
    if (access.unit == 1 || axes.empty()) continue;
    const int64_t wanted = std::max({full, schedule.groups[0].vector, access.unit});
    schedule.groups[0].vector = static_cast<int>(std::gcd(wanted, runtime.extents[axes[0]]));
    full = 1;
  }
  if (full == 1) return schedule;
  // Without a skew, a vector is no wider than what each store can move at once.
  Schedule narrow = schedule;
  for (const AccessInfo* store : accesses) {
    if (store->is_store && is_dense(store))
      narrow.groups[0].vector =
          std::min(narrow.groups[0].vector, runtime.vectorWidth(*store, axes));
  }
  const int64_t length = runtime.extents[axes[0]];
  const bool stores = llvm::any_of(accesses, std::mem_fn(&AccessInfo::is_store));
  if (length < int64_t{stores ? min_stored_vectors : min_loaded_vectors} * full ||
      (axes.size() > 1 && length % full != 0))
    return narrow;

  // A misaligned load can still have whole vectors, through a cover. A store needs a skew, which
  // can align only one access, so a store has the first claim to it.
  const AccessInfo* skewed = nullptr;
  bool has_aligned_access = false;
  for (const AccessInfo* access : accesses) {
    const int wanted = std::min(full, max_access_bytes / access->element_bytes);
    if (!is_dense(access)) continue;
    if (runtime.vectorWidth(*access, axes) >= wanted) {
      has_aligned_access |= runtime.axesIn(~access->axes).empty();
      continue;
    }
    const bool can_skew = may_skew && !access->indirect && access->buffer_alignment >= wanted;
    if (access->is_store && !can_skew) return narrow;
    if (can_skew && (skewed == nullptr || access->is_store)) skewed = access;
  }
  schedule.groups[0].vector = full;
  // Aligning one load is not worth misaligning another access.
  if (skewed != nullptr && (skewed->is_store || !(stores || has_aligned_access)))
    schedule.skewed_for = skewed->operation;
  return schedule;
}

int64_t vectorsOf(const Schedule& schedule, const AxisGroup& group, const RuntimeInfo& runtime) {
  return schedule.spans({.axes = group.axes, .vector = group.vector}, runtime);
}

int leastRowThreads(const Schedule& schedule) {
  return schedule.groups[0].vector > 1 && schedule.skewed_for < 0 ? 4 : 8;
}

int weightBytes(const RuntimeInfo& runtime) {
  const int64_t points = runtime.points(runtime.order);
  int bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    const bool repeats = access.bytes < points * access.element_bytes && !access.indirect;
    if (repeats && !runtime.order.empty() && (access.axes & bit(runtime.order[0])) != 0)
      bytes += access.element_bytes;
  }
  return bytes;
}

int vectorsInFlight(const RuntimeInfo& runtime, const DeviceInfo& device, int vector, int threads) {
  const int64_t needed = device.dram_bytes_per_ns * dram_latency_ns;
  const int64_t at_once = int64_t{device.sm_count} * threads * vector * largeLoadBytes(runtime);
  return powerOfTwoFor((needed + at_once / 2) / at_once, max_vectors_in_flight);
}

void fillChip(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
              int threads) {
  AxisGroup& looped = *schedule.looped();
  looped.splits = 1;
  // A cluster lies within one GPC, so a few SMs of each GPC are left over.
  const int sms = schedule.cluster() > 2 ? device.sm_count * 15 / 16 : device.sm_count;
  const int64_t at_once = int64_t{sms} * std::max(1, threads / schedule.threads());
  const int64_t spans = schedule.spans(looped, runtime);
  const int64_t splits = std::clamp<int64_t>(at_once / schedule.blocks(runtime), 1, spans);
  looped.splits = ceilDiv(spans, ceilDiv(spans, splits));
}

bool leavesSmsIdle(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  return schedule.steps(runtime) > steps_worth_a_launch &&
         schedule.blocks(runtime) < device.sm_count;
}

Refusal tooFewBlocks(const Schedule& schedule, const RuntimeInfo& runtime) {
  return {
      RefusalKind::TooFewBlocks,
      fmt::format("rows of {} elements do not fit on the chip, and {} blocks would leave SMs idle",
                  runtime.points(runtime.rowAxes()), schedule.blocks(runtime))};
}

}  // namespace fusewright
