// Says how a call is cut and scheduled, and why.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "api/call_arguments.h"
#include "api/cpu_back_end.h"
#include "cuda/nvrtc.h"
#include "execute/kernel_observer.h"
#include "execute/planner.h"
#include "explain/report.h"
#include "ir/print_graph.h"
#include "llvm/ADT/STLExtras.h"
#include "lower/lanes.h"
#include "plan/arena.h"
#include "schedule/library.h"
#include "support/dtype.h"
#include "support/library_thread.h"
#include "support/shape.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

/// A CPU needs no alignment, so only an access that is scattered goes element by element.
int cpuWidthOf(const Kernel& kernel, const Statement& access) {
  if ((access.loops & kernel.lanes) == 0) return 1;
  const Loop& lanes = kernel.loops[std::countr_zero(kernel.lanes)];
  const bool is_wide = access.across != 0 || findPlaces(access.operation.index, *lanes.variable);
  return is_wide ? static_cast<int>(lanes.count.value) : 1;
}

/// The most elements that one instruction moves.
int widthOf(const Kernel& kernel, const AccessInfo& access) {
  const auto kind = access.is_store ? Operation::Kind::Store : Operation::Kind::Load;
  int width = 1;
  for (const Statement& statement : kernel.statements) {
    const Operation& operation = statement.operation;
    if (operation.kind != kind || statement.kind == Statement::Kind::Prefetch ||
        operation.buffer < 0 || kernel.buffers[operation.buffer].id != access.buffer)
      continue;
    if (kernel.isForCpu()) return cpuWidthOf(kernel, statement);
    if (statement.kind == Statement::Kind::LoadCover)
      width = std::max(width, kernel.variables[statement.result].cover->width);
    else if (statement.kind == Statement::Kind::StoreRecords)
      width = std::max(width, statement.packet);
    else
      width = std::max(width, statement.width);
  }
  return width;
}

std::vector<AccessReport> accessesOf(const Graph& graph, const Step& step,
                                     const RuntimeInfo& runtime) {
  std::vector<AccessReport> accesses;
  const auto* plain = std::get_if<Schedule>(&step.schedule);
  if (const std::optional<FusedMatmul>& matmul = step.space.matmul) {
    std::set<BufferId> listed;
    for (const int number : matmul->operandBuffers()) {
      const Buffer& buffer = step.space.buffers[number];
      // Several panels may read parts of one weight.
      if (!listed.insert(buffer.id).second) continue;
      const bool is_bias =
          llvm::any_of(matmul->panels, [&](const Panel& panel) { return panel.bias == number; });
      accesses.push_back({.kind = "load",
                          .tensor = describe(graph, buffer.id),
                          .bytes = buffer.bytes(),
                          .vector_width = is_bias ? 1 : max_access_bytes / bytesOf(buffer.dtype)});
    }
  }
  for (const AccessInfo& access : runtime.accesses) {
    if (access.is_on_chip) continue;
    const bool staged = plain != nullptr && llvm::is_contained(plain->staged, access.operation);
    accesses.push_back({.kind = access.is_store ? "store" : "load",
                        .tensor = access.buffer < graph.size() ? describe(graph, access.buffer)
                                                               : "partial results",
                        .bytes = access.bytes,
                        .vector_width = widthOf(step.kernel, access),
                        .staged = staged});
  }
  return accesses;
}

/// What each entry other than the `chosen` one says about the segment.
std::vector<RefusalReport> refusalsOf(std::string_view chosen, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  std::vector<RefusalReport> refusals;
  for (const SchedulerEntry& entry : entriesFor(runtime, device)) {
    if (entry.name == chosen) continue;
    const OrRefusal<AnySchedule> answer = ask(entry, runtime, device);
    const auto* refusal = std::get_if<Refusal>(&answer);
    refusals.push_back({std::string(entry.name),
                        refusal != nullptr ? refusal->detail : "an earlier entry accepts it"});
  }
  return refusals;
}

void countRegisters(const PlannedCall& planned, std::vector<KernelReport>& kernels) {
  std::unordered_map<std::string, size_t> numbers;
  std::vector<KernelSource> distinct;
  std::vector<size_t> chosen;
  for (const Step& step : planned.plan.steps) {
    const auto [known, is_new] = numbers.try_emplace(fingerprint({&step.kernel}), distinct.size());
    if (is_new) distinct.push_back(emitCuda({&step.kernel}));
    chosen.push_back(known->second);
  }
  const std::vector<CompiledModule> modules = compileEach(distinct, planned.device);
  for (auto [kernel, number] : llvm::zip_equal(kernels, chosen)) {
    kernel.registers = modules[number].registers;
    kernel.spilled_bytes = modules[number].spilled_bytes;
  }
}

