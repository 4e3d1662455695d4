// A kernel is a sequence of sweeps, and a sweep is a sequence of passes.
//
// A sweep is one run of the serial loop. A reduction along that loop has its result only when the
// loop ends, so whatever needs the result belongs to a later sweep. A reduction that does not run
// along the loop starts anew at every step, and whatever needs its result belongs to a later pass
// of the same step.
//
// A softmax that loops along a long row has two sweeps of one pass. A norm's backward pass, which
// loops over the rows, has one sweep of two passes.
#include "lower/lower.h"

#include "lower/branches.h"
#include "lower/choose_addresses.h"
#include "lower/pass.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using States = llvm::SmallVector<int, 4>;

/// When an operation is known: in which sweep, and in which pass of it.
struct Moment {
  int sweep = 0;
  int pass = 0;
};

Moment latestOf(Moment a, Moment b) {
  return {std::max(a.sweep, b.sweep), std::max(a.pass, b.pass)};
}

/// Reduces the states across the lanes of a warp, then the warps of a block, and then the blocks of
/// a cluster. Afterwards every thread of a row holds the same bits.
void reduceAcrossThreads(const Kernel& kernel, const States& states, std::vector<Statement>& code) {
  const auto for_states = [&](Statement::Kind kind,
                              llvm::function_ref<bool(const ReductionThreads&)> wanted) {
    const size_t before = code.size();
    for (const int state : states) {
      const Variable& variable = kernel.variables[state];
      const Dependencies loops =
          kind == Statement::Kind::Await ? variable.loops & kernel.serial : variable.loops;
      if (wanted(variable.row)) code.push_back({.kind = kind, .result = state, .loops = loops});
    }
    return code.size() > before;
  };
  const auto spans_blocks = [](const ReductionThreads& row) { return row.cluster > 1; };
  const auto sends_in_loop = [&](int state) {
    return spans_blocks(kernel.variables[state].row) &&
           (kernel.variables[state].loops & kernel.serial) != 0;
  };
  for_states(Statement::Kind::ReduceLanes, std::mem_fn(&ReductionThreads::spansLanes));
  // A send inside the loop needs the barrier too, since it tells the other blocks that all of this
  // block's warps have read what they sent in the step before.
  if (for_states(Statement::Kind::Publish, std::mem_fn(&ReductionThreads::spansWarps)) ||
      llvm::any_of(states, sends_in_loop))
    code.push_back({.kind = Statement::Kind::Barrier});
  for_states(Statement::Kind::Collect, std::mem_fn(&ReductionThreads::spansWarps));
  for (const Statement::Kind kind :
       {Statement::Kind::Send, Statement::Kind::Await, Statement::Kind::Receive})
    for_states(kind, spans_blocks);
}

class KernelBuilder {
 public:
  KernelBuilder(const Graph& graph, const IterationSpace& space, const RuntimeInfo& runtime,
                const Schedule& schedule, Kernel& kernel)
      : space_(space),
        schedule_(schedule),
        kernel_(kernel),
        lowering_{graph,
                  space,
                  schedule,
                  kernel,
                  Digits(space, schedule, kernel),
                  findWaiting(space),
                  findBranching(space, schedule.isForCpu()),
                  std::vector<int>(space.operations.size(), -1),
                  Records(space)},
        looped_(kernel.serial != 0 ? schedule.looped()->axisSet() : 0),
        parks_(waitingSharedBytes(schedule, runtime) > 0) {
    findMoments();
  }

  void run() {
    for (int sweep = 0; sweep <= last_sweep_ + 1; ++sweep) addSweep(sweep);
    insertOnceBefore(kernel_.statements, Statement::Kind::AwaitCluster,
                     [](const Statement& send) { return send.kind == Statement::Kind::Send; });
    kernel_.dynamic_shared_bytes = static_cast<int>(lowering_.parked_bytes.value);
    if (lowering_.parked_bytes.highest() > lowering_.parked_bytes.value) throw TooGeneral();
  }

 private:
  /// Whether the operation is computed anew at each step of the serial loop.
  bool repeats(const Operation& operation) const { return (operation.axes & looped_) != 0; }
  /// Whether it is a store, or a reduction that its sweep ends with.
  bool isGoal(const Operation& operation) const {
    return operation.kind == Operation::Kind::Store || (operation.isState() && !repeats(operation));
  }

