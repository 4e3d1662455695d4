#include "lower/split_matmul.h"

#include "lower/split_rows.h"

namespace fusewright {

std::vector<Stage> splitMatmul(const IterationSpace& space, const RuntimeInfo& runtime,
                               const TileSchedule& schedule, BufferId& next_buffer) {
  std::vector<Stage> stages =
      splitIntoStages(space, runtime, schedule.epilogue.value(), next_buffer);
  TileSchedule first = schedule;
  first.epilogue = std::get<Schedule>(stages[0].schedule.value());
  stages[0].schedule = std::move(first);
  return stages;
}

}  // namespace fusewright