std::vector<KernelReport> kernelsOf(const PlannedCall& planned) {
  const Chip& chip = planned.chip;
  std::vector<KernelReport> kernels;
  for (const Step& step : planned.plan.steps) {
    const RuntimeInfo runtime = planned.runtimeOf(step);
    const auto* plain = std::get_if<Schedule>(&step.schedule);
    kernels.push_back(
        {.segment = step.segment,
         .scheduler = std::string(step.scheduler),
         .schedule = describe(step.schedule, runtime),
         .blocks = planned.valueOf(step.kernel.blocks),
         .threads = step.kernel.threads,
         .index_bits = step.kernel.index_bits,
         .bytes = runtime.bytes + (plain != nullptr ? bytesReadAgain(*plain, runtime) : 0),
         .accesses = accessesOf(planned.program.graph, step, runtime),
         .refusals = refusalsOf(step.scheduler, step.runtime, planned.device),
         .source = chip.is_cpu ? compileForCpu(step.kernel, chip.arch, Emit::Llvm)
                               : emitCuda({&step.kernel}).code});
  }
  if (!planned.device.isCpu()) countRegisters(planned, kernels);
  return kernels;
}

KernelReport libraryKernelOf(const PlannedCall& planned, int segment) {
  const Graph& graph = planned.program.graph;
  const NodeId product = planned.plan.segmentation.segments[segment].nodes[0];
  const auto& [runtime, choice] = planned.plan.library_steps.at(segment);
  KernelReport kernel{.segment = segment,
                      .scheduler = std::string(choice.scheduler),
                      .refusals = refusalsOf(choice.scheduler, runtime, planned.device)};
  if (planned.device.isCpu()) kernel.name = profilerName(std::string(opName(graph[product])));
  const Sizes units = inUnits(planned.binding.sizes, planned.plan.ranges());
  std::vector<std::string> layouts;
  for (const NodeId id :
       llvm::concat<const NodeId>(graph[product].operands, llvm::ArrayRef(product))) {
    const Location location = locationFor(launchLayoutOf(planned.plan.storage[id]), units);
    const auto& shape = planned.binding.shapes[id];
    layouts.push_back(typeText(graph[id].dtype, shape) + " by " + listText(location.strides));
    kernel.accesses.push_back({.kind = id == product ? "store" : "load",
                               .tensor = describe(graph, location.buffer),
                               .bytes = numelOf(shape) * bytesOf(graph[id].dtype)});
    kernel.bytes += kernel.accesses.back().bytes;
  }
  kernel.schedule =
      fmt::format("{} of {} and {}", describe(choice.schedule, runtime), layouts[0], layouts[1]);
  return kernel;
}

void addLaunches(const PlannedCall& planned, Report& report) {
  const Graph& graph = planned.program.graph;
  for (const Action& action : planned.plan.actions) {
    if (action.call >= 0 && planned.plan.segmentation.segments[action.call].isOpaque(graph))
      continue;
    for (const int step : action.steps) {
      report.kernels[step].name = profilerName(planned.plan.steps[action.steps[0]].kernel.name);
      report.kernels[step].launch = report.launches;
    }
    if (action.call >= 0)
      report.kernels.emplace_back(libraryKernelOf(planned, action.call)).launch = report.launches;
    ++report.launches;
  }
  std::ranges::stable_sort(report.kernels, {}, &KernelReport::segment);
}

/// Notes each product whose second operand a kernel computes from weights alone, as it does for
/// weights that are stored in 4 bits.
void addConvertedWeights(const PlannedCall& planned, Report& report) {
  const Graph& graph = planned.program.graph;
  std::vector<bool> varies(graph.size());
  std::vector<bool> reads_weight(graph.size());
  for (const Input& input : graph.inputs) varies[input.node] = true;
  for (const WeightInput& weight : graph.weights) reads_weight[weight.node] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      varies[id] = varies[id] || varies[operand];
      reads_weight[id] = reads_weight[id] || reads_weight[operand];
    }
  }
  for (const auto& [segment, step] : planned.plan.library_steps) {
    const NodeId product = planned.plan.segmentation.segments[segment].nodes[0];
    const BufferId buffer = planned.plan.storage[graph[product].operands[1]].buffer;
    if (reads_weight[buffer] && !varies[buffer] && graph[buffer].kind != NodeKind::Input)
      report.slow_paths.push_back(fmt::format("{} has its weights converted or copied at each call",
                                              describe(graph, product)));
  }
}

void addArena(const PlannedCall& planned, Report& report) {
  const auto lifetimes = lifetimesIn(launchPlanOf(planned.program.graph, planned.plan),
                                     inUnits(planned.binding.sizes, planned.plan.ranges()));
  const Arena arena(llvm::to_vector(llvm::make_second_range(lifetimes)));
  report.arena_bytes = arena.bytes;
  report.live_bytes = arena.live_bytes;
}

