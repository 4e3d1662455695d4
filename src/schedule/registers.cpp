// A thread's registers are the sum of:
//
//   - a fixed number for addresses, predicates and whatever is one value for the whole thread;
//   - the states of its reductions;
//   - its share of the small operands, such as a norm's weight;
//   - its share of the large operands or, if that is more, of the values that are made from them
//     and kept until a reduction has its result;
//   - in a loop, its counter and the vectors on their way to a store.
#include "schedule/registers.h"

#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

constexpr int register_bytes = 4;
constexpr int max_thread_registers = 255;

// These two are fitted to ptxas's counts for sm_90.
constexpr int fixed_registers = 16;
constexpr int loop_registers = 4;

int registersFor(int bytes) {
  return (bytes + register_bytes - 1) / register_bytes;
}

/// The elements that one thread holds of some value: `vectors` vectors of `lanes` elements.
struct ThreadShare {
  int lanes = 1;
  int vectors = 1;

  int elements() const { return lanes * vectors; }
  /// The lanes of a vector share registers, but two vectors never do.
  int vectorRegisters(int element_bytes) const { return registersFor(lanes * element_bytes); }
  int registers(int element_bytes) const { return vectors * vectorRegisters(element_bytes); }
};

class RegisterCounter {
 public:
  RegisterCounter(const Schedule& schedule, const RuntimeInfo& runtime)
      : schedule_(schedule),
        runtime_(runtime),
        looped_axes_(schedule.steps(runtime) > 1 ? schedule.looped()->axisSet() : 0),
        tile_(shareOf(~Dependencies{0})) {}

  int total() const {
    const int large = std::max({largeLoads(), keptRow(), scannedValues()});
    return fixed_registers + states() + smallLoads() + large + loopOverhead();
  }

 private:
  /// The share of a value that varies with these axes.
  ThreadShare shareOf(Dependencies axes) const {
    ThreadShare share;
    for (const AxisGroup& group : schedule_.groups) {
      if ((group.axisSet() & axes) == 0) continue;
      if (variesAmongLanes(axes, group)) share.lanes *= group.vector;
      share.vectors *= group.unroll;
    }
    return share;
  }

  /// If vectors divide the group's innermost axis, their lanes differ along no other axis.
  bool variesAmongLanes(Dependencies axes, const AxisGroup& group) const {
    const int innermost = group.axes[0];
    return (axes & bit(innermost)) != 0 || runtime_.extents[innermost] % group.vector != 0;
  }

  /// Whether the load's vectors are misaligned, so that it reads the aligned packets around them.
  bool needsCover(const AccessInfo& load) const {
    const AxisGroup& first = schedule_.groups[0];
    if (load.is_store || first.vector == 1 || first.axes.empty()) return false;
    if (load.strides[first.axes[0]] != 1 || load.operation == schedule_.skewed_for) return false;
    const int full_width = std::min(first.vector, max_access_bytes / load.element_bytes);
    return schedule_.skewed_for >= 0 || runtime_.vectorWidth(load, first.axes) < full_width;
  }

  int loadRegisters(const AccessInfo& load) const {
    const ThreadShare share = shareOf(load.axes);
    const int vector = share.vectorRegisters(load.element_bytes);
    const int extra_packet = std::min(vector, max_access_bytes / register_bytes);
    return share.vectors * (needsCover(load) ? vector + extra_packet : vector);
  }

  bool variesWithAllAxes(const AccessInfo& access) const {
    return runtime_.axesIn(~access.axes).empty();
  }

  /// All of a pass's loads are in flight at once.
  int largeLoads() const {
    int registers = 0;
    for (const AccessInfo& access : runtime_.accesses) {
      if (!access.is_store && variesWithAllAxes(access)) registers += loadRegisters(access);
    }
    return registers;
  }

