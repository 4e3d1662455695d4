#include "schedule/row_dealer.h"

namespace fusewright {
namespace {

// L1 keeps weights up to this size beside the rows that stream through it.
constexpr int64_t cached_weight_bytes = int64_t{128} * 1024;

// The most elements that a block holds one to a register.
constexpr int64_t max_single_elements = 2 * small_block * heavy_share / 4;

/// With few rows, latency counts and not bandwidth: a thread has as little to do as can be.
bool spreadFewRows(RowDealer& dealer, int64_t rows, const DeviceInfo& device) {
  const int cluster = powerOfTwoFor(device.sm_count / rows / 2 + 1, device.max_cluster);
  return dealer.tryRegisters(max_access_bytes, 8 * small_block, 1) ||
         dealer.tryRegisters(light_share / 2, 8 * small_block, 1) ||
         dealer.tryRegisters(light_share / 2, 4 * small_block, cluster) ||
         dealer.tryRegisters(light_share, 4 * small_block, cluster);
}

/// Small blocks come first, since an SM then has others to run while one waits for its cluster.
void holdLongRow(RowDealer& dealer, bool has_costly_weights, const DeviceInfo& device) {
  // A loop has only one step's weights in registers, which leaves room for more blocks.
  if (has_costly_weights && dealer.tryShared(2 * small_block, 4)) return;
  const bool fits = dealer.tryRegisters(heavy_share, 2 * small_block, 1) ||
                    dealer.tryRegisters(heavy_share, small_block, portable_cluster) ||
                    dealer.tryRegisters(heavy_share, 2 * small_block, device.max_cluster) ||
                    dealer.tryShared(2 * small_block, 4) ||
                    dealer.tryRegisters(heavy_share, 4 * small_block, device.max_cluster) ||
                    dealer.tryShared(4 * small_block, 2) || dealer.tryShared(8 * small_block, 1);
  if (!fits) dealer.readAgain();
}

Schedule holdInnerRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const bool all_along_row = llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return (runtime.reduced & ~reduction.along) == 0;
  });
  Schedule schedule = startInnerRow(runtime, all_along_row);
  const int64_t rows = runtime.points(runtime.axesIn(~runtime.reduced));
  const int64_t length = runtime.points(runtime.rowAxes());
  const int64_t weight_bytes = length * weightBytes(runtime);
  const int64_t idle_threads = int64_t{device.sm_count} * 2 * small_block / rows;
  int& vector = schedule.groups[0].vector;
  // A skew misaligns the weights, whose covers then take more registers than single elements do.
  if (schedule.skewed_for >= 0 && weight_bytes > 0 && length <= max_single_elements) {
    schedule.skewed_for = -1;
    vector = 1;
  }
  // Tiny work takes as long as one thread's instructions do.
  const bool is_nested = schedule.groups.size() > 1;
  if (!is_nested && vector > 4 && length * 2 <= vector * std::min<int64_t>(idle_threads, warp_size))
    vector /= 2;

  RowDealer dealer(schedule, runtime, device);
  const int64_t least = std::max<int64_t>(idle_threads / schedule.threads(),
                                          is_nested ? 1 : leastRowThreads(schedule));
  const bool has_misaligned_weights = weight_bytes > 0 && schedule.skewed_for >= 0;
  if ((rows > device.sm_count || !spreadFewRows(dealer, rows, device)) &&
      !dealer.tryRegisters(light_share, 2 * small_block, 1, least))
    holdLongRow(dealer, has_misaligned_weights || weight_bytes > cached_weight_bytes, device);

  const int held = schedule.groups.back().unroll * schedule.groups[0].vector;
  // A nested reduction adds a pass, and every pass would compute its values from packed ones again.
  if (is_nested && schedule.looped() == nullptr && held * 4 <= heavy_share) schedule.packs = false;
  schedule.loads_early = schedule.looped() != nullptr ? !has_misaligned_weights : !schedule.packs;
  addRows(schedule, runtime, small_block);
  // One vector for each thread leaves too few loads in flight.
  if (held <= 8 && rows >= int64_t{device.sm_count} * device.threads_per_sm)
    schedule.groups.back().unroll = 2;
  return schedule;
}

/// Threads lie side by side along the columns: as many as leave room for whole rows, down to a
/// whole cache line.
Schedule holdOuterRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule start = startSchedule(runtime, runtime.axesIn(~runtime.reduced), false);
  const auto groups = rowGroups(runtime);
  for (const AxisList& axes : llvm::drop_end(groups))
    start.groups.push_back(
        {.axes = axes, .unroll = static_cast<int>(std::min<int64_t>(runtime.points(axes), 8))});
  start.groups.push_back({.axes = groups.back()});
  const int down = powerOfTwoFor(ceilDiv(runtime.points(groups.back()), int64_t{4}), small_block);
  const int widest = powerOfTwoFor(vectorsOf(start, start.groups[0], runtime),
                                   std::max(warp_size, small_block / down));
  const int narrowest = std::min(widest, start.groups[0].vector > 1 ? 8 : warp_size);

  Schedule schedule;
  const auto try_widths = [&](llvm::function_ref<bool(RowDealer&, int)> attempt) {
    for (int across = widest; across >= narrowest; across /= 2) {
      schedule = start;
      schedule.groups[0].threads = across;
      RowDealer dealer(schedule, runtime, device);
      if (attempt(dealer, across)) return true;
    }
    return false;
  };
  const auto in_registers = [](int cluster) {
    return [cluster](RowDealer& dealer, int across) {
      return dealer.tryRegisters(heavy_share, 2 * small_block, cluster, small_block / across);
    };
  };
  // With fewer blocks on an SM, loading and storing take turns, and reading twice is quicker.
  const auto in_shared = [](RowDealer& dealer, int) {
    return dealer.tryShared(2 * small_block, 3);
  };
  if (!try_widths(in_registers(1)) && !try_widths(in_registers(portable_cluster)) &&
      !try_widths(in_shared))
    return streamRows(runtime, device);
  int& threads = schedule.groups.back().threads;
  threads *= std::max(1, warp_size / schedule.threads());
  return schedule;
}

}  // namespace

Schedule holdRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  return hasInnerRows(runtime) ? holdInnerRows(runtime, device) : holdOuterRows(runtime, device);
}

}  // namespace fusewright
