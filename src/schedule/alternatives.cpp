#include "schedule/alternatives.h"

#include "schedule/tiling.h"

namespace fusewright {
namespace {

// Beyond this, a kernel takes seconds to compile, and spills anyway.
constexpr int max_points_per_thread = 160;

class Neighbours {
 public:
  Neighbours(const Schedule& origin, const RuntimeInfo& runtime, const DeviceInfo& device)
      : origin_(origin), runtime_(runtime), device_(device) {}

  std::vector<Schedule> find() {
    for (size_t group = 0; group < origin_.groups.size(); ++group) {
      if (!origin_.groups[group].axes.empty()) varyGroup(group);
    }
    varyVector();
    if (runtime_.sweeps > 1) vary([](Schedule& s) { s.packs = !s.packs; });
    if (runtime_.sweeps > 1) vary([](Schedule& s) { s.loads_early = !s.loads_early; });
    if (origin_.steps(runtime_) > 1) vary([](Schedule& s) { s.prefetches = !s.prefetches; });
    varyResident();
    return std::move(found_);
  }

 private:
  /// Whether the group is reduced, and fits one span.
  bool holdsRow(size_t group) const {
    const AxisGroup& row = origin_.groups[group];
    return row.isInside(runtime_.reduced) && origin_.spans(row, runtime_) == 1;
  }

  /// Adds the origin with one change, if the result is valid and new. What depends on the change is
  /// adjusted: the unroll of a row that fitted one span if `refits`, the launch bound, and the
  /// number of splits.
  void vary(llvm::function_ref<void(Schedule&)> change, bool refits = true) {
    Schedule schedule = origin_;
    change(schedule);
    int points = 1;
    for (auto [number, group] : llvm::enumerate(schedule.groups)) {
      if (std::min({group.threads, group.unroll, group.cluster, group.vector}) < 1) return;
      if (refits && holdsRow(number)) {
        group.unroll = 1;
        group.unroll = static_cast<int>(
            std::min<int64_t>(schedule.spans(group, runtime_), max_points_per_thread + 1));
      }
      points *= group.unroll * group.vector;
    }
    if (schedule.resident == origin_.resident && schedule.resident > 0)
      schedule.resident = std::max(1, origin_.resident * origin_.threads() / schedule.threads());
    if (origin_.looped() != nullptr && origin_.looped()->splits > 1 &&
        schedule.looped()->splits == origin_.looped()->splits) {
      const int64_t threads = schedule.resident > 0
                                  ? int64_t{schedule.resident} * schedule.threads()
                                  : origin_.blocks(runtime_) * origin_.threads() / device_.sm_count;
      fillChip(schedule, runtime_, device_,
               schedule.resident > 0 ? static_cast<int>(threads) : powerOfTwoFor(threads, 1 << 20));
    }
    if (points <= max_points_per_thread && schedule != origin_ &&
        !llvm::is_contained(found_, schedule) && !whyInvalid(schedule, runtime_, device_))
      found_.push_back(std::move(schedule));
  }

  void varyGroup(size_t number) {
    const size_t other = number + 1 < origin_.groups.size() ? origin_.groups.size() - 1 : 0;
    for (const bool up : {true, false}) {
      const auto scale = [up](auto& value, bool with = true) {
        value = up == with ? value * 2 : value / 2;
      };
      vary([&](Schedule& s) { scale(s.groups[number].threads); });
      if (other > number) {
        vary([&](Schedule& s) {
          scale(s.groups[number].threads);
          scale(s.groups[other].threads, false);
        });
      }
      if (!holdsRow(number)) vary([&](Schedule& s) { scale(s.groups[number].unroll); });
      if (origin_.groups[number].splits > 1)
        vary([&](Schedule& s) { scale(s.groups[number].splits); });
      if (!origin_.groups[number].isInside(runtime_.reduced)) continue;
      vary([&](Schedule& s) { scale(s.groups[number].cluster); });
      vary([&](Schedule& s) {
        scale(s.groups[number].cluster);
        scale(s.groups[number].threads, false);
      });
    }
    if (holdsRow(number) && origin_.groups[number].unroll > 2 && origin_.steps(runtime_) == 1) {
      vary(
          [&](Schedule& s) {
            s.groups[number].looped = s.packs = true;
            s.groups[number].unroll = ceilDiv(s.groups[number].unroll, 2);
          },
          false);
    }
  }

  void varyVector() {
    if (origin_.groups[0].vector < max_access_bytes)
      vary([](Schedule& s) { s.groups[0].vector *= 2; });
    vary([](Schedule& s) { s.groups[0].vector /= 2; });
    if (origin_.groups[0].vector == 1) {
      const Schedule whole = startSchedule(runtime_, origin_.groups[0].axes, true);
      vary([&](Schedule& s) {
        s.groups[0].vector = whole.groups[0].vector;
        s.skewed_for = whole.skewed_for;
      });
    }
    if (origin_.skewed_for >= 0) {
      vary([](Schedule& s) {
        s.groups[0].vector = 1;
        s.skewed_for = -1;
      });
    }
  }

  void varyResident() {
    if (runtime_.reductions.empty()) return;
    if (origin_.resident > 0) {
      vary([](Schedule& s) { s.resident += ceilDiv(s.resident, 3); });
      vary([](Schedule& s) { s.resident -= ceilDiv(s.resident, 3); });
      return;
    }
    for (const int eighths : {3, 4, 6})
      vary([&](Schedule& s) { s.resident = device_.threads_per_sm * eighths / 8 / s.threads(); });
  }

  const Schedule& origin_;
  const RuntimeInfo& runtime_;
  const DeviceInfo& device_;
  std::vector<Schedule> found_;
};

}  // namespace

std::vector<Schedule> neighboursOf(const Schedule& schedule, const RuntimeInfo& runtime,
                                   const DeviceInfo& device) {
  return Neighbours(schedule, runtime, device).find();
}

}  // namespace fusewright
