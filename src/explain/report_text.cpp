#include <fmt/ranges.h>

#include "explain/report_parts.h"
#include "support/counted.h"

namespace fusewright {

std::string bytesText(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return fmt::format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.1f} MB", amount / 1e6);
  return amount >= 1e3 ? fmt::format("{:.1f} kB", amount / 1e3) : fmt::format("{} B", bytes);
}

std::string callText(const Report& report) {
  std::string text = fmt::format("{} on {} ({})", report.fusion, report.device, report.arch);
  for (const auto& [name, value] : report.sizes) text += fmt::format(", {} = {}", name, value);
  return text;
}

std::string totalsText(const Report& report) {
  const std::string arena =
      report.arena_bytes == 0
          ? ""
          : fmt::format(", an arena of {} (alive at once: {})", bytesText(report.arena_bytes),
                        bytesText(report.live_bytes));
  return fmt::format("{}, {}, {} moved (inputs and outputs: {}){}",
                     counted(report.segments.size(), "segment"),
                     counted(report.kernels.size(), "kernel"), bytesText(report.bytes),
                     bytesText(report.least_bytes), arena);
}

std::string timeText(const Report& report, double microseconds) {
  double total = 0;
  for (const KernelTime& launch : report.times) total += launch.microseconds;
  return fmt::format("{:.1f} us, {:.1f}% of all kernels", microseconds,
                     total > 0 ? 100 * microseconds / total : 0);
}

std::string launchText(const Report& report, const KernelReport& kernel) {
  std::string text = kernel.blocks > 0 ? counted(kernel.blocks, "block") : "one call";
  if (kernel.threads > 1) {
    text += fmt::format(" of {} threads, {}-bit indices, {} registers, {} spilled", kernel.threads,
                        kernel.index_bits, kernel.registers, bytesText(kernel.spilled_bytes));
  }
  text += fmt::format(", {} moved", bytesText(kernel.bytes));
  if (report.times.empty()) return text;
  return text + ", " + timeText(report, report.times.at(kernel.launch).microseconds);
}

std::string kernelTitle(const KernelReport& kernel) {
  return fmt::format("{}, in launch {}{}", kernel.scheduler, kernel.launch,
                     kernel.name.empty() ? "" : ", " + kernel.name);
}

std::string sharedValueText(const CutReport& cut) {
  return cut.source.empty() ? cut.value : fmt::format("{} at {}", cut.value, cut.source);
}

static std::string segmentText(const Report& report, int number) {
  const SegmentReport& segment = report.segments[number];
  const std::string results = fmt::to_string(fmt::join(segment.results, ", "));
  std::string text =
      fmt::format("segment {} writes {}\n  ops: {}\n", number,
                  results.empty() ? "nothing" : results, fmt::join(segment.ops, " "));
  if (const ValueReport& first = report.values[segment.values[0]]; first.op == "opaque")
    text += fmt::format("  the host runs '{}'\n", first.name);
  for (const std::string& source : segment.sources) text += fmt::format("  from {}\n", source);
  return text;
}

static std::string kernelText(const Report& report, size_t number) {
  const KernelReport& kernel = report.kernels[number];
  std::string text = fmt::format("  kernel {}: {}\n    {}\n    {}\n", number, kernelTitle(kernel),
                                 kernel.schedule, launchText(report, kernel));
  for (const AccessReport& access : kernel.accesses) {
    text += fmt::format("    {} {}: {}{}{}\n", access.kind, access.tensor, bytesText(access.bytes),
                        kernel.blocks > 0 ? fmt::format(", {} wide", access.vector_width) : "",
                        access.staged ? ", staged" : "");
  }
  for (const RefusalReport& refusal : kernel.refusals)
    text += fmt::format("    not {}: {}\n", refusal.scheduler, refusal.reason);
  return text;
}

std::string asText(const Report& report) {
  std::string text = fmt::format("{}\n{}\n", callText(report), totalsText(report));
  if (report.ranges.empty() && !report.sizes.empty()) text += "the plan is for these sizes alone\n";
  for (const auto& [name, range] : report.ranges) {
    text += fmt::format("the plan serves {} from {} to {}{}\n", name, range.low, range.high,
                        range.unit > 1 ? fmt::format(" in steps of {}", range.unit) : "");
  }
  for (const std::string& line : report.slow_paths) text += line + "\n";
  size_t next_kernel = 0;
  for (int number = 0; number < std::ssize(report.segments); ++number) {
    text += "\n" + segmentText(report, number);
    for (; next_kernel < report.kernels.size() && report.kernels[next_kernel].segment == number;
         ++next_kernel)
      text += kernelText(report, next_kernel);
  }
  if (!report.cuts.empty()) text += "\nmerges refused\n";
  for (const CutReport& cut : report.cuts)
    text += fmt::format("  segments {} and {}, which share {}: {}\n", cut.first, cut.second,
                        sharedValueText(cut), cut.reason);
  return text;
}

}  // namespace fusewright
