#include "fuzz/random_case.h"

namespace fusewright::fuzz {
namespace {

// Keeps the emulator and the compilers quick.
constexpr int max_points_per_thread = 48;
constexpr int64_t max_padded_points = 150'000;

Schedule randomGroups(const RuntimeInfo& runtime, Dice& dice) {
  AxisList order = runtime.order;
  if (dice.oneIn(3)) dice.shuffle(order);
  Schedule schedule;
  schedule.groups.resize(dice.between(1, 3));
  AxisGroup row{.reduced = true};
  for (const int axis : order) {
    const int parallel = axis == order[0] ? 0 : dice.below(std::ssize(schedule.groups));
    (runtime.isReduced(axis) ? row : schedule.groups[parallel]).axes.push_back(axis);
  }
  if (runtime.hasScan()) row.axes = runtime.rowAxes();
  if (runtime.hasReduction() || runtime.hasScan()) {
    const bool innermost = !order.empty() && runtime.isReduced(order[0]);
    schedule.groups.insert(innermost ? schedule.groups.begin() : schedule.groups.begin() + 1, row);
  }
  if (dice.oneIn(4)) dice.shuffle(schedule.groups);
  return schedule;
}

Schedule randomSchedule(const RuntimeInfo& runtime, Dice& dice) {
  Schedule schedule = randomGroups(runtime, dice);
  const auto any_group = [&] { return dice.below(std::ssize(schedule.groups)); };
  schedule.groups[0].vector = dice.pick({1, 2, 4, 4, 8, 8, 16});
  const int favourite = any_group();
  for (int doublings = dice.between(5, 8); doublings > 0; --doublings)
    schedule.groups[dice.oneIn(2) ? favourite : any_group()].threads *= 2;
  for (AxisGroup& group : schedule.groups) {
    group.unroll = dice.pick({1, 1, 2, 3});
    if (group.reduced && runtime.splittable && dice.oneIn(2)) group.splits = dice.between(2, 5);
  }
  schedule.staged_group = any_group();
  const bool stages = dice.oneIn(2);
  for (const AccessInfo& access : runtime.accesses) {
    if (stages && dice.oneIn(2) &&
        canStage(access, runtime, schedule.groups[schedule.staged_group].axisSet()))
      schedule.staged.push_back(access.operation);
  }
  schedule.index_bits = dice.oneIn(5) ? 64 : runtime.index_bits;
  return schedule;
}

bool isQuick(const Schedule& schedule, const RuntimeInfo& runtime) {
  int per_thread = 1;
  int64_t padded = 1;
  for (const AxisGroup& group : schedule.groups) {
    per_thread *= group.vector * group.unroll;
    const int64_t span = group.tile() * group.splits;
    padded *= ceilDiv(runtime.points(group.axes), span) * span;
  }
  return per_thread <= max_points_per_thread && padded <= max_padded_points;
}

}  // namespace

void randomizeSchedule(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
                       Dice& dice) {
  for (int attempt = 0; attempt < 50; ++attempt) {
    const Schedule candidate = randomSchedule(runtime, dice);
    if (whyInvalid(candidate, runtime, device) || !isQuick(candidate, runtime)) continue;
    schedule = candidate;
    return;
  }
}

}  // namespace fusewright::fuzz
