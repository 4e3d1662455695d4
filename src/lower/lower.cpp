// A kernel is a pass for each round of reductions, and then passes for what is left to store.
#include "lower/lower.h"

#include "lower/pass.h"

namespace fusewright {
namespace {

using Kind = Statement::Kind;

/// Updating a mean or a max for each element would take a division or a second exponential. These
/// combiners instead look twice at the elements that a thread holds.
bool needsSurvey(const Operation& state) {
  return state.kind == Operation::Kind::Reduce &&
         (state.combiner == Combiner::Welford || state.combiner == Combiner::MaxSumExp);
}

Statement onState(const Kernel& kernel, Kind kind, int state) {
  return {.kind = kind, .result = state, .loops = kernel.variables[state].loops};
}

/// Starts a state, and has the pass add the thread's elements to it.
int accumulate(Lowering& lowering, Pass& pass, const Operation& reduction) {
  Kernel& kernel = lowering.kernel;
  const Dependencies along_row = lowering.digits.reducedLoops();
  Operation elements{.mask = lowering.digits.inRow()};
  Dependencies loops = 0;
  for (const int operand : reduction.operands) {
    elements.operands.push_back(pass.need(operand));
    loops |= kernel.variables[elements.operands.back()].loops;
  }
  const Variable variable{.name = std::string(combinerName(reduction.combiner)),
                          .dtype = reduction.dtype,
                          .loops = loops & ~along_row,
                          .combiner = reduction.combiner,
                          .position_type = lowering.space.partTypes(reduction).back()};
  const int state = lowering.addVariable(variable);
  kernel.statements.push_back(onState(kernel, Kind::Start, state));
  const auto for_each_element = [&](Kind kind, int target) {
    pass.addUpdate({kind, elements, target, loops | along_row});
  };
  if (!needsSurvey(reduction)) {
    for_each_element(reduction.kind == Operation::Kind::Merge ? Kind::Merge : Kind::Accumulate,
                     state);
    return state;
  }

  // A survey needs a fresh state, so each step of the serial loop has one.
  const int batch = kernel.serial != 0 ? lowering.addVariable(variable) : state;
  if (batch != state) pass.addUpdate(onState(kernel, Kind::Start, batch));
  for_each_element(Kind::Survey, batch);
  pass.addUpdate(onState(kernel, Kind::Center, batch));
  for_each_element(Kind::Accumulate, batch);
  if (batch != state) pass.addUpdate({Kind::Merge, {.operands = {batch}}, state, variable.loops});
  return state;
}

/// Afterwards, every thread of a row holds the same bits.
void reduceAcrossThreads(Kernel& kernel, llvm::ArrayRef<int> states) {
  const auto for_each_state = [&](Kind kind) {
    for (const int state : states) kernel.statements.push_back(onState(kernel, kind, state));
  };
  if (kernel.row_threads.spansLanes()) for_each_state(Kind::ReduceLanes);
  if (!kernel.row_threads.spansWarps()) return;
  for_each_state(Kind::Publish);
  kernel.statements.push_back({.kind = Kind::Barrier});
  for_each_state(Kind::Collect);
}

/// For each operation that is a store or a reduction, its pass; -1 for the others.
std::vector<int> assignPasses(const IterationSpace& space) {
  const std::vector<int> rounds = space.rounds();
  const int last_round = *llvm::max_element(rounds);
  const auto along_row = [&](const Operation& store) { return (store.axes & space.reduced) != 0; };
  std::vector<int> passes(rounds.size(), -1);
  int last_sweep = 0;
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.isState()) passes[id] = rounds[id] - 1;
    if (operation.kind == Operation::Kind::Store && along_row(operation)) passes[id] = rounds[id];
    last_sweep = std::max(last_sweep, passes[id]);
  }
  for (const auto& [id, store] : llvm::enumerate(space.operations)) {
    if (store.kind != Operation::Kind::Store) continue;
    // A later sweep may load again what a store in place would have overwritten.
    if (along_row(store) && space.isLoaded(store.buffer)) passes[id] = last_sweep;
    if (!along_row(store)) passes[id] = last_round + 1;
  }
  return passes;
}

}  // namespace

Kernel lower(const BoundGraph& bound, const IterationSpace& space, const Schedule& schedule) {
  Kernel kernel{.pool = space.pool,
                .index_bits = schedule.index_bits,
                .row_threads = reductionThreads(schedule),
                .buffers = space.buffers};
  Lowering lowering{bound.graph(),
                    space,
                    schedule,
                    kernel,
                    Digits(space, schedule, kernel),
                    std::vector<int>(space.operations.size(), -1)};
  const std::vector<int> passes = assignPasses(space);
  for (int number = 0; number <= *llvm::max_element(passes); ++number) {
    Pass pass(lowering);
    llvm::SmallVector<int, 4> states;
    for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
      if (passes[id] != number) continue;
      if (operation.isState())
        states.push_back(lowering.held[id] = accumulate(lowering, pass, operation));
      else
        pass.store(static_cast<int>(id));
    }
    pass.finish();
    if (!states.empty()) reduceAcrossThreads(kernel, states);
  }
  declareParameters(kernel, bound);
  return kernel;
}

}  // namespace fusewright
