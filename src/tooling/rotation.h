// Times a fusion on several sets of inputs and outputs in turn, so that no call finds its data in
// L2.
#pragma once

#include "cuda/captured_graph.h"
#include "execute/bound_call.h"
#include "tooling/tooling.h"

namespace fusewright {

class Rotation {
 public:
  /// `bytes` is what one call reads and writes.
  Rotation(CudaDevice& device, const Fusion& fusion, const Call& call, int64_t bytes);

  CudaDevice& device() const { return device_; }
  int64_t sets() const { return std::ssize(inputs_); }
  /// The number of calls in a captured graph.
  int64_t calls() const;

  Plan plan(const Rescheduler& reschedule = nullptr) const;
  std::unique_ptr<BoundCall> load(Plan plan) const;
  /// Captures a CUDA graph of the calls. It is valid until the next capture.
  CapturedGraph capture(const BoundCall& bound);

  void* firstInput(int64_t call) const {
    return std::get<Tensor>(inputs_[call % sets()][0]).data();
  }
  void* firstOutput(int64_t call) const { return memory_[call % sets()].get(); }

 private:
  CudaDevice& device_;
  DeviceInfo info_;
  Program program_;
  Binding binding_;
  std::vector<std::vector<Argument>> inputs_;
  std::vector<std::shared_ptr<void>> memory_;
  std::shared_ptr<int32_t> error_flag_;
};

/// How many copies of a call's memory keep it out of the caches.
int64_t setsToRotate(int64_t bytes);

double median(std::vector<double> times);

}  // namespace fusewright
