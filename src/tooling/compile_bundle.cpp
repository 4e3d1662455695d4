// Plans and compiles a fusion for ranges of sizes, and for chips that need not be there.
#include "api/cpu_back_end.h"
#include "bundle/bundle.h"
#include "cuda/binaries.h"
#include "llvm/ADT/StringMap.h"
#include "simplify/fuse_attention.h"
#include "simplify/simplify.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/files.h"
#include "support/shape.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

// Each may need kernels of its own, at a tenth of a second or more.
constexpr size_t max_plans = 4096;

SizeRanges rangesOf(const Graph& graph, const BundleRequest& request) {
  Sizes lows;
  for (const auto& [name, range] : request.ranges) lows[name] = range.first;
  checkGivenSizes(graph, lows);
  SizeRanges ranges;
  for (const std::string& name : sizeNames(graph)) {
    if (const auto given = request.ranges.find(name); given != request.ranges.end())
      ranges[name] = {given->second.first, given->second.second};
    else if (const auto size = graph.default_sizes.find(name); size != graph.default_sizes.end())
      ranges[name] = {size->second, size->second};
    else
      throwUserError("nothing gives the size '{0}' of '{1}'; pass --size {0}=1..1024", name,
                     graph.name);
    if (ranges[name].low > ranges[name].high || ranges[name].high > max_elements)
      throwUserError("the range of '{}' must ascend, and end at 2^48 or before", name);
  }
  return ranges;
}

std::vector<ArgumentFacts> plainFacts(const Graph& graph, const Sizes& sizes) {
  std::vector<ArgumentFacts> facts;
  for (const Input& input : graph.inputs) {
    ArgumentFacts& own =
        facts.emplace_back(ArgumentFacts{.by_value = graph[input.node].host_scalar});
    if (own.by_value) continue;
    for (const Extent& extent : graph[input.node].shape)
      own.shape.push_back(extent.evaluate(sizes));
    own.strides = stridesOf(Layout::RowMajor, own.shape);
    own.alignment = max_access_bytes;
  }
  return facts;
}

/// Covers the wanted ranges with plans. It halves a class until one plan serves all of it.
class Coverer {
 public:
  Coverer(const Program& program, const SizeRanges& wanted, const Chip& chip, DeviceInfo device)
      : program_(program), wanted_(wanted), chip_(chip), device_(std::move(device)) {}

  std::vector<std::pair<Plan, Recipe>> run() && {
    const SizeClassifier classifier(program_.graph, device_.batch_invariant);
    for (const SizeClass& sizes : classifier.classesIn(wanted_, max_plans)) cover(sizes);
    if (plans_.empty()) std::rethrow_exception(refusal_);
    return std::move(plans_);
  }

 private:
  /// The part of the class that is wanted, with its largest call as the typical one.
  SizeClass clipped(SizeClass sizes) const {
    for (auto& [name, range] : sizes.ranges) {
      range.low = std::max(range.low, ceilDiv(wanted_.at(name).low, range.unit) * range.unit);
      range.high = std::min(range.high, wanted_.at(name).high / range.unit * range.unit);
      sizes.typical[name] = range.high;
    }
    return sizes;
  }

  void cover(const SizeClass& sizes) {
    const SizeClass part = clipped(sizes);
    if (llvm::any_of(part.ranges, [](const auto& own) { return own.second.low > own.second.high; }))
      return;
    if (++attempts_ > 2 * max_plans || plans_.size() == max_plans)
      throwUserError(
          "the compiler finds no plan for many of these sizes at once, and a bundle holds at most "
          "{}; narrow the ranges",
          max_plans);
    if (part.isOnePoint()) return addExact(part);
    if (addGeneral(sizes, part.typical)) return;

    const auto steps = [](const auto& own) {
      return (own.second.high - own.second.low) / own.second.unit;
    };
    const auto& widest = *llvm::max_element(
        part.ranges, [&](const auto& a, const auto& b) { return steps(a) < steps(b); });
    const auto& [name, range] = widest;
    SizeClass lower = part;
    SizeClass upper = part;
    lower.typical[name] = lower.ranges[name].high = range.low + steps(widest) / 2 * range.unit;
    upper.ranges[name].low = lower.ranges[name].high + range.unit;
    cover(lower);
    cover(upper);
  }

  bool addGeneral(const SizeClass& sizes, const Sizes& largest) {
    const Graph& graph = program_.graph;
    std::optional<Plan> plan =
        makeGeneralPlan(program_, {sizes, plainFacts(graph, sizes.typical)}, device_,
                        [&](const Plan& general) { tryToEmit(general, chip_); });
    if (!plan) return false;
    Recipe recipe = recipeOf(graph, *plan);
    if (!recipe.serves(largest)) return false;
    plans_.emplace_back(std::move(*plan), std::move(recipe));
    return true;
  }

