#include "schedule/row_dealer.h"

namespace fusewright {
namespace {

// An element takes about six registers: its operands, what is made of them, and its sums. These
// many fit the registers of a thread if an SM runs half, or a quarter, of its threads.
constexpr int light_elements = 10;
constexpr int heavy_elements = 16;

int countColumnStates(const RuntimeInfo& runtime) {
  return static_cast<int>(llvm::count_if(runtime.reductions, [&](const ReductionInfo& reduction) {
    return (reduction.along & ~runtime.reduced) != 0 && (reduction.axes & runtime.reduced) != 0;
  }));
}

/// How many threads of an SM have registers for their elements: 64 each for a light share, 128 for
/// a heavy one, and 80 if it has no vectors to unpack. Doubles, or more sums, take twice as many.
int walkingThreads(const RuntimeInfo& runtime, const DeviceInfo& device, int elements, int vector) {
  const int eighths = elements <= light_elements ? 4 : vector > 1 ? 2 : 3;
  const bool is_wide = countColumnStates(runtime) > 2 ||
                       llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
                         return runtime.isLarge(access) && access.element_bytes >= 8;
                       });
  return device.threads_per_sm * eighths / (is_wide ? 16 : 8);
}

/// A block waits at every row, so a long row rather spans a cluster of small blocks than one large
/// block: an SM then has others to run. Where nothing waits for the row, the grid can cover it.
void dealRow(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  AxisGroup& row = schedule.groups.back();
  const int64_t vectors = vectorsOf(schedule, row, runtime);
  const int vector = schedule.groups[0].vector;
  const int others = schedule.threads();
  const auto attempt = [&](int elements, int threads, int cluster) {
    const int64_t unroll = std::max(1, elements / vector);
    const int64_t least = vector > 1 ? 1 : std::min<int64_t>(vectors, leastRowThreads(schedule));
    const int64_t wanted = std::max(ceilDiv(vectors, unroll), least);
    row.threads = powerOfTwoFor(
        wanted, std::max(1, std::min(threads, device.max_threads_per_block) / others));
    row.cluster =
        powerOfTwoFor(ceilDiv(wanted, int64_t{row.threads}), std::min(cluster, device.max_cluster));
    const int64_t needed = ceilDiv(vectors, int64_t{row.threads} * row.cluster);
    row.unroll = static_cast<int>(std::min(needed, unroll));
    return needed <= unroll;
  };
  if (attempt(light_elements, 2 * small_block, 1) || !runtime.reusesReduction()) return;
  if (attempt(light_elements, small_block, 4)) return;
  for (const int threads : {small_block, 2 * small_block, 4 * small_block}) {
    if (attempt(heavy_elements, threads, portable_cluster)) return;
  }
}

}  // namespace

bool reducesColumns(const RuntimeInfo& runtime) {
  return hasInnerRows(runtime) && countColumnStates(runtime) > 0;
}

Schedule walkRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startInnerRow(runtime, false);
  dealRow(schedule, runtime, device);
  const AxisGroup row = schedule.groups.back();
  const int vector = schedule.groups[0].vector;
  const int elements = row.unroll * vector;
  const int threads = walkingThreads(runtime, device, elements, vector);

  // A second row makes up for threads that have little to load, or that a large cluster holds up.
  const bool is_sparse =
      runtime.points(row.axes) * 4 < row.span() * 3 || row.threads * row.cluster > 8 * small_block;
  const bool has_room = vector > 1 && elements > light_elements && countColumnStates(runtime) == 1;
  addRows(schedule, runtime,
          row.cluster > 1 ? small_block : std::min(2 * small_block, device.max_threads_per_block));
  AxisGroup& rows = schedule.groups.back();
  rows.unroll = !runtime.reusesReduction() || elements <= 4 || (is_sparse && has_room) ? 2 : 1;
  rows.looped = true;
  // Without vectors, the prefetches would double the instructions that touch memory.
  schedule.prefetches = vector > 1;
  schedule.resident = std::max(1, threads / schedule.threads());
  fillChip(schedule, runtime, device, threads);
  return schedule;
}

}  // namespace fusewright
