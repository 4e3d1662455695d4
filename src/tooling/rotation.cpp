#include "tooling/rotation.h"

#include "execute/error_flags.h"
#include "tooling/planned_call.h"
#include "tooling/run_call.h"

namespace fusewright {
namespace {

// Eight times the largest L2 cache.
constexpr int64_t rotated_bytes = 400'000'000;
constexpr int64_t max_sets = 256;
// Each timed replay has at least this many calls, so that the gaps between them count.
constexpr int64_t min_calls = 4;

}  // namespace

Rotation::Rotation(CudaDevice& device, const Fusion& fusion, const Call& call, int64_t bytes)
    : device_(device),
      info_(infoOf(Chip(), call.batch_invariant)),
      program_(programFor(fusion.graph(), info_, call.arguments, call.sizes)),
      binding_(bindArguments(program_.graph, call.arguments, call.sizes)),
      error_flag_(device.allocateHostWords(error_flag_words)) {
  for (int64_t set = setsToRotate(bytes); set > 0; --set)
    inputs_.push_back(argumentsAt(call, device));
}

int64_t Rotation::calls() const {
  return sets() * ceilDiv(min_calls, sets());
}

Plan Rotation::plan(const Rescheduler& reschedule) const {
  const auto emit = [](const Plan& class_plan) { tryToEmit(class_plan, Chip()); };
  return choosePlan(program_, binding_, factsOf(program_.graph, inputs_[0], device_.place()), info_,
                    {.emit = emit, .reschedule = reschedule});
}

std::unique_ptr<BoundCall> Rotation::load(Plan plan) const {
  return std::make_unique<BoundCall>(program_, std::move(plan), binding_, device_);
}

CapturedGraph Rotation::capture(const BoundCall& bound) {
  // A capture may not allocate, so a first run of each call gets the memory that it then reuses.
  // The old memory stays until then, or the driver's pool would give it back to the system.
  const std::vector<std::shared_ptr<void>> old = std::exchange(memory_, {});
  RunOptions options;
  options.allocate = [&](int64_t bytes) {
    return memory_.emplace_back(device_.allocate(bytes, nullptr));
  };
  for (const std::vector<Argument>& arguments : inputs_)
    bound.run(arguments, options, error_flag_.get());
  device_.synchronize(nullptr);

  size_t next = 0;
  options.allocate = [&](int64_t) { return memory_[next++ % memory_.size()]; };
  return {device_, [&](Stream stream) {
            options.stream = stream;
            for (int64_t number = 0; number < calls(); ++number)
              bound.run(inputs_[number % sets()], options, error_flag_.get());
          }};
}

int64_t setsToRotate(int64_t bytes) {
  return std::min(ceilDiv(rotated_bytes, bytes), max_sets);
}

double median(std::vector<double> times) {
  llvm::sort(times);
  return times[times.size() / 2];
}

}  // namespace fusewright
