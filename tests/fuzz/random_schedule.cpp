#include "fuzz/random_case.h"
#include "schedule/gradient_loops.h"
#include "schedule/validity.h"

namespace fusewright::fuzz {
namespace {

// Keeps the emulator and the compilers quick.
constexpr int max_points_per_thread = 48;
constexpr int64_t max_padded_points = 150'000;

Schedule randomGroups(const RuntimeInfo& runtime, Dice& dice) {
  AxisList order = runtime.order;
  if (dice.oneIn(3)) dice.shuffle(order);
  Schedule schedule;
  // Mostly, groups that no reduction cuts through.
  const bool careless = dice.oneIn(6);
  for (const int axis : order) {
    const auto takes = [&](const AxisGroup& group) {
      const bool alike = llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
        return group.isInside(reduction.along) == ((reduction.along & bit(axis)) != 0);
      });
      return (alike || careless) && !dice.oneIn(runtime.isReduced(axis) ? 8 : 3);
    };
    AxisGroup* group = llvm::find_if(schedule.groups, takes);
    (group != schedule.groups.end() ? *group : schedule.groups.emplace_back()).axes.push_back(axis);
  }
  if (schedule.groups.empty() || dice.oneIn(4)) schedule.groups.emplace_back();
  if (dice.oneIn(4)) dice.shuffle(schedule.groups);

  AxisGroup* looped = llvm::find_if(
      schedule.groups, [&](const AxisGroup& group) { return group.isInside(runtime.reduced); });
  if (looped == schedule.groups.end() || dice.oneIn(3))
    looped = &schedule.groups[dice.below(std::ssize(schedule.groups))];
  looped->looped = !dice.oneIn(runtime.reductions.empty() ? 1 + dice.below(2) : 8);
  if (looped->looped && dice.oneIn(2)) looped->splits = dice.between(2, 5);
  if (runtime.hasScan()) llvm::sort(looped->axes, std::greater<>());
  return schedule;
}

Schedule randomSchedule(const RuntimeInfo& runtime, Dice& dice) {
  Schedule schedule = randomGroups(runtime, dice);
  const auto any_group = [&] { return dice.below(std::ssize(schedule.groups)); };
  schedule.groups[0].vector = dice.pick({1, 2, 4, 4, 8, 8, 16});
  const int favourite = any_group();
  for (int doublings = dice.between(5, 8); doublings > 0; --doublings)
    schedule.groups[dice.oneIn(2) ? favourite : any_group()].threads *= 2;
  for (AxisGroup& group : schedule.groups) group.unroll = dice.pick({1, 1, 2, 3});
  if (runtime.hasReduction() && dice.oneIn(3))
    schedule.groups[any_group()].cluster = dice.pick({2, 4});
  if (!runtime.accesses.empty() && dice.oneIn(3))
    schedule.skewed_for = runtime.accesses[dice.below(std::ssize(runtime.accesses))].operation;
  schedule.in_stretches = runtime.hasScan() || dice.oneIn(4);
  schedule.backwards = !runtime.hasScan() && dice.oneIn(4);
  schedule.packs = dice.oneIn(2);
  schedule.prefetches = dice.oneIn(4);
  schedule.loads_early = dice.oneIn(4);
  schedule.staged_group = any_group();
  const bool stages = schedule.skewed_for < 0 && dice.oneIn(2);
  for (const AccessInfo& access : runtime.accesses) {
    if (stages && dice.oneIn(2) &&
        canStage(access, runtime, schedule.groups[schedule.staged_group].axisSet()))
      schedule.staged.push_back(access.operation);
  }
  schedule.index_bits = dice.oneIn(5) ? 64 : runtime.index_bits;
  return schedule;
}

/// The threads become steps of a loop.
void adaptToCpu(Schedule& schedule, Dice& dice) {
  for (AxisGroup& group : schedule.groups) {
    group.unroll *= std::min(group.threads, dice.pick({1, 4, 16}));
    group.threads = group.cluster = 1;
  }
  schedule.groups[0].vector *= dice.pick({1, 2, 4});
  schedule.skewed_for = -1;
  schedule.packs = schedule.prefetches = false;
}

/// Has one tile cover a sorted row, which few random schedules would.
void fitSortedRow(Schedule& schedule, const RuntimeInfo& runtime, bool is_cpu) {
  AxisGroup& row = schedule.groups[0];
  llvm::sort(row.axes, std::greater<>());
  row.splits = row.cluster = 1;
  if (!is_cpu) row.unroll = 1;
  while (row.tile() < runtime.points(row.axes)) (is_cpu ? row.unroll : row.threads) *= 2;
}

bool isQuick(const Schedule& schedule, const RuntimeInfo& runtime) {
  int per_thread = 1;
  int64_t padded = 1;
  for (const AxisGroup& group : schedule.groups) {
    per_thread *= group.vector * group.unroll;
    const int64_t span = group.span() * group.splits;
    padded *= ceilDiv(runtime.points(group.axes), span) * span;
  }
  return (schedule.isForCpu() || per_thread <= max_points_per_thread) &&
         padded <= max_padded_points;
}

}  // namespace

void randomizeSchedule(AnySchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
                       Dice& dice) {
  const bool is_thin = runtime.thin && !device.isCpu() && !dice.oneIn(8);
  const bool has_main_loop = runtime.tiles || runtime.matmul || is_thin;
  const auto random_tiles = [&] {
    if (is_thin) return randomThinSchedule(dice);
    if (runtime.matmul) return randomMatmulSchedule(runtime, device, dice);
    return isGradient(*runtime.tiles) ? randomGradientSchedule(device, dice)
                                      : randomTileSchedule(device, dice);
  };
  for (int attempt = 0; has_main_loop && attempt < 200; ++attempt) {
    const AnySchedule candidate = random_tiles();
    if (whyInvalid(candidate, runtime, device)) continue;
    schedule = candidate;
    return;
  }
  for (int attempt = 0; !has_main_loop && attempt < 50; ++attempt) {
    Schedule candidate = randomSchedule(runtime, dice);
    if (device.isCpu()) adaptToCpu(candidate, dice);
    if (runtime.hasSort()) fitSortedRow(candidate, runtime, device.isCpu());
    if (whyInvalid(candidate, runtime, device) || !isQuick(candidate, runtime)) continue;
    schedule = candidate;
    return;
  }
}

}  // namespace fusewright::fuzz