  void addExact(const SizeClass& point) {
    const Graph& graph = program_.graph;
    try {
      Binding binding = bindSizes(graph, point.typical);
      if (hasEmptySum(graph, binding)) throwUserError("a bundle cannot hold a product's empty sum");
      Plan plan = makePlan(program_, std::move(binding), plainFacts(graph, point.typical), device_);
      Recipe recipe = recipeOf(graph, plan);
      for (const auto& [name, size] : point.typical) recipe.ranges[name] = {size, size};
      plans_.emplace_back(std::move(plan), std::move(recipe));
    } catch (const UserError&) {
      // A call with these sizes would be refused too, or is compiled when it comes.
      refusal_ = std::current_exception();
    }
  }

  const Program& program_;
  const SizeRanges& wanted_;
  const Chip& chip_;
  DeviceInfo device_;
  std::vector<std::pair<Plan, Recipe>> plans_;
  size_t attempts_ = 0;
  std::exception_ptr refusal_;
};

void addSection(Bundle& bundle, const Program& program, const Chip& chip,
                const DeviceInfo& device) {
  const std::vector<std::pair<Plan, Recipe>> plans =
      Coverer(program, bundle.ranges, chip, device).run();
  std::vector<KernelGroup> launches;
  for (const auto& [plan, recipe] : plans) llvm::append_range(launches, plan.launches());
  const std::vector<Binary> binaries =
      chip.is_cpu ? binariesForCpu(launches, chip.arch) : compileForGpu(launches, device);

  Bundle::Section& section = bundle.sections.emplace_back();
  section.architecture = chip.is_cpu ? cpuArchitecture(chip.arch) : Architecture{device.archName()};
  llvm::StringMap<int> numbers;
  auto binary = binaries.begin();
  for (const auto& [plan, recipe] : plans) {
    Bundle::Entry& entry = section.entries.emplace_back(Bundle::Entry{recipe});
    for (const auto end = binary + std::ssize(plan.launches()); binary != end; ++binary) {
      const auto [known, is_new] = numbers.try_emplace(binary->bytes, bundle.binaries.size());
      if (is_new) bundle.binaries.push_back(*binary);
      entry.binaries.push_back(known->second);
    }
  }
}

/// A GPU's attention needs a kernel for each head size, so it is fused only if that has one value.
Program programForAll(const Graph& graph, const DeviceInfo& device, const BundleRequest& request) {
  Program usual(graph, librariesFor(graph, device), device.isCpu());
  if (usual.libraries != Libraries::Gpu) return usual;
  const SizeRanges ranges = rangesOf(usual.graph, request);
  bool is_pinned = true;
  for (const Extent& size : fusedHeadSizes(usual.graph)) {
    forEachSizeName(size, [&](const std::string& name) {
      is_pinned &= ranges.at(name).low == ranges.at(name).high;
    });
  }
  Sizes highest;
  for (const auto& [name, range] : ranges) highest[name] = range.high;
  if (is_pinned && !hasTooWideHeads(usual.graph, highest)) return usual;
  return Program(graph, Libraries::GpuForAnyHeads);
}

std::string bundleOf(std::string source, Graph graph, const BundleRequest& request) {
  Bundle bundle{.source = std::move(source), .batch_invariant = request.batch_invariant};
  // The folder would tell of the machine that made it.
  for (std::string& file : graph.files) file = std::filesystem::path(file).filename().string();
  // Chips of one kind have the same graph.
  std::optional<std::pair<Libraries, bool>> first;
  for (const Chip& chip : request.chips) {
    const DeviceInfo device = infoOf(chip, bundle.batch_invariant);
    const Program program = programForAll(graph, device, request);
    const std::pair kind(program.libraries, device.isCpu());
    if (!first) {
      first = kind;
      bundle.graph = program.graph;
      bundle.ranges = rangesOf(program.graph, request);
    }
    addSection(bundle, program, chip, device);
    if (kind != first) bundle.sections.back().graph = program.graph;
  }
  std::string contents = encode(bundle);
  // One that cannot be read must fail here, and not where it is deployed.
  decodeBundle(contents, "the new bundle");
  return contents;
}

}  // namespace

std::string compileBundle(const std::filesystem::path& file, const BundleRequest& request) {
  const std::string contents = readFile(file, bundle_magic);
  if (!isBundle(contents))
    return bundleOf(contents, parseFusion(contents, file.string()).graph(), request);
  const Bundle old = decodeBundle(contents, file.string());
  BundleRequest as_before = request;
  as_before.batch_invariant |= old.batch_invariant;
  return bundleOf(old.source, sourceGraphOf(old.source, old.graph), as_before);
}

std::string compileBundle(const Fusion& fusion, const BundleRequest& request) {
  // So that the text has no weight that a plan lacks.
  const auto graph = std::make_shared<const Graph>(simplify(fusion.graph()));
  const std::string source = printFusion(Fusion(graph));
  return bundleOf(source, sourceGraphOf(source, *graph), request);
}

}  // namespace fusewright
