// Plans and compiles a fusion for ranges of sizes, and for chips that need not be there.
#include <deque>

#include "api/cpu_back_end.h"
#include "bundle/bundle.h"
#include "cuda/binaries.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"
#include "simplify/arrange_weights.h"
#include "simplify/simplify.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/files.h"
#include "support/shape.h"
#include "tooling/planned_call.h"

namespace fusewright {
namespace {

// Each plan may need new kernels, which take a tenth of a second or more to compile.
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

/// The arguments that a bundle's plans are made for: row-major, aligned and not aliased.
std::vector<ArgumentFacts> plainFacts(const Graph& graph, const Sizes& sizes) {
  std::vector<ArgumentFacts> facts;
  for (const Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    ArgumentFacts& argument = facts.emplace_back(ArgumentFacts{.by_value = node.host_scalar});
    if (argument.by_value) continue;
    for (const Extent& extent : node.shape) argument.shape.push_back(extent.evaluate(sizes));
    argument.strides = stridesOf(Layout::RowMajor, argument.shape);
    argument.alignment = max_access_bytes;
  }
  return facts;
}

/// The programs of one bundle: one for each kind of device and each set of guards that its sizes
/// lead to.
class BundlePrograms {
 public:
  BundlePrograms(const Graph& graph, const BundleRequest& request) : graph_(graph) {
    // rangesOf reports a size that nothing gives, unless the passes remove all uses of it.
    for (const std::string& name : sizeNames(graph)) largest_[name] = 1;
    for (const auto& [name, size] : graph.default_sizes) largest_[name] = size;
    for (const auto& [name, range] : request.ranges) {
      largest_[name] = range.second;
      if (range.first != range.second) ranged_.insert(name);
    }
  }

  /// The program that serves a call. A size that `sizes` lacks has its largest value.
  const Program& find(RewriteTarget target, Sizes sizes = {}) {
    sizes.insert(largest_.begin(), largest_.end());
    for (const Program& program : programs_) {
      if (program.serves(target, sizes)) return program;
    }
    return programs_.emplace_back(graph_, target, SizeGuards(std::move(sizes), ranged_));
  }

 private:
  const Graph& graph_;
  Sizes largest_;
  std::set<std::string> ranged_;
  std::deque<Program> programs_;
};

/// Whether every call of the class provably meets the program's guards.
bool servesWholeClass(const Program& program, const SizeClass& size_class) try {
  SizeAlgebra algebra(size_class.ranges, size_class.typical);
  return llvm::all_of(program.guards.guards(), [&](const SizeGuard& guard) {
    return algebra.evaluate(guard.right - guard.left).lowest() >= 0;
  });
} catch (const TooGeneral&) {
  return false;
}

using PlansByProgram = llvm::MapVector<const Program*, std::vector<ChosenPlan>>;

/// Covers the wanted ranges of sizes with plans for one chip. Where no one plan serves a whole size
/// class, it halves the class and tries again, down to single calls with exact plans.
class RangeCoverer {
 public:
  RangeCoverer(BundlePrograms& programs, const SizeRanges& wanted, const Chip& chip,
               DeviceInfo device)
      : programs_(programs), wanted_(wanted), chip_(chip), device_(std::move(device)) {}

  PlansByProgram run() && {
    const SizeClassifier& classifier = programs_.find(targetOf(device_)).classifier;
    for (const SizeClass& size_class : classifier.classesIn(wanted_, max_plans)) cover(size_class);
    if (plans_.empty()) std::rethrow_exception(refusal_);
    return std::move(plans_);
  }

 private:
  /// The part of the class that is wanted, with its largest call as the typical one.
  SizeClass clipped(SizeClass size_class) const {
    for (auto& [name, range] : size_class.ranges) {
      range.low = std::max(range.low, ceilDiv(wanted_.at(name).low, range.unit) * range.unit);
      range.high = std::min(range.high, wanted_.at(name).high / range.unit * range.unit);
      size_class.typical[name] = range.high;
    }
    return size_class;
  }

  void cover(const SizeClass& size_class) {
    const SizeClass part = clipped(size_class);
    const auto is_empty = [](const SizeRange& range) { return range.low > range.high; };
    if (llvm::any_of(llvm::make_second_range(part.ranges), is_empty)) return;
    if (++attempts_ > 2 * max_plans || plan_count_ == max_plans)
      throwUserError(
          "the compiler finds no plan for many of these sizes at once, and a bundle holds at most "
          "{}; narrow the ranges",
          max_plans);
    try {
      if (addPlan(part.isOnePoint() ? part : size_class, part)) return;
    } catch (const UserError&) {
      // The largest call of the part is invalid, and would be refused at run time too.
      refusal_ = std::current_exception();
    }
    if (!part.isOnePoint()) coverHalves(part);
  }

