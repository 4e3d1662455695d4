#include "schedule/any_schedule.h"

#include "schedule/alternatives.h"
#include "schedule/cost.h"
#include "schedule/main_loops.h"
#include "schedule/validity.h"

namespace fusewright {

std::optional<std::string> whyInvalid(const AnySchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  if (std::holds_alternative<Schedule>(schedule) && runtime.hasProduct())
    return "a product needs tiles or a library";
  return std::visit([&](const auto& held) { return whyInvalid(held, runtime, device); }, schedule);
}

double estimateNanoseconds(const AnySchedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  return std::visit([&](const auto& held) { return estimateNanoseconds(held, runtime, device); },
                    schedule);
}

std::string describe(const AnySchedule& schedule, const RuntimeInfo& runtime) {
  return std::visit([&](const auto& held) { return describe(held, runtime); }, schedule);
}

std::vector<AnySchedule> neighboursOf(const AnySchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  std::vector<AnySchedule> neighbours;
  if (const auto* plain = std::get_if<Schedule>(&schedule))
    llvm::append_range(neighbours, neighboursOf(*plain, runtime, device));
  if (const auto* tiled = std::get_if<TileSchedule>(&schedule))
    llvm::append_range(neighbours, neighboursOf(*tiled, runtime, device));
  return neighbours;
}

bool needsMoreLaunches(const AnySchedule& schedule, const RuntimeInfo& runtime) {
  if (const auto* plain = std::get_if<Schedule>(&schedule)) return !plain->finishes(runtime);
  if (const auto* tiled = std::get_if<TileSchedule>(&schedule))
    return tiled->splits > 1 || (tiled->epilogue && !tiled->epilogue->finishes(runtime));
  return false;
}

}  // namespace fusewright
