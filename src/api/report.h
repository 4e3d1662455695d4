// What `explain` reports, as plain data for any renderer. Exported for the CLI, and not installed.
#pragma once

#include <string>
#include <vector>

#include "api/tooling.h"

namespace fusewright {

struct AccessReport {
  std::string kind;
  std::string tensor;
  int64_t bytes = 0;
  int vector_width = 1;
  bool staged = false;
};

struct RefusalReport {
  std::string scheduler;
  std::string reason;
};

struct KernelReport {
  int segment = 0;
  /// Small independent kernels share one.
  int launch = 0;
  std::string scheduler;
  std::string schedule;
  int64_t blocks = 0;
  int threads = 0;
  int index_bits = 0;
  int64_t bytes = 0;
  /// 0 on a CPU.
  int registers = 0;
  int spilled_bytes = 0;
  std::vector<AccessReport> accesses;
  std::vector<RefusalReport> refusals;
};

struct SegmentReport {
  std::vector<std::string> ops;
  std::vector<std::string> results;
};

struct CutReport {
  int first = 0;
  int second = 0;
  std::string value;
  std::string reason;
};

struct Report {
  std::string fusion;
  std::string device;
  std::string arch;
  Sizes sizes;
  int64_t bytes = 0;
  int64_t least_bytes = 0;
  int launches = 0;
  std::vector<SegmentReport> segments;
  std::vector<KernelReport> kernels;
  std::vector<CutReport> cuts;
};

FUSEWRIGHT_API Report explain(const Fusion& fusion, const Call& call, const Chip& chip);
FUSEWRIGHT_API std::string asText(const Report& report);
FUSEWRIGHT_API std::string asJson(const Report& report);

}  // namespace fusewright
