// No reduction: all axes are flattened into one run.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> schedulePointwise(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (std::optional<Refusal> refusal = whyNotElementwise(runtime)) return *refusal;

  AxisGroup all{.axes = runtime.order,
                .vector = chooseVector(runtime, runtime.order),
                .threads = small_block};
  // A thread spends about half its life computing and storing, with no load in flight.
  all.unroll = vectorsInFlight(runtime, device, all.vector, device.threads_per_sm / 2);
  // Small work is better spread over all SMs.
  const int64_t points = runtime.points(all.axes);
  while (all.unroll > 1 && points / all.tile() < int64_t{4} * device.sm_count) all.unroll /= 2;
  return Schedule{.groups = {all}};
}

}  // namespace fusewright
