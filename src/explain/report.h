// What `explain` reports, as plain data for any renderer. Exported, and not installed.
#pragma once

#include <string>
#include <vector>

#include "tooling/tooling.h"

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
  /// What a profiler calls its launch. A GPU's libraries name their kernels themselves.
  std::string name;
  int segment = 0;
  /// The number of its launch, which small independent kernels share.
  int launch = 0;
  std::string scheduler;
  std::string schedule;
  /// 0 for a library's kernel, which has no source either.
  int64_t blocks = 0;
  int threads = 0;
  int index_bits = 0;
  int64_t bytes = 0;
  /// The registers of a thread, and the bytes that it spills. Both are 0 on a CPU.
  int registers = 0;
  int spilled_bytes = 0;
  std::vector<AccessReport> accesses;
  std::vector<RefusalReport> refusals;
  /// CUDA or LLVM IR.
  std::string source;
};

/// A node of the rewritten graph.
struct ValueReport {
  /// May be empty, and is any text.
  std::string name;
  /// The name of its op or, for a constant, its value.
  std::string op;
  std::string type;
  /// Its source line, or 0 if it has none.
  int line = 0;
  std::vector<int> operands;
};

struct SegmentReport {
  std::vector<std::string> ops;
  std::vector<std::string> results;
  /// Indices into Report::values: all that the segment computes, and what it writes to memory.
  std::vector<int> values;
  std::vector<int> stored;
  /// Where its ops were written: for each file, such as "model.py:4, 7".
  std::vector<std::string> sources;
};

struct CutReport {
  int first = 0;
  int second = 0;
  std::string value;
  std::string reason;
  /// Where the value is computed, or an input is read, such as "model.py:4". It may be empty.
  std::string source;
};

/// The multiples of `unit` from `low` to `high`.
struct RangeReport {
  int64_t low = 0;
  int64_t high = 0;
  int64_t unit = 1;
};

struct Report {
  std::string fusion;
  std::string device;
  std::string arch;
  Sizes sizes;
  /// The size class that the plan serves. Empty for an exact plan.
  std::map<std::string, RangeReport> ranges;
  int64_t bytes = 0;
  int64_t least_bytes = 0;
  /// The size of the arena that a model's intermediates share, and the most bytes alive in it at
  /// once.
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;
  int launches = 0;
  /// The time of each launch. It is empty unless the call was timed.
  std::vector<KernelTime> times;
  /// A sentence for each op that was left on a slow path, such as a product that no library takes.
  std::vector<std::string> slow_paths;
  std::vector<ValueReport> values;
  std::vector<SegmentReport> segments;
  std::vector<KernelReport> kernels;
  std::vector<CutReport> cuts;
};

FUSEWRIGHT_API Report explain(const Fusion& fusion, const Call& call, const Chip& chip);
/// Explains the plan that `run` would use for these arguments, on their device and with their
/// layouts. It reads no data, and works on a library thread, so it can be interrupted.
FUSEWRIGHT_API Report explainRun(const Fusion& fusion, const std::vector<Argument>& arguments,
                                 const RunOptions& options);
FUSEWRIGHT_API std::string asText(const Report& report);
FUSEWRIGHT_API std::string asJson(const Report& report);
FUSEWRIGHT_API std::string asHtml(const Report& report);

}  // namespace fusewright