ValueReport valueOf(const Node& node, llvm::ArrayRef<int64_t> shape) {
  return {.name = node.name,
          .op = node.kind == NodeKind::Constant ? shortScalarText(node.value) : opName(node),
          .type = node.kind == NodeKind::Opaque ? "call" : typeText(node.dtype, shape),
          .line = node.location.line,
          .operands = {node.operands.begin(), node.operands.end()}};
}

/// Such as "model.py:4, 7". Text that came from no file has "line 4, 7".
std::string sourceText(const Graph& graph, int file, const std::set<int>& lines) {
  const std::string& name = graph.files.at(file);
  return fmt::format("{}{}", name.empty() ? "line " : name + ":", fmt::join(lines, ", "));
}

std::vector<std::string> sourcesOf(const Graph& graph, llvm::ArrayRef<NodeId> nodes) {
  std::map<int, std::set<int>> lines_by_file;
  for (const NodeId id : nodes) {
    const SourceLocation& location = graph[id].location;
    if (location.line > 0) lines_by_file[location.file].insert(location.line);
  }
  std::vector<std::string> sources;
  sources.reserve(lines_by_file.size());
  for (const auto& [file, lines] : lines_by_file) sources.push_back(sourceText(graph, file, lines));
  return sources;
}

/// The line that computes the shared value or, for an input, a line of the second segment.
std::string sourceOfCut(const Graph& graph, const Segment& second, NodeId value) {
  std::vector<NodeId> candidates;
  if (graph[value].kind != NodeKind::Input) candidates.push_back(value);
  llvm::copy_if(second.nodes, std::back_inserter(candidates),
                [&](NodeId id) { return llvm::is_contained(graph[id].operands, value); });
  llvm::append_range(candidates, second.nodes);
  for (const NodeId id : candidates) {
    const SourceLocation& location = graph[id].location;
    if (location.line > 0) return sourceText(graph, location.file, {location.line});
  }
  return "";
}

SegmentReport segmentOf(const Graph& graph, const Segment& segment) {
  SegmentReport report{.stored = segment.results, .sources = sourcesOf(graph, segment.nodes)};
  // An opaque call's results are not among its nodes.
  std::ranges::set_union(segment.nodes, segment.results, std::back_inserter(report.values));
  for (const NodeId id : segment.nodes) report.ops.push_back(opName(graph[id]));
  for (const NodeId id : segment.results) report.results.push_back(describe(graph, id));
  return report;
}

Report reportOf(const PlannedCall& planned) {
  const Graph& graph = planned.program.graph;
  Report report{.fusion = graph.name,
                .device = planned.device.name,
                .arch = planned.device.archName(),
                .sizes = planned.binding.sizes,
                .least_bytes = planned.leastBytes(),
                .slow_paths = planned.program.slow_paths,
                .kernels = kernelsOf(planned)};
  for (const auto& [name, range] : planned.plan.ranges())
    report.ranges[name] = {range.low, range.high, range.unit};
  addLaunches(planned, report);
  addConvertedWeights(planned, report);
  if (usesArena(graph)) addArena(planned, report);
  for (const KernelReport& kernel : report.kernels) report.bytes += kernel.bytes;
  for (NodeId id = 0; id < graph.size(); ++id)
    report.values.push_back(valueOf(graph[id], planned.binding.shapes[id]));
  for (const Segment& segment : planned.plan.segmentation.segments)
    report.segments.push_back(segmentOf(graph, segment));
  for (const Cut& cut : planned.plan.segmentation.cuts) {
    const Segment& second = planned.plan.segmentation.segments[cut.second];
    report.cuts.push_back({.first = cut.first,
                           .second = cut.second,
                           .value = describe(graph, cut.value),
                           .reason = cut.refusal.detail,
                           .source = sourceOfCut(graph, second, cut.value)});
  }
  return report;
}

}  // namespace

Report explain(const Fusion& fusion, const Call& call, const Chip& chip) {
  return reportOf(PlannedCall(fusion, call, chip));
}

Report explainRun(const Fusion& fusion, const std::vector<Argument>& arguments,
                  const RunOptions& options) {
  const Call call{.arguments = withoutOwners(completeArguments(fusion.graph(), arguments)),
                  .sizes = options.sizes,
                  .batch_invariant = options.batch_invariant || isAlwaysBatchInvariant()};
  const Place place = placeOfCall(arguments, options);
  return resultOfTask([=] { return reportOf(PlannedCall(fusion, call, place)); });
}

}  // namespace fusewright
