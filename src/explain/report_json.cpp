#include "explain/report.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace fusewright {

using llvm::json::Array;
using llvm::json::Object;
using Json = llvm::json::Value;

/// A path need not be UTF-8, as JSON must.
static std::string pathText(const std::string& path) {
  return llvm::json::isUTF8(path) ? path : llvm::json::fixUTF8(path);
}

// llvm::json finds these by argument-dependent lookup, which an unnamed namespace would defeat.

static Json toJSON(const AccessReport& access) {
  return Object{{"kind", access.kind},
                {"tensor", access.tensor},
                {"bytes", access.bytes},
                {"vector_width", access.vector_width},
                {"staged", access.staged}};
}

static Json toJSON(const RefusalReport& refusal) {
  return Object{{"scheduler", refusal.scheduler}, {"reason", refusal.reason}};
}

static Json toJSON(const KernelReport& kernel) {
  return Object{{"segment", kernel.segment},
                {"launch", kernel.launch},
                {"scheduler", kernel.scheduler},
                {"schedule", kernel.schedule},
                {"blocks", kernel.blocks},
                {"threads", kernel.threads},
                {"index_bits", kernel.index_bits},
                {"bytes", kernel.bytes},
                {"registers", kernel.registers},
                {"spilled_bytes", kernel.spilled_bytes},
                {"accesses", kernel.accesses},
                {"refusals", kernel.refusals},
                {"name", kernel.name}};
}

static Json toJSON(const SegmentReport& segment) {
  return Object{{"ops", segment.ops},
                {"results", segment.results},
                {"sources", Array(llvm::map_range(segment.sources, pathText))}};
}

static Json toJSON(const CutReport& cut) {
  return Object{{"segments", Array{cut.first, cut.second}},
                {"value", cut.value},
                {"reason", cut.reason},
                {"source", pathText(cut.source)}};
}

static Json toJSON(const TunedSchedule& tried) {
  return Object{{"kernel", tried.kernel},
                {"schedule", tried.schedule},
                {"us", tried.microseconds},
                {"chosen", tried.is_chosen}};
}

static Json toJSON(const KernelTime& kernel) {
  return Object{
      {"name", kernel.name}, {"result", pathText(kernel.result)}, {"us", kernel.microseconds}};
}

static Json toJSON(const BenchResult& result) {
  return Object{{"fusion", result.name},
                {"device", result.device},
                {"bytes", result.bytes},
                {"rotated_bytes", result.rotated_bytes},
                {"us", result.microseconds},
                {"gb_per_s", result.gigabytesPerSecond()},
                {"copy_us", result.copy_microseconds},
                {"of_copy", result.ofCopy()},
                {"schedules", result.schedules},
                {"kernels", result.kernels}};
}

static std::string indented(const Json& value) {
  return llvm::formatv("{0:2}\n", value);
}

std::string asJson(const Report& report) {
  Object sizes;
  for (const auto& [name, value] : report.sizes) sizes[name] = value;
  Object ranges;
  for (const auto& [name, range] : report.ranges)
    ranges[name] = Object{{"low", range.low}, {"high", range.high}, {"unit", range.unit}};
  return indented(Object{{"fusion", report.fusion},
                         {"device", report.device},
                         {"arch", report.arch},
                         {"sizes", std::move(sizes)},
                         {"ranges", std::move(ranges)},
                         {"bytes", report.bytes},
                         {"least_bytes", report.least_bytes},
                         {"arena_bytes", report.arena_bytes},
                         {"live_bytes", report.live_bytes},
                         {"slow_paths", report.slow_paths},
                         {"segments", report.segments},
                         {"kernels", report.kernels},
                         {"times", report.times},
                         {"cuts", report.cuts}});
}

std::string asJson(const std::vector<BenchResult>& results) {
  return indented(results);
}

}  // namespace fusewright
