// A block is one thread, and runs each operation only in the loops that it varies with. So the
// schedule says exactly how often an operation runs.
#include "schedule/cpu_cost.h"

namespace fusewright {
namespace {

/// How many times the kernel runs an operation that varies with `axes`, on a number or a vector.
double countRuns(const Schedule& schedule, const RuntimeInfo& runtime, Dependencies axes) {
  double runs = 1;
  for (const AxisGroup& group : schedule.groups) {
    const bool varies = (group.axisSet() & axes) != 0;
    const int64_t vectors = ceilDiv(runtime.points(group.axes), int64_t{group.vector});
    runs *= static_cast<double>(varies ? vectors : schedule.clusters(group, runtime));
  }
  return runs;
}

/// The axes along which the lanes of one vector may differ.
Dependencies axesOfLanes(const AxisGroup& first, const RuntimeInfo& runtime) {
  if (first.vector == 1) return 0;
  const bool stays_in_row = runtime.extents[first.axes[0]] % first.vector == 0;
  return stays_in_row ? bit(first.axes[0]) : first.axisSet();
}

/// Whether no vector instruction can serve the access, as it is a gather or has a long stride.
bool goesByLane(const AccessInfo& access, const Schedule& schedule) {
  // Vector loads and shuffles serve a stride up to this.
  constexpr int64_t max_shuffled_stride = 4;
  const AxisGroup& first = schedule.groups[0];
  if (first.vector == 1 || llvm::is_contained(schedule.staged, access.operation)) return false;
  const int axis = first.axes[0];
  const bool gathers = access.indirect && (access.irregular & bit(axis)) != 0;
  return gathers || std::abs(access.strides[axis]) > max_shuffled_stride;
}

}  // namespace

double countCpuInstructions(const Schedule& schedule, const RuntimeInfo& runtime,
                            const DeviceInfo& device) {
  const AxisGroup& first = schedule.groups[0];
  const int per_register = device.vector_bytes / static_cast<int>(sizeof(float));
  const int per_vector = std::max(first.vector, per_register);
  // A core issues about twice as many instructions on numbers as on registers.
  const int per_number = per_register / 2;
  // A lane takes one instruction each for its address, its element and its place in the vector.
  const int per_lane = 3 * per_number;

  double total = 0;
  for (const auto& [axes, cost] : runtime.work) {
    const bool has_lanes = (axes & axesOfLanes(first, runtime)) != 0;
    total += countRuns(schedule, runtime, axes) * cost * (has_lanes ? per_vector : per_number);
  }
  for (const AccessInfo& access : runtime.accesses) {
    if (goesByLane(access, schedule))
      total += countRuns(schedule, runtime, access.axes) * first.vector * per_lane;
  }
  return total;
}

}  // namespace fusewright