  /// Halves the range that has the most values.
  void coverHalves(const SizeClass& part) {
    const auto steps = [](const SizeRange& range) { return (range.high - range.low) / range.unit; };
    const auto& [name, range] = *llvm::max_element(part.ranges, [&](const auto& a, const auto& b) {
      return steps(a.second) < steps(b.second);
    });
    const int64_t middle = range.low + steps(range) / 2 * range.unit;
    SizeClass lower = part;
    lower.ranges[name].high = middle;
    lower.typical[name] = middle;
    SizeClass upper = part;
    upper.ranges[name].low = middle + range.unit;
    cover(lower);
    cover(upper);
  }

  /// Adds the plan that the largest call of `part` gets as a member of `size_class`. Returns false,
  /// and adds nothing, unless that plan serves all of `part`.
  bool addPlan(const SizeClass& size_class, const SizeClass& part) {
    const Sizes& largest = part.typical;
    const Program& program = programs_.find(targetOf(device_), largest);
    // A bundle stores no guards, so an entry's ranges must imply them.
    if (!servesWholeClass(program, part)) return false;
    const Graph& graph = program.graph;
    const std::vector<ArgumentFacts> facts = plainFacts(graph, size_class.typical);

    using Result = std::optional<ChosenPlan>;
    const auto class_plan = [&](const CallClass& calls) -> Result {
      const auto emit = [&](const Plan& plan) { tryToEmit(plan, chip_); };
      std::optional<Plan> plan = makeClassPlan(program, calls, device_, emit);
      if (!plan) return std::nullopt;
      return ChosenPlan(graph, std::move(*plan));
    };
    const auto exact_plan = [&]() -> Result {
      if (!part.isOnePoint()) return std::nullopt;
      ChosenPlan exact(graph, makePlan(program, bindSizes(graph, largest), facts, device_));
      // A bundle finds its entries by their ranges.
      for (const auto& [name, size] : largest) exact.launch_plan.ranges[name] = {size, size};
      return exact;
    };
    auto chosen =
        chooseClassOrExact<Result>(graph, largest, size_class, facts, class_plan, exact_plan);
    if (!chosen) return false;
    plans_[&program].push_back(std::move(*chosen));
    ++plan_count_;
    return true;
  }

  BundlePrograms& programs_;
  const SizeRanges& wanted_;
  const Chip& chip_;
  DeviceInfo device_;
  PlansByProgram plans_;
  size_t plan_count_ = 0;
  size_t attempts_ = 0;
  /// Why the last invalid call was refused, which is reported if all calls are.
  std::exception_ptr refusal_;
};

/// Compiles the plans of one program for one chip.
void addSection(Bundle& bundle, llvm::ArrayRef<ChosenPlan> plans, const Chip& chip,
                const DeviceInfo& device) {
  std::vector<KernelGroup> launches;
  for (const auto& [plan, launch_plan] : plans) llvm::append_range(launches, plan.launches());
  const std::vector<Binary> binaries =
      chip.is_cpu ? binariesForCpu(launches, chip.arch) : compileForGpu(launches, device);

  Bundle::Section& section = bundle.sections.emplace_back();
  section.architecture = chip.is_cpu ? cpuArchitecture(chip.arch) : Architecture{device.archName()};
  llvm::StringMap<int> numbers;
  auto binary = binaries.begin();
  for (const auto& [plan, launch_plan] : plans) {
    Bundle::Entry& entry = section.entries.emplace_back(Bundle::Entry{launch_plan});
    for (const auto end = binary + std::ssize(plan.launches()); binary != end; ++binary) {
      const auto [known, is_new] = numbers.try_emplace(binary->bytes, bundle.binaries.size());
      if (is_new) bundle.binaries.push_back(*binary);
      entry.binaries.push_back(known->second);
    }
  }
}

std::string bundleOf(std::string source, Graph graph, const BundleRequest& request) {
  Bundle bundle{.source = std::move(source), .batch_invariant = request.batch_invariant};
  // A file's folder would reveal something of the machine that made the bundle.
  for (std::string& file : graph.files) file = std::filesystem::path(file).filename().string();
  BundlePrograms programs(graph, request);
  // The sections of any other program carry that program's graph.
  const Program* main_program = nullptr;
  for (const Chip& chip : request.chips) {
    const DeviceInfo device = infoOf(chip, bundle.batch_invariant);
    if (main_program == nullptr) {
      main_program = &programs.find(targetOf(device));
      bundle.graph = main_program->graph;
      bundle.ranges = rangesOf(bundle.graph, request);
    }
    for (const auto& [program, plans] : RangeCoverer(programs, bundle.ranges, chip, device).run()) {
      addSection(bundle, plans, chip, device);
      if (program != main_program) bundle.sections.back().graph = program->graph;
    }
  }
  std::string contents = encode(bundle);
  // A bundle that cannot be read back must fail here, and not where it is deployed.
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
  // Simplify first, so that the printed source has no weight that the programs have dropped.
  const auto graph = std::make_shared<const Graph>(simplify(arrangeWeights(fusion.graph())));
  const std::string source = printFusion(Fusion(graph));
  return bundleOf(source, sourceGraphOf(source, *graph), request);
}

}  // namespace fusewright
