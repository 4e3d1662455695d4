#include "lower/choose_addresses.h"

#include <bit>

#include "llvm/ADT/DenseSet.h"

namespace fusewright {
namespace {

/// How a value is loaded at each step of one unrolled loop.
struct LoadedSteps {
  const Atom* step = nullptr;
  /// The conditions of the load's mask that vary with the step.
  Predicate mask;

  bool operator==(const LoadedSteps&) const = default;
};

class AddressChooser {
 public:
  explicit AddressChooser(Kernel& kernel)
      : kernel_(kernel),
        steps_(kernel.variables.size()),
        is_chosen_(kernel.variables.size()),
        runs_(kernel.variables.size()) {}

  void run() {
    findChoices();
    for (Statement& statement : std::exchange(kernel_.statements, {})) {
      const int result = statement.result;
      const bool is_choice = does(statement, Operation::Kind::Select) && steps_[result];
      if (!is_choice && !(defines(statement) && is_chosen_[result])) {
        kernel_.statements.push_back(std::move(statement));
        continue;
      }
      const LoadedSteps& steps = steps_[result].value();
      runs_[result] = is_choice ? choose(statement) : locate(statement, steps);
      if (!is_chosen_[result]) load(statement, steps);
    }
  }

 private:
  /// The variables that say where a value's steps lie.
  struct Run {
    int address = -1;
    int stride = -1;
  };

  static Predicate conditionsOf(const Predicate& mask, const Atom& step, bool varying) {
    Predicate part;
    for (const IndexExpr& condition : mask.negatives()) {
      if (((condition.dependencies() & step.dependencies) != 0) == varying)
        part.requireNegative(condition);
    }
    return part;
  }

  /// Nothing unless it loads a piece of a cat, at a fixed stride in just one unrolled loop.
  std::optional<LoadedSteps> stepsOfLoad(const Statement& statement) const {
    const Operation& load = statement.operation;
    const Dependencies unrolled = statement.loops & ~kernel_.serial;
    if (statement.branch.always() || !std::has_single_bit(unrolled) || statement.width > 1 ||
        load.isIndirect() || kernel_.buffers[load.buffer].packed)
      return std::nullopt;
    const Atom& step = *kernel_.loops[std::countr_zero(unrolled)].variable;
    const IndexExpr start = load.index - IndexExpr(step) * load.index.factorOf(step);
    if (((start.dependencies() | statement.branch.dependencies()) & unrolled) != 0)
      return std::nullopt;
    return LoadedSteps{&step, conditionsOf(load.mask, step, /*varying=*/true)};
  }

  void findChoices() {
    std::vector<int> uses(kernel_.variables.size());
    for (const int input : inputsOf(kernel_.statements)) ++uses[input];
    // A load may move down to its choice only past statements that have no effect.
    llvm::DenseSet<int> movable;
    for (const Statement& statement : kernel_.statements) {
      if (statement.result < 0) movable.clear();
      if (defines(statement) && uses[statement.result] == 1) movable.insert(statement.result);
      if (does(statement, Operation::Kind::Load)) steps_[statement.result] = stepsOfLoad(statement);
      if (!does(statement, Operation::Kind::Select) || !statement.branch.always()) continue;
      const int first = statement.operation.operands[0];
      const int second = statement.operation.operands[1];
      const std::optional<LoadedSteps>& steps = steps_[first];
      if (!steps || steps != steps_[second]) continue;
      if (!movable.contains(first) || !movable.contains(second)) continue;
      const Dependencies of_choice = statement.operation.mask.dependencies();
      if ((of_choice & ~kernel_.serial & statement.loops) != 0) continue;
      steps_[statement.result] = steps;
      is_chosen_[first] = is_chosen_[second] = true;
    }
  }

  /// Adds a statement that runs once for all the steps of `origin`.
  int define(Statement::Kind kind, Operation operation, const Statement& origin,
             Variable variable) {
    const auto result = static_cast<int>(kernel_.variables.size());
    variable.dtype = operation.dtype;
    variable.loops = origin.loops & kernel_.serial;
    kernel_.statements.push_back({kind, std::move(operation), result, variable.loops});
    kernel_.variables.push_back(std::move(variable));
    return result;
  }

  Run locate(const Statement& statement, const LoadedSteps& steps) {
    Operation first = statement.operation;
    const Quantity factor = first.index.factorOf(*steps.step);
    first.index = first.index - IndexExpr(*steps.step) * factor;
    first.mask = conditionsOf(first.mask, *steps.step, /*varying=*/false);
    const Operation stride{.kind = Operation::Kind::Index, .dtype = DType::I64, .index = factor};
    return {define(Statement::Kind::Locate, first, statement, {.is_address = true}),
            define(Statement::Kind::Compute, stride, statement, {.is_index = true})};
  }

  Run choose(const Statement& statement) {
    const auto select = [&](int Run::* part) {
      Operation choice = statement.operation;
      for (int& operand : choice.operands) operand = runs_[operand].*part;
      const Variable variable = kernel_.variables[choice.operands[0]];
      choice.dtype = variable.dtype;
      return define(Statement::Kind::Compute, choice, statement, variable);
    };
    return {select(&Run::address), select(&Run::stride)};
  }

  void load(const Statement& choice, const LoadedSteps& steps) {
    const Run& run = runs_[choice.result];
    const Operation operation{.dtype = choice.operation.dtype,
                              .operands = {run.address, run.stride},
                              .index = IndexExpr(*steps.step),
                              .mask = steps.mask};
    kernel_.statements.push_back({.kind = Statement::Kind::LoadLocated,
                                  .operation = operation,
                                  .result = choice.result,
                                  .loops = choice.loops,
                                  .is_early = true});
  }

  Kernel& kernel_;
  // These are indexed by the variables that the kernel had at first.
  /// Set for a load that has such steps, and for a choice among those.
  std::vector<std::optional<LoadedSteps>> steps_;
  /// Whether such a choice is its only use.
  std::vector<bool> is_chosen_;
  std::vector<Run> runs_;
};

}  // namespace

void chooseAddresses(Kernel& kernel) {
  AddressChooser(kernel).run();
}

}  // namespace fusewright
