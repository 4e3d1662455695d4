// A pass's arithmetic, and the order of its statements.
#include "lower/pass.h"

#include <bit>

#include "support/dtype.h"

namespace fusewright {

using Kind = Operation::Kind;

/// The sum or the difference of two indices is an index too, and so has 32 bits where they do. A
/// GPU converts a 64-bit integer to a float as slowly as it takes an exponential.
static Operation withIndicesJoined(const IterationSpace& space, const Operation& sum) {
  const auto is_index = [&](int id) { return space.operations[id].kind == Kind::Index; };
  if ((!sum.is(Op::Add) && !sum.is(Op::Sub)) || sum.dtype != DType::I64 ||
      !llvm::all_of(sum.operands, is_index))
    return sum;
  const IndexExpr& left = space.operations[sum.operands[0]].index;
  const IndexExpr& right = space.operations[sum.operands[1]].index;
  return {.kind = Kind::Index,
          .dtype = DType::I64,
          .index = sum.op == Op::Add ? left + right : left - right,
          .node = sum.node,
          .axes = sum.axes};
}

int Pass::need(int operation) {
  if (lowering_.held[operation] < 0) lowering_.held[operation] = compute(operation);
  return lowering_.held[operation];
}

int Pass::compute(int id) {
  const Operation original = withIndicesJoined(lowering_.space, lowering_.space.operations[id]);
  FW_INVARIANT(!original.isState() && original.kind != Kind::Contract,
               "a reduction or a contraction is needed before it is computed");
  const std::string& name = lowering_.graph[original.node].name;
  ThreadLayout& layout = lowering_.digits.computing();
  if (const auto slot = lowering_.parked.find(id); slot != lowering_.parked.end())
    return access(slot->second, layout, Step::ReadTile, name);
  // A cat is computed from its last operand to its first, so that only two of them are live at
  // once.
  if (original.kind == Kind::Select) need(original.operands[1]);
  for (const int input : inputsOf(original)) need(input);
  if (original.kind == Kind::Scan) return scan(original, name);
  if (original.kind == Kind::Sort) return sort(original, name);
  const size_t first_entry = entries_.size();
  if (original.kind == Kind::Load) {
    const int loaded = load(id, name);
    enterBranch(id, first_entry);
    return loaded;
  }

  Operation operation = original;
  for (int& operand : operation.operands) operand = lowering_.held[operand];
  operation.index = lowering_.digits.map(original.index, layout);
  operation.mask = lowering_.digits.map(original.mask, layout);
  if (operation.kind == Kind::Random && !kernel_.isForCpu()) {
    const int pieces = 16 / bytesOf(operation.dtype);
    const IndexExpr position = std::exchange(operation.index, 0);
    operation.operands = {defineIndex(position / pieces), defineIndex(position % pieces)};
  }
  if (operation.is_proven) {
    operation.mask = {};
  } else if (operation.kind == Kind::CheckIndex) {
    operation.mask.require(lowering_.digits.inBounds(original.axes, layout));
    // A spare thread may have loaded an index after its owner changed it in place.
    operation.mask.require(lowering_.digits.firstThreadFor(lowering_.space.allAxes()));
  }

  const int result =
      define(operation, Step::Compute, operation.kind == Kind::CheckIndex ? "index" : name);
  Variable& variable = kernel_.variables[result];
  if (operation.kind == Kind::CheckIndex) {
    variable.is_index = true;
    const Atom& loaded = kernel_.pool->loaded(result, original.variable->max + 1, variable.loops,
                                              original.is_proven);
    layout.substitution.set(*original.variable, IndexExpr(loaded));
  }
  // The lanes share the reciprocal of a divisor that they have in common.
  if (operation.op == Op::Div && operation.dtype == DType::F32 &&
      (variable.loops & laneLoop()) != 0 &&
      (kernel_.variables[operation.operands[1]].loops & laneLoop()) == 0)
    last().width = lowering_.schedule.groups[0].vector;
  computeInWords(operation, result);
  if (lowering_.schedule.packs && lowering_.waiting.kept[id]) roundInPairs(result);
  enterBranch(id, first_entry);
  return result;
}

/// Some ops on a packed vector take a whole word at once, or are cheaper if they see the word.
void Pass::computeInWords(const Operation& operation, int result) {
  if (operation.operands.empty()) return;
  const int vector = lowering_.schedule.groups[0].vector;
  const Variable& source = kernel_.variables[operation.operands[0]];
  const bool has_bytes = (source.dtype == DType::I8 || source.dtype == DType::U8) &&
                         vector % 4 == 0 && !kernel_.isForCpu();
  if (operation.kind == Kind::Select && has_bytes &&
      (operation.mask.dependencies() & laneLoop()) == 0)
    kernel_.variables[result].is_packed = source.is_packed;
  if (!source.is_packed) return;

  const bool widens_bytes =
      (has_bytes || source.dtype == DType::F8E4M3) && operation.dtype == DType::F32;
  if (operation.is(Op::Cast) && (source.dtype == DType::BF16 || widens_bytes))
    last().width = vector;
  const bool takes_bits =
      operation.is(Op::BitwiseAnd) || (operation.is(Op::ShiftRight) && source.dtype == DType::U8);
  if (has_bytes && takes_bits &&
      (kernel_.variables[operation.operands[1]].loops & laneLoop()) == 0) {
    last().width = vector;
    kernel_.variables[result].is_packed = true;
  }
}

/// Puts the entries from `first_entry` on behind the operation's branch, unless the branch would go
/// different ways for the lanes of one of them.
void Pass::enterBranch(int id, size_t first_entry) {
  const Operation& original = lowering_.space.operations[id];
  if (!lowering_.branching[id] || original.isIndirect() ||
      llvm::is_contained(lowering_.schedule.staged, id))
    return;
  const Predicate branch = lowering_.digits.map(original.branch, lowering_.digits.computing());
  const auto newest = llvm::drop_begin(entries_, first_entry);
  const auto follows = [&](const Entry& entry) {
    return (branch.dependencies() & ~(entry.statement.loops & ~laneLoop())) == 0 &&
           entry.step != Step::Prefetch;
  };
  if (!llvm::all_of(newest, follows)) return;
  for (Entry& entry : newest) {
    entry.statement.branch = branch;
    entry.statement.is_early = false;
    // A load that is not early needs no place of its own among the arithmetic.
    if (newest.begin() + 1 == newest.end()) entry.step = Step::Compute;
  }
}

int Pass::defineIndex(const IndexExpr& index) {
  return define({.kind = Kind::Index, .dtype = DType::I64, .index = index}, Step::Compute, "");
}

/// Adds a statement in just the loops that its inputs vary with.
int Pass::define(Operation operation, Step step, const std::string& name) {
  Entry entry{.step = step};
  Statement& statement = entry.statement;
  statement.loops = operation.index.dependencies() | operation.mask.dependencies();
  for (const int input : inputsOf(operation)) {
    statement.loops |= kernel_.variables[input].loops;
    entry.depth = std::max(entry.depth, depths_.lookup(input));
  }
  if (step == Step::Load && operation.isIndirect() && !kernel_.isForCpu()) ++entry.depth;
  if (step >= Step::Store) entry.depth = after_all_loads;
  entry.repeats = (step >= Step::Store ? kernel_.serial : statement.loops & kernel_.serial) != 0;
  if (operation.kind != Kind::Store) {
    statement.result = lowering_.addVariable({name, operation.dtype, statement.loops});
    depths_[statement.result] = entry.depth;
  }
  statement.whole = operation.mask;
  statement.is_early = step == Step::Load;
  statement.operation = std::move(operation);
  return entries_.emplace_back(std::move(entry)).statement.result;
}

void Pass::addBeside(Statement statement, Step step) {
  const bool repeats = (statement.loops & kernel_.serial) != 0;
  const int depth = entries_.back().depth;
  entries_.push_back({std::move(statement), step, depth, repeats});
}

Dependencies Pass::laneLoop() const {
  const Atom* lane = lowering_.digits.computing().lane;
  return lane != nullptr ? lane->dependencies : 0;
}

/// One instruction rounds two floats and packs them, which suits a value that is not widened again.
void Pass::roundInPairs(int variable) {
  for (Entry& entry : entries_) {
    Statement& cast = entry.statement;
    if (cast.result == variable && cast.operation.op == Op::Cast &&
        isNarrowFloat(cast.operation.dtype) && !isQuantized(cast.operation.dtype) &&
        (cast.loops & laneLoop()) != 0) {
      cast.width = lowering_.schedule.groups[0].vector;
      kernel_.variables[variable].is_packed = true;
    }
  }
}

void Pass::addBarriers() {
  const auto has = [&](Step step, bool repeats) {
    return llvm::any_of(entries_,
                        [&](const Entry& e) { return e.step == step && e.repeats == repeats; });
  };
  const Statement barrier{.kind = Statement::Kind::Barrier};
  for (const bool repeats : {false, true}) {
    if (has(Step::FillTile, repeats)) entries_.push_back({barrier, Step::TileFilled, 0, repeats});
    if (has(Step::DrainTile, repeats))
      entries_.push_back({barrier, Step::TileWritten, after_all_loads, repeats});
  }
  // The next step must not overwrite a tile that another warp is still reading.
  if (has(Step::FillTile, true) || has(Step::DrainTile, true))
    entries_.push_back({barrier, Step::Update, after_all_loads, true});
}

void Pass::orderForGpu() {
  addBarriers();
  const auto key = [&](const Entry& entry) {
    // An operand never runs in more loops than its user, so sorting by loops keeps it first.
    const Dependencies nest = entry.step == Step::Compute ? entry.statement.loops : 0;
    // Loads of vectors go before those of single numbers. A number is converted at once, and a load
    // behind that conversion would wait for it.
    const bool is_number =
        entry.step == Step::Load && (entry.statement.loops & ~kernel_.serial) == 0;
    return std::tuple(entry.depth, entry.step, is_number, std::popcount(nest), nest);
  };
  llvm::stable_sort(entries_, [&](const Entry& a, const Entry& b) { return key(a) < key(b); });
}

/// Statements in the same loops become neighbours, so that they can share those loops.
void Pass::orderForCpu() {
  int last_depth = 0;
  for (const auto& [variable, depth] : depths_) last_depth = std::max(last_depth, depth);
  const auto key = [&](const Entry& entry) {
    const Statement& statement = entry.statement;
    const int depth = std::min(entry.depth, last_depth);
    if (entry.step == Step::Scan) return std::tuple(depth, Phase::Scan, 0, Dependencies{0}, 0);
    const Dependencies nest = statement.loops & ~kernel_.serial & ~kernel_.lanes;
    // A transposed access has loops of its own, before or after those of the others.
    const int reach = statement.across != 0 ? 2 : 1;
    const int side = entry.step >= Step::Store ? reach : -reach;
    return std::tuple(depth, entry.phase, std::popcount(nest), nest, side);
  };
  llvm::stable_sort(entries_, [&](const Entry& a, const Entry& b) { return key(a) < key(b); });
}

void Pass::finish() {
  kernel_.isForCpu() ? orderForCpu() : orderForGpu();
  for (Entry& entry : entries_)
    (entry.repeats ? lowering_.repeated : lowering_.hoisted).push_back(std::move(entry.statement));
}

}  // namespace fusewright