  /// Finds the sweep and the pass that compute each operation. A reduction accumulates at the
  /// moment of its operands, and its result is known one pass or one sweep later.
  void findMoments() {
    std::vector<Moment> known;
    int last_pass = 0;
    for (const Operation& operation : space_.operations) {
      Moment moment;
      for (const int input : inputsOf(operation)) moment = latestOf(moment, known[input]);
      moments_.push_back(moment);
      const bool after_loop =
          operation.kind == Operation::Kind::Store && looped_ != 0 && !repeats(operation);
      if (isGoal(operation) && !after_loop) last_sweep_ = std::max(last_sweep_, moment.sweep);
      last_pass = std::max(last_pass, moment.pass);
      if (operation.isState())
        moment = repeats(operation) ? Moment{moment.sweep, moment.pass + 1}
                                    : Moment{moment.sweep + 1, 0};
      known.push_back(moment);
    }
    passes_ = last_pass + 1;
    for (auto [store, moment] : llvm::zip_equal(space_.operations, moments_)) {
      if (store.kind != Operation::Kind::Store) continue;
      // A later pass may load again what a store in place would have overwritten.
      if (space_.isLoaded(store.buffer)) moment = {last_sweep_, last_pass};
      if (looped_ != 0 && !repeats(store)) moment = {last_sweep_ + 1, 0};
    }
    storeFieldsTogether();
  }

  void storeFieldsTogether() {
    for (auto [id, store, moment] : llvm::enumerate(space_.operations, moments_)) {
      const Record* record = lowering_.records.of(static_cast<int>(id));
      if (record == nullptr || store.kind != Operation::Kind::Store) continue;
      for (const Record::Field& field : record->fields)
        moment = latestOf(moment, moments_[field.operation]);
    }
  }

  /// The operations that the goals of sweeps `first` to `last` need, apart from those whose values
  /// are still in registers or in shared memory.
  llvm::BitVector findNeeded(int first, int last) const {
    llvm::BitVector needed(moments_.size());
    for (int id = static_cast<int>(moments_.size()) - 1; id >= 0; --id) {
      const Operation& operation = space_.operations[id];
      if (isGoal(operation)) needed[id] = moments_[id].sweep >= first && moments_[id].sweep <= last;
      if (lowering_.held[id] >= 0 || lowering_.parked.contains(id)) needed.reset(id);
      if (!needed[id]) continue;
      for (const int input : inputsOf(operation)) needed.set(input);
    }
    return needed;
  }

  void addSweep(int sweep) {
    const llvm::BitVector needed = findNeeded(sweep, sweep);
    // Sweeps alternate in direction, so a row that is read again starts with what is still cached.
    const bool must_go_forwards = schedule_.in_stretches || schedule_.in_fixed_order;
    lowering_.loops_backwards = !must_go_forwards && schedule_.backwards != (sweep % 2 == 1);
    States ending;
    for (int number = 0; number < passes_; ++number) {
      Pass pass(lowering_);
      if (number == 0) loadEarly(pass, looped_ != 0 ? needed : findNeeded(sweep, last_sweep_));
      States inside;
      for (const unsigned id : needed.set_bits()) {
        const Operation& operation = space_.operations[id];
        if (moments_[id].pass != number) continue;
        if (operation.kind == Operation::Kind::Store) pass.store(static_cast<int>(id));
        if (operation.isState())
          (repeats(operation) ? inside : ending)
              .push_back(lowering_.held[id] = pass.accumulate(operation, repeats(operation)));
      }
      if (parks_ && number + 1 == passes_ && sweep < last_sweep_) park(pass);
      pass.finish();
      reduceAcrossThreads(kernel_, inside, lowering_.repeated);
      if (!inside.empty()) repack(lowering_.repeated);
    }
    closeLoop();
    reduceAcrossThreads(kernel_, ending, kernel_.statements);
    if (looped_ == 0 && sweep < last_sweep_) repack(kernel_.statements);
  }

  /// Issues loads before the first reduction, though only later passes need them. After the
  /// reduction, each would stall for a trip to memory.
  void loadEarly(Pass& pass, const llvm::BitVector& needed) const {
    for (const unsigned id : needed.set_bits()) {
      const Operation& load = space_.operations[id];
      const bool is_scalar = (load.axes & schedule_.groups[0].axisSet()) == 0;
      const bool waits =
          moments_[id].sweep > 0 || moments_[id].pass > 0 || (load.isIndirect() && !is_scalar);
      if (load.kind != Operation::Kind::Load || waits || lowering_.branching[id]) continue;
      const bool is_large = load.axes == space_.allAxes() && !schedule_.packs;
      if (is_scalar || is_large || schedule_.loads_early) pass.need(static_cast<int>(id));
    }
  }

