#include "schedule/schedule.h"

#include <fmt/ranges.h>

#include <limits>

#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

bool isReduced(const AxisGroup& group) {
  return group.reduced;
}

int64_t stagingBytes(const Schedule& schedule, const AccessInfo& access) {
  int64_t elements = 1;
  for (const AxisGroup& group : schedule.groups) {
    if ((group.axisSet() & access.axes) != 0) elements *= group.tile();
  }
  const AxisGroup& first = schedule.groups.front();
  const int paddings = first.threads * first.unroll + 1;
  return elements * access.element_bytes + int64_t{paddings} * max_access_bytes;
}

std::optional<std::string> whyGroupsInvalid(const Schedule& schedule, const RuntimeInfo& runtime) {
  AxisList covered;
  int reduced_groups = 0;
  for (const AxisGroup& group : schedule.groups) {
    if (!llvm::isPowerOf2_32(group.vector) || !llvm::isPowerOf2_32(group.threads) ||
        group.unroll < 1)
      return "vectors and thread counts must be powers of two";
    if (group.vector > 1 && &group != &schedule.groups.front())
      return "only the first group has a vector";
    if (group.splits != 1 && (group.splits < 1 || !group.reduced || !runtime.splittable))
      return "only a row whose results the kernel does not wait for can be split";
    if (group.reduced && runtime.hasScan() && group.axes != runtime.rowAxes())
      return "a scan fixes the order of its axes";
    if (llvm::any_of(group.axes,
                     [&](int axis) { return runtime.isReduced(axis) != group.reduced; }))
      return "a group mixes reduced and parallel axes";
    reduced_groups += group.reduced ? 1 : 0;
    covered.append(group.axes);
  }
  if (reduced_groups != (runtime.hasReduction() || runtime.hasScan() ? 1 : 0))
    return "reductions and scans need exactly one reduced group";
  if (!std::ranges::is_permutation(covered, runtime.order))
    return "the groups must hold each axis once";
  return std::nullopt;
}

}  // namespace

Dependencies AxisGroup::axisSet() const {
  Dependencies set = 0;
  for (const int axis : axes) set |= bit(axis);
  return set;
}

int Schedule::threads() const {
  int count = 1;
  for (const AxisGroup& group : groups) count *= group.threads;
  return count;
}

int64_t Schedule::blocks(const RuntimeInfo& runtime) const {
  int64_t count = 1;
  for (const AxisGroup& group : groups)
    count *=
        group.reduced ? group.splits : ceilDiv(runtime.points(group.axes), int64_t{group.tile()});
  return count;
}

int64_t Schedule::splits() const {
  return llvm::any_of(groups, isReduced) ? row().splits : 1;
}

const AxisGroup& Schedule::row() const {
  return *llvm::find_if(groups, isReduced);
}

AxisGroup& Schedule::row() {
  return *llvm::find_if(groups, isReduced);
}

ReductionThreads reductionThreads(const Schedule& schedule) {
  int stride = 1;
  for (const AxisGroup& group : schedule.groups) {
    if (group.reduced) return {schedule.threads(), stride, group.threads};
    stride *= group.threads;
  }
  return {schedule.threads(), 1, 1};
}

bool canStage(const AccessInfo& access, const RuntimeInfo& runtime, Dependencies along) {
  // A loaded index, and the one thread that owns a smaller store's element, are known only to the
  // threads that compute.
  const bool spans_all = runtime.axesIn(~access.axes).empty();
  return (access.axes & along) != 0 && !access.indirect && (spans_all || !access.is_store);
}

int64_t bytesReadAgain(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (!runtime.reusesReduction() || runtime.points(schedule.row().axes) <= schedule.row().tile())
    return 0;
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (!access.is_store && (access.axes & runtime.reduced) != 0) bytes += access.bytes;
  }
  return bytes * (runtime.sweeps - 1);
}

int64_t sharedBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (llvm::is_contained(schedule.staged, access.operation))
      bytes += stagingBytes(schedule, access) * runtime.sweeps;
  }
  const ReductionThreads threads = reductionThreads(schedule);
  if (!threads.spansWarps()) return bytes;
  int64_t states = threads.slots();
  for (const AxisGroup& group : schedule.groups)
    states *= group.reduced ? 1 : group.vector * group.unroll;
  for (const int state : runtime.state_bytes) bytes += states * state + max_access_bytes;
  const int64_t scanned = states * schedule.row().unroll;
  for (const int state : runtime.scan_bytes)
    bytes += (scanned * state + max_access_bytes) * runtime.sweeps;
  return bytes;
}

std::optional<std::string> whyInvalid(const Schedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  if (std::optional<std::string> why = whyGroupsInvalid(schedule, runtime)) return why;
  for (const AccessInfo& access : runtime.accesses) {
    if (llvm::is_contained(schedule.staged, access.operation) &&
        !canStage(access, runtime, schedule.groups[schedule.staged_group].axisSet()))
      return "an access cannot be staged";
  }
  if (schedule.index_bits < runtime.index_bits) return "the indices need 64 bits";
  if (schedule.threads() < warp_size || schedule.threads() > device.max_threads_per_block)
    return fmt::format("a block cannot have {} threads", schedule.threads());
  if (const int64_t blocks = schedule.blocks(runtime); blocks > std::numeric_limits<int32_t>::max())
    return fmt::format("a grid cannot have {} blocks", blocks);
  if (const int64_t bytes = sharedBytes(schedule, runtime); bytes > device.shared_bytes_per_block)
    return fmt::format("it needs {} bytes of shared memory, and a block has {}", bytes,
                       device.shared_bytes_per_block);
  return std::nullopt;
}

std::string describe(const Schedule& schedule, const RuntimeInfo& runtime) {
  std::vector<std::string> parts;
  for (const AxisGroup& group : schedule.groups) {
    if (group.axes.empty() && group.tile() == 1) continue;
    std::vector<int64_t> extents;
    for (const int axis : llvm::reverse(group.axes)) extents.push_back(runtime.extents[axis]);
    parts.push_back(fmt::format("{} [{}]: vector {}, threads {}, unroll {}",
                                group.reduced ? "reduced" : "parallel", fmt::join(extents, ", "),
                                group.vector, group.threads, group.unroll));
    if (group.splits > 1) parts.back() += fmt::format(", split over {} blocks", group.splits);
  }
  if (bytesReadAgain(schedule, runtime) > 0) parts.emplace_back("rows are read again");
  if (!schedule.staged.empty()) parts.push_back(fmt::format("{} staged", schedule.staged.size()));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace fusewright