  int smallLoads() const {
    // ptxas moves about half of the late loads up, ahead of their uses.
    const bool are_late = schedule_.packs && !schedule_.loads_early;
    int registers = 0;
    for (const AccessInfo& load : runtime_.accesses) {
      const ThreadShare share = shareOf(load.axes);
      if (load.is_store || variesWithAllAxes(load) || share.elements() == 1) continue;
      // What is the same at every step is loaded and widened once, before the loop.
      const bool is_hoisted = looped_axes_ != 0 && (load.axes & looped_axes_) == 0;
      if (is_hoisted)
        registers += share.registers(std::max(load.element_bytes, register_bytes));
      else
        registers += are_late ? loadRegisters(load) / 2 : loadRegisters(load);
    }
    return registers;
  }

  /// If the loop runs along the row, the row is in shared memory or is read again.
  int keptRow() const {
    if (runtime_.sweeps == 1 || (looped_axes_ & runtime_.reduced) != 0) return 0;
    return tile_.registers(schedule_.packs ? runtime_.waiting_bytes : runtime_.unpacked_bytes);
  }

  /// A scan has its elements and their prefixes at once.
  int scannedValues() const {
    int registers = 0;
    for (const ReductionInfo& scan : runtime_.reductions) {
      if (scan.is_scan) registers += 2 * tile_.registers(scan.state_bytes);
    }
    return registers;
  }

  int states() const {
    int registers = 0;
    for (const ReductionInfo& reduction : runtime_.reductions) {
      const int count = shareOf(reduction.axes).elements();
      if (count == 1) continue;
      // Each step has a state for its batch of elements, beside the running one.
      const bool has_batch_state = reduction.surveys && (reduction.along & looped_axes_) != 0;
      const int copies = has_batch_state ? 2 : 1;
      registers += count * copies * registersFor(reduction.state_bytes);
    }
    return registers;
  }

  int loopOverhead() const {
    if (looped_axes_ == 0) return 0;
    int registers = loop_registers;
    for (const AccessInfo& access : runtime_.accesses) {
      if (access.is_store && (access.axes & looped_axes_) != 0)
        registers += shareOf(access.axes).vectorRegisters(access.element_bytes);
    }
    // The elements that are being shifted out of a cover take a register each.
    const auto needs_cover = [&](const AccessInfo& access) { return needsCover(access); };
    if (llvm::any_of(runtime_.accesses, needs_cover)) registers += tile_.lanes;
    return registers;
  }

  const Schedule& schedule_;
  const RuntimeInfo& runtime_;
  /// The axes of the serial loop, or none if it has only one step.
  Dependencies looped_axes_;
  /// The share of a value that varies with every axis.
  ThreadShare tile_;
};

}  // namespace

int estimateRegisters(const Schedule& schedule, const RuntimeInfo& runtime) {
  return RegisterCounter(schedule, runtime).total();
}

int registerBudget(int threads, const DeviceInfo& device) {
  const int share = device.registers_per_sm / threads;
  return std::min(share / register_granularity * register_granularity, max_thread_registers);
}

int threadsPerSm(int registers, const DeviceInfo& device) {
  // What exceeds a thread's limit is spilled to memory.
  const int used = std::min(registers, max_thread_registers);
  const auto allocated = static_cast<int>(llvm::alignTo(used, register_granularity));
  return std::min(device.threads_per_sm, device.registers_per_sm / allocated);
}

int threadsInOneWave(int registers, const DeviceInfo& device) {
  // The estimate is not exact, so occupancy goes in coarse steps: 64, 80, 128 or 255 registers.
  constexpr int step = 256;
  const int threads = threadsPerSm(registers, device) / step * step;
  // Half of an SM's threads keep DRAM busy, and more blocks would only leave more partial results.
  return std::min(threads, device.threads_per_sm / 2);
}

int largestUnroll(Schedule schedule, size_t group, int budget, const RuntimeInfo& runtime) {
  int& unroll = schedule.groups[group].unroll;
  // A value that takes no register, such as an index, must not make the search endless.
  for (unroll = 2; unroll <= budget; ++unroll) {
    if (estimateRegisters(schedule, runtime) > budget) break;
  }
  return unroll - 1;
}

}  // namespace fusewright