  /// Stores the values of the row that later sweeps need to shared memory.
  void park(Pass& pass) {
    for (const unsigned id : lowering_.waiting.kept.set_bits()) {
      const int variable = lowering_.held[id];
      if (variable >= 0 && (kernel_.variables[variable].loops & kernel_.serial) != 0 &&
          !lowering_.parked.contains(static_cast<int>(id)))
        pass.park(static_cast<int>(id));
    }
  }

  /// Drops the widened values of the row from the registers, so that the next pass computes them
  /// again from the narrow ones.
  void repack(std::vector<Statement>& code) {
    if (!schedule_.packs) return;
    const AxisGroup& first = schedule_.groups[0];
    for (auto [id, operation, held] : llvm::enumerate(space_.operations, lowering_.held)) {
      if (held < 0 || (kernel_.variables[held].loops & kernel_.lanes) == 0) continue;
      const int bytes = bytesOf(operation.dtype);
      if (lowering_.waiting.remade[id] && operation.kind != Operation::Kind::CheckIndex)
        held = -1;
      else if (lowering_.waiting.kept[id] && bytes < 4 && bytes * first.vector >= 4)
        code.push_back({.kind = Statement::Kind::Repack,
                        .result = held,
                        .loops = kernel_.variables[held].loops,
                        .width = first.vector});
    }
  }

  /// If the loop goes along a ragged row, a thread may leave it where its own row ends. This is its
  /// number of steps, or 0 if it must take them all.
  IndexExpr stepsOfRaggedRow() {
    const auto ragged = llvm::find_if(space_.operations, std::mem_fn(&Operation::isRagged));
    if (ragged == space_.operations.end() || ragged->along != looped_) return 0;
    const AxisGroup& row = *schedule_.looped();
    const bool has_barriers = !schedule_.staged.empty();
    if (has_barriers || row.splits > 1 || row.cluster > 1 || schedule_.skewed_for >= 0) return 0;
    const IndexExpr length = lowering_.digits.map(ragged->index, lowering_.digits.computing());
    if (length.dependencies() != 0) return 0;
    const Quantity tile = Coverage(space_, schedule_, row).tile;
    return (length + tile - 1) / tile;
  }

  void closeLoop() {
    std::vector<Statement>& code = kernel_.statements;
    const auto is_serial = [&](Dependencies loops) { return (loops & kernel_.serial) != 0; };
    const bool loops =
        llvm::any_of(lowering_.repeated, [&](const Statement& s) { return is_serial(s.loops); });
    llvm::append_range(code, std::exchange(lowering_.hoisted, {}));
    if (loops)
      code.push_back({.kind = lowering_.loops_backwards ? Statement::Kind::BeginLoopBackwards
                                                        : Statement::Kind::BeginLoop,
                      .operation = {.index = stepsOfRaggedRow()}});
    llvm::append_range(code, std::exchange(lowering_.repeated, {}));
    if (loops) code.push_back({.kind = Statement::Kind::EndLoop});
    for (int& variable : lowering_.held) {
      if (variable >= 0 && is_serial(kernel_.variables[variable].loops)) variable = -1;
    }
  }

  const IterationSpace& space_;
  const Schedule& schedule_;
  Kernel& kernel_;
  Lowering lowering_;
  /// The axes of the serial loop, if there is one.
  Dependencies looped_;
  bool parks_;
  std::vector<Moment> moments_;
  /// The last sweep that runs the loop. After it, only the results of its reductions are left to
  /// store.
  int last_sweep_ = 0;
  int passes_ = 1;
};

}  // namespace

Kernel lower(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
             const Schedule& schedule) {
  checkCoverage(space, runtime, schedule);
  Kernel kernel{.pool = space.pool,
                .index_bits = schedule.index_bits,
                .resident = schedule.resident,
                .backwards = schedule.backwards,
                .buffers = space.buffers};
  KernelBuilder(bound.graph(), space, runtime, schedule, kernel).run();
  if (!kernel.isForCpu()) chooseAddresses(kernel);
  declareParameters(kernel, bound);
  return kernel;
}

}  // namespace fusewright
