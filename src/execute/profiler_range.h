// An NVTX range, which Nsight shows around the work that is queued while it lives.
#pragma once

#include <string>

namespace fusewright {

/// Without a profiler it costs a test of one pointer.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

}  // namespace fusewright
