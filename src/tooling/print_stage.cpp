// Shows what each stage of the compiler makes of a call, up to the Kernel IR.
#include <fmt/ranges.h>

#include "indexing/print_space.h"
#include "ir/print_graph.h"
#include "llvm/ADT/StringExtras.h"
#include "lower/print_kernel.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

/// Leaves out the graph of a pass that has changed nothing.
std::string passesText(const Graph& written, const Call& call, const DeviceInfo& device) {
  std::string last = GraphPrinter(written).graphText();
  std::string text = "# as written\n" + last;
  const auto observe = [&](std::string_view pass, const Graph& graph) {
    std::string next = GraphPrinter(graph).graphText();
    text += fmt::format("\n# after '{}'{}", pass, next == last ? ": no change\n" : "\n" + next);
    last = std::move(next);
  };
  programFor(written, device, call.arguments, call.sizes, observe);
  return text;
}

std::string programText(const Program& program) {
  std::string text;
  for (const SizeGuard& guard : program.guards.guards())
    text += fmt::format("# assumes {} <= {}\n", guard.left.str(), guard.right.str());
  return text + GraphPrinter(program.graph).graphText();
}

/// A line for each named size of a class plan.
std::string sizeClassText(const Plan& plan) {
  std::string text;
  for (const auto& [name, range] : plan.ranges()) {
    if (range.low == range.high) {
      text += fmt::format("# for {} = {}\n", name, range.low);
      continue;
    }
    text += fmt::format("# for {} from {} to {}, tuned for {}", name, range.low, range.high,
                        plan.binding.sizes.at(name));
    if (range.unit > 1)
      text += fmt::format(", in steps of {0}; below, {1} stands for {1} / {0}", range.unit, name);
    text += "\n";
  }
  return text;
}

std::string segmentsText(const Graph& graph, const Plan& plan) {
  const Segmentation& segmentation = plan.segmentation;
  const GraphPrinter printer(graph);
  const auto name_of = [&](NodeId id) { return printer.nameOf(id); };
  std::string text;
  for (const auto& [number, segment] : llvm::enumerate(segmentation.segments)) {
    const bool is_call = plan.isCall(static_cast<int>(number), graph);
    text += fmt::format("segment {}{}\n", number, is_call ? ", a call" : "");
    for (const NodeId id : segment.nodes) text += fmt::format("  {}\n", printer.nodeText(id));
    text +=
        fmt::format("  store {}\n", llvm::join(llvm::map_range(segment.results, name_of), ", "));
  }
  for (const Cut& cut : segmentation.cuts) {
    text += fmt::format("# segments {} and {} share {}, but {}\n", cut.first, cut.second,
                        printer.nameOf(cut.value), cut.refusal.detail);
  }
  return text;
}

std::string scheduleText(const Choice& choice, const RuntimeInfo& runtime,
                         const DeviceInfo& device) {
  std::string text = fmt::format("  scheduler: {}\n", choice.scheduler);
  const std::string description = describe(choice.schedule, runtime);
  for (const llvm::StringRef part : llvm::split(description, "; "))
    text += "  " + part.str() + "\n";
  const double microseconds = estimateNanoseconds(choice.schedule, runtime, device) / 1e3;
  return text + fmt::format("  cost: {:.0f} us\n", microseconds);
}

std::string kernelStageText(const Step& step, const DeviceInfo& device, CompilerStage stage) {
  const std::string& name = step.kernel.name;
  if (stage == CompilerStage::Space)
    return fmt::format("space of {}\n{}", name, printSpace(step.space));
  if (stage == CompilerStage::Schedule)
    return fmt::format("schedule of {}\n{}", name,
                       scheduleText({step.scheduler, step.schedule}, step.runtime, device));
  return fmt::format("kernel {}\n{}", name, printKernel(step.kernel));
}

}  // namespace

std::string printStage(const Fusion& fusion, const Call& call, const Chip& chip,
                       CompilerStage stage) {
  // The first two stages must print even for a graph that cannot be planned.
  const DeviceInfo device = infoOf(chip, call.batch_invariant);
  if (stage == CompilerStage::Passes) return passesText(fusion.graph(), call, device);
  if (stage == CompilerStage::Graph)
    return programText(programFor(fusion.graph(), device, call.arguments, call.sizes));

  const PlannedCall planned(fusion, call, chip);
  if (stage == CompilerStage::Segments) return segmentsText(planned.program.graph, planned.plan);
  std::vector<std::string> kernels;
  for (const Step& step : planned.plan.steps)
    kernels.push_back(kernelStageText(step, device, stage));
  for (const auto& [segment, step] : planned.plan.library_steps) {
    if (stage != CompilerStage::Schedule) break;
    kernels.push_back(fmt::format("schedule of segment {}\n{}", segment,
                                  scheduleText(step.choice, step.runtime, device)));
  }
  return sizeClassText(planned.plan) + llvm::join(kernels, "\n");
}

}  // namespace fusewright
