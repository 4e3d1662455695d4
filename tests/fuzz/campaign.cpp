#include "fuzz/campaign.h"

#include <fmt/ranges.h>

#include "harness/test_device.h"
#include "llvm/ADT/StringExtras.h"
#include "simplify/simplify.h"

namespace fusewright::fuzz {
namespace {

/// Ends the making of a trial, before its kernels are compiled.
struct Unwanted : std::exception {};

/// Also drops the inputs that nothing uses.
Case pruned(Case test) {
  Graph graph = removeDeadCode(test.graph);
  std::vector<bool> used(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) used[operand] = true;
  }
  for (const Output& output : graph.outputs) {
    used[output.node] = true;
    if (output.input >= 0) used[graph.inputs[output.input].node] = true;
  }
  for (int number = static_cast<int>(graph.inputs.size()) - 1; number >= 0; --number) {
    if (used[graph.inputs[number].node]) continue;
    graph.nodes[graph.inputs[number].node] = {.kind = NodeKind::Constant, .value = 0.0};
    graph.inputs.erase(graph.inputs.begin() + number);
    for (Output& output : graph.outputs) output.input -= output.input > number ? 1 : 0;
  }
  test.graph = removeDeadCode(graph);
  const std::vector<std::string> names = sizeNames(test.graph);
  std::erase_if(test.graph.default_sizes,
                [&](const auto& size) { return !llvm::is_contained(names, size.first); });
  return test;
}

bool isInexact(const Node& node) {
  if (node.kind == NodeKind::Scan) return node.combiner == Combiner::LogSumExp;
  if (node.kind == NodeKind::Reduce)
    return node.combiner == Combiner::Welford || node.combiner == Combiner::MaxSumExp;
  return node.kind == NodeKind::Elementwise && infoOf(node.op).rule == TypeRule::Float &&
         node.op != Op::Div && node.op != Op::Sqrt;
}

/// Each is one step simpler, the largest steps first.
std::vector<Case> simplerCases(const Case& test) {
  std::vector<Case> cases;
  const auto variant = [&](llvm::function_ref<void(Case&)> change) {
    Case changed = test;
    change(changed);
    cases.push_back(pruned(std::move(changed)));
  };
  const Graph& graph = test.graph;
  for (size_t kept = 0; kept < graph.outputs.size() && graph.outputs.size() > 1; ++kept) {
    variant([&](Case& c) {
      c.graph.outputs.erase(c.graph.outputs.begin() + static_cast<int>(kept));
      c.matches.erase(c.matches.begin() + static_cast<int>(kept));
    });
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (node.operands.empty() || node.host_scalar) continue;
    // What lies inside an inexact composite has no tolerance of its own.
    if (llvm::any_of(llvm::ArrayRef(graph.nodes).take_front(id + 1), isInexact)) continue;
    variant([&](Case& c) {
      c.graph.nodes[id] = {.dtype = node.dtype,
                           .shape = node.shape,
                           .name = fmt::format("{}{}_{}", whole_prefix, graph.size(), id)};
      c.graph.inputs.push_back({id});
    });
    if (graph.outputs.size() == 1 && graph.outputs[0].node == id) continue;
    variant([&](Case& c) {
      c.graph.outputs = {{.node = id, .name = "y"}};
      c.matches = {Match::Exact};
    });
  }
  if (test.random_strides) variant([](Case& c) { c.random_strides = false; });
  if (test.general) variant([](Case& c) { c.general = false; });
  if (test.random_schedules) variant([](Case& c) { c.random_schedules = false; });
  for (const auto& size : graph.default_sizes) {
    if (size.second > 1) variant([&](Case& c) { c.graph.default_sizes[size.first] /= 2; });
  }
  return cases;
}

bool fitsItsSizes(const Case& test) {
  try {
    bindArguments(test.graph, randomArguments(test), test.graph.default_sizes);
    return true;
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace

std::optional<Failure> Campaign::firstFailure(llvm::ArrayRef<Case> cases) const {
  std::vector<std::pair<const Case&, Trial>> trials;
  for (const Case& test : cases) {
    TrialOptions options{test.graph.default_sizes, test.matches};
    options.sabotage = [&](Plan& plan) {
      if (wants && !wants(plan)) throw Unwanted();
      if (sabotage) sabotage(plan);
    };
    options.batch_invariant = test.batch_invariant;
    options.products = test.products;
    options.sm_count = test.sm_count;
    options.specializes_always = test.seed % 3 == 0;
    Dice dice(test.seed);
    options.exact = !test.general;
    if (test.general)
      options.generalize = [&](SizeClass& sizes) { randomizeClass(sizes, test, dice); };
    if (test.random_schedules) {
      options.reschedule = [&](AnySchedule& schedule, const RuntimeInfo& runtime) {
        randomizeSchedule(schedule, runtime, plannedDevice(options), dice);
      };
    }
    try {
      trials.emplace_back(test, Trial(test.graph, randomArguments(test), options));
    } catch (const TooGeneral&) {
      continue;
    } catch (const Unwanted&) {
      continue;
    } catch (const Error& error) {
      return Failure{test, error.what()};
    }
    if (observe) observe(trials.back().second.plan());
  }
  for (auto& [test, trial] : trials) {
    const std::optional<std::string> problem = trial.run();
    if (!problem) continue;
    Failure failure{test, *problem};
    for (const auto& [name, range] : trial.plan().ranges())
      failure.problem +=
          fmt::format("\nplanned for {} = {}, from {} to {} in steps of {}", name,
                      trial.plan().binding.sizes.at(name), range.low, range.high, range.unit);
    for (const Step& step : trial.plan().steps) failure.schedules.push_back(step.kernel.comment);
    return failure;
  }
  return std::nullopt;
}

std::optional<Failure> Campaign::firstFailure(uint64_t first, int count) const {
  // Two general cases in three have no such plan.
  const int batch = general ? 75 : 25;
  for (int done = 0; done < count; done += batch) {
    std::vector<Case> cases;
    for (int i = done; i < std::min(count, done + batch); ++i) cases.push_back(caseOf(first + i));
    if (std::optional<Failure> failure = firstFailure(cases)) return failure;
  }
  return std::nullopt;
}

Case Campaign::caseOf(uint64_t seed) const {
  return pruned(make(seed, general));
}

Failure Campaign::shrink(Failure failure) const {
  constexpr size_t batch = 8;
  for (bool shrunk = true; std::exchange(shrunk, false);) {
    std::vector<Case> cases = simplerCases(failure.test);
    llvm::erase_if(cases, [](const Case& test) { return !fitsItsSizes(test); });
    for (llvm::ArrayRef<Case> rest = cases; !rest.empty() && !shrunk;
         rest = rest.drop_front(std::min(batch, rest.size()))) {
      std::optional<Failure> smaller = firstFailure(rest.take_front(batch));
      shrunk = smaller.has_value();
      if (smaller) failure = std::move(*smaller);
    }
  }
  return failure;
}

std::string report(const Failure& failure) {
  const Graph& graph = failure.test.graph;
  std::string text;
  for (const llvm::StringRef line : llvm::split(failure.problem, '\n'))
    text += "# " + line.str() + "\n";
  for (const auto& [input, argument] :
       llvm::zip_equal(graph.inputs, randomArguments(failure.test))) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) continue;
    text += fmt::format("# {}: strides [{}], address % 16 = {}\n", graph[input.node].name,
                        fmt::join(tensor->strides(), ", "),
                        reinterpret_cast<uintptr_t>(tensor->data()) % 16);
  }
  for (const std::string& schedule : failure.schedules) text += "# kernel: " + schedule + "\n";
  return text + printFusion(Fusion(std::make_shared<const Graph>(graph)));
}

}  // namespace fusewright::fuzz
