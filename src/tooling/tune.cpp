#include "tooling/tune.h"

#include "schedule/any_schedule.h"

namespace fusewright {
namespace {

constexpr int max_rounds = 5;
constexpr int repeats = 3;
// A gain below this is noise.
constexpr double least_gain = 1.005;

/// Identifies a kernel among those of a call: no two read and write the same buffers. Counting the
/// kernels would not do, since planning may start again with an exact plan.
using KernelKey = llvm::SmallVector<BufferId, 4>;

KernelKey keyOf(const RuntimeInfo& runtime) {
  return KernelKey(llvm::map_range(runtime.accesses, std::mem_fn(&AccessInfo::buffer)));
}

class Climber {
 public:
  /// `kernel` is its number in the results.
  Climber(Rotation& rotation, int kernel, AnySchedule chosen, RuntimeInfo runtime)
      : rotation_(rotation),
        kernel_(kernel),
        runtime_(std::move(runtime)),
        best_(std::move(chosen)) {}

  std::vector<TunedSchedule> run() {
    std::vector<AnySchedule> fresh{best_};
    for (int round = 0; round < max_rounds; ++round) {
      for (AnySchedule& other : neighboursOf(best_, runtime_, rotation_.device().info())) {
        if (!llvm::is_contained(tried_, other)) fresh.push_back(std::move(other));
      }
      const AnySchedule before = best_;
      timeAll(std::exchange(fresh, {}));
      if (best_ == before) break;
    }
    results_[0].is_chosen = true;
    llvm::stable_sort(results_,
                      [](const auto& a, const auto& b) { return a.microseconds < b.microseconds; });
    return std::move(results_);
  }

 private:
  Plan planWith(const AnySchedule& wanted) const {
    return rotation_.plan([&](AnySchedule& schedule, const RuntimeInfo& runtime) {
      const bool is_tuned = keyOf(runtime) == keyOf(runtime_);
      if (is_tuned && !whyInvalid(wanted, runtime, rotation_.device().info())) schedule = wanted;
    });
  }

  void timeAll(const std::vector<AnySchedule>& schedules) {
    std::vector<Plan> plans;
    for (const AnySchedule& schedule : schedules) plans.push_back(planWith(schedule));
    // Loaded together, they compile in parallel.
    std::vector<KernelGroup> launches;
    for (const Plan& plan : plans) llvm::append_range(launches, plan.launches());
    rotation_.device().load(launches);

    for (auto [schedule, plan] : llvm::zip_equal(schedules, plans)) {
      CapturedGraph graph = rotation_.capture(*rotation_.load(std::move(plan)));
      std::vector<double> times(repeats);
      for (double& time : times)
        time = graph.timeMicroseconds() / static_cast<double>(rotation_.calls());
      tried_.push_back(schedule);
      results_.push_back({kernel_, describe(schedule, runtime_), median(times)});
      if (results_.size() > 1 && results_.back().microseconds * least_gain >= best_microseconds_)
        continue;
      best_ = schedule;
      best_microseconds_ = results_.back().microseconds;
    }
  }

  Rotation& rotation_;
  int kernel_;
  RuntimeInfo runtime_;
  AnySchedule best_;
  double best_microseconds_ = 0;
  std::vector<AnySchedule> tried_;
  std::vector<TunedSchedule> results_;
};

}  // namespace

std::vector<TunedSchedule> tuneSchedules(Rotation& rotation) {
  std::vector<std::pair<AnySchedule, RuntimeInfo>> chosen;
  rotation.plan([&](AnySchedule& schedule, const RuntimeInfo& runtime) {
    llvm::erase_if(chosen,
                   [&](const auto& known) { return keyOf(known.second) == keyOf(runtime); });
    chosen.emplace_back(schedule, runtime);
  });
  int64_t most_bytes = 0;
  for (const auto& [schedule, runtime] : chosen) most_bytes = std::max(most_bytes, runtime.bytes);
  std::vector<TunedSchedule> results;
  for (const auto& [kernel, choice] : llvm::enumerate(chosen)) {
    const auto& [schedule, runtime] = choice;
    // The others are lost in the noise of the largest.
    if (runtime.bytes * 100 >= most_bytes)
      llvm::append_range(results,
                         Climber(rotation, static_cast<int>(kernel), schedule, runtime).run());
  }
  return results;
}

}  // namespace fusewright
