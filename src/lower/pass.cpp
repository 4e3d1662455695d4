#include "lower/pass.h"

#include <bit>
#include <limits>

#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

constexpr int after_all_loads = std::numeric_limits<int>::max();

/// Holds where `mask` does for every lane; nothing if the mask is not linear in the lane.
std::optional<Predicate> forAllLanes(const Predicate& mask, const Atom& lane) {
  Predicate whole;
  for (const IndexExpr& expr : mask.negatives()) {
    const Quantity factor = expr.factorOf(lane);
    const IndexExpr rest = expr - IndexExpr(lane) * factor;
    if ((rest.dependencies() & lane.dependencies) != 0) return std::nullopt;
    whole.requireNegative(factor.value > 0 ? rest + factor * lane.max : rest);
  }
  return whole;
}

}  // namespace

int Lowering::addVariable(Variable variable) {
  kernel.variables.push_back(std::move(variable));
  return static_cast<int>(kernel.variables.size()) - 1;
}

int Pass::need(int operation) {
  if (lowering_.held[operation] < 0) {
    for (const int input : inputsOf(lowering_.space.operations[operation])) need(input);
    lowering_.held[operation] = compute(operation);
  }
  return lowering_.held[operation];
}

int Pass::compute(int id) {
  const Operation& original = lowering_.space.operations[id];
  FW_INVARIANT(!original.isState(), "a reduction is needed before its round");
  const std::string& name = lowering_.graph[original.node].name;
  Dealing& dealing = lowering_.digits.computing();
  if (original.kind == Kind::Scan) return scan(original, name);
  if (original.kind == Kind::Load) {
    if (llvm::is_contained(lowering_.schedule.staged, id)) return stagedLoad(original, name);
    return access(globalAccess(original, dealing), dealing, Step::Load, name);
  }

  Operation operation = original;
  for (int& operand : operation.operands) operand = lowering_.held[operand];
  operation.index = lowering_.digits.map(original.index, dealing);
  operation.mask = lowering_.digits.map(original.mask, dealing);
  if (operation.kind == Kind::Random) {
    const int pieces = 16 / bytesOf(operation.dtype);
    const IndexExpr position = std::exchange(operation.index, 0);
    operation.operands = {defineIndex(position / pieces), defineIndex(position % pieces)};
  }
  if (operation.kind != Kind::CheckIndex) return define(std::move(operation), Step::Compute, name);

  operation.mask.require(lowering_.digits.inBounds(original.axes, dealing));
  const int checked = define(std::move(operation), Step::Compute, "index");
  Variable& variable = kernel_.variables[checked];
  variable.is_index = true;
  const Atom& loaded = kernel_.pool->loaded(checked, original.variable->max + 1, variable.loops);
  dealing.substitution.set(*original.variable, IndexExpr(loaded));
  return checked;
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
  if (step == Step::Load && operation.isIndirect()) ++entry.depth;
  if (step >= Step::Store) entry.depth = after_all_loads;
  entry.repeats = step >= Step::Store || (statement.loops & kernel_.serial) != 0;
  if (operation.kind != Kind::Store) {
    statement.result = lowering_.addVariable({name, operation.dtype, statement.loops});
    depths_[statement.result] = entry.depth;
  }
  statement.operation = std::move(operation);
  return entries_.emplace_back(std::move(entry)).statement.result;
}

int Pass::widthOf(const Operation& operation, const Dealing& dealing) const {
  if (dealing.lane == nullptr || !forAllLanes(operation.mask, *dealing.lane)) return 1;
  const Buffer& buffer = kernel_.buffers[operation.buffer];
  return contiguousWidth(operation.index, *dealing.lane, buffer.alignment / bytesOf(buffer.dtype));
}

int Pass::access(Operation operation, const Dealing& dealing, Step step, const std::string& name) {
  const int width = widthOf(operation, dealing);
  const int result = define(std::move(operation), step, name);
  Statement& statement = entries_.back().statement;
  statement.width = width;
  if (width > 1) statement.whole = forAllLanes(statement.operation.mask, *dealing.lane).value();
  return result;
}

Operation Pass::globalAccess(const Operation& operation, Dealing& dealing) {
  Digits& digits = lowering_.digits;
  Operation mapped = operation;
  mapped.index = digits.map(operation.index, dealing);
  mapped.mask = operation.kind == Kind::Load ? digits.inBounds(operation.axes, dealing)
                                             : digits.ownedOnce(operation, dealing);
  mapped.mask.require(digits.map(operation.mask, dealing));
  return mapped;
}

int Pass::addTile(const Operation& operation) {
  Buffer tile = kernel_.buffers[operation.buffer];
  tile.elements = lowering_.digits.tileElements(operation.axes, bytesOf(tile.dtype));
  tile.alignment = max_access_bytes;
  tile.shared = true;
  kernel_.buffers.push_back(std::move(tile));
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Operation Pass::tileAccess(const Operation& operation, Kind kind, int tile,
                           const Dealing& dealing) {
  return {.kind = kind,
          .dtype = operation.dtype,
          .index = lowering_.digits.tileOffset(operation.axes, bytesOf(operation.dtype), dealing),
          .mask = dealing.active,
          .buffer = tile};
}

Dealing Pass::widestCopy(const Operation& operation) {
  for (int width = max_access_bytes / bytesOf(operation.dtype);; width /= 2) {
    const size_t loops = kernel_.loops.size();
    std::optional<Dealing> dealing = lowering_.digits.copying(operation.axes, width);
    if (dealing && widthOf(globalAccess(operation, *dealing), *dealing) == width) return *dealing;
    kernel_.loops.resize(loops);
  }
}

int Pass::stagedLoad(const Operation& load, const std::string& name) {
  Dealing copy = widestCopy(load);
  const int tile = addTile(load);
  Operation fill = tileAccess(load, Kind::Store, tile, copy);
  fill.operands = {access(globalAccess(load, copy), copy, Step::Load, name)};
  const Dependencies serial = kernel_.variables[fill.operands[0]].loops & kernel_.serial;
  access(std::move(fill), copy, Step::FillTile);

  const Dealing& computing = lowering_.digits.computing();
  const int result =
      access(tileAccess(load, Kind::Load, tile, computing), computing, Step::ReadTile, name);
  // The tile's contents change with the serial loop, though its offsets do not.
  entries_.back().repeats = serial != 0;
  kernel_.variables[result].loops |= serial;
  return result;
}

/// Each thread sums its vector, learns what came before it in the row, and goes over the vector
/// again.
int Pass::scan(const Operation& scan, const std::string& name) {
  using Does = Statement::Kind;
  const Digits& digits = lowering_.digits;
  Dependencies loops = digits.reducedLoops();
  int depth = 0;
  for (const int operand : scan.operands) {
    loops |= kernel_.variables[lowering_.held[operand]].loops;
    depth = std::max(depth, depths_.lookup(lowering_.held[operand]));
  }
  const auto add = [&](Does kind, int result, Dependencies in, Operation operation = {}) {
    entries_.push_back(
        {{kind, std::move(operation), result, in}, Step::Scan, depth, (in & kernel_.serial) != 0});
  };
  const auto start = [&](const char* role, Dependencies in) {
    const int state = lowering_.addVariable(
        {.name = role, .dtype = scan.dtype, .loops = in, .combiner = scan.combiner});
    add(Does::Start, state, in);
    return state;
  };
  const Dependencies per_row = loops & ~digits.reducedLoops();
  const Dependencies per_vector = loops & ~digits.reducedLanes();
  const int x = lowering_.held[scan.operands[0]];

  const int carry = start("carry", per_row);
  if (scan.operands.size() > 1)
    add(Does::Accumulate, carry, per_row, {.operands = {lowering_.held[scan.operands[1]]}});
  const int own = start("running", per_vector);
  add(Does::Accumulate, own, loops, {.operands = {x}, .mask = digits.inRow()});
  if (kernel_.row_threads.spansWarps()) {
    add(Does::PublishScan, own, per_vector);
    add(Does::Barrier, -1, kernel_.serial);
    add(Does::CollectScan, own, per_vector, {.operands = {carry}});
  } else {
    add(Does::ScanInWarp, own, per_vector, {.operands = {carry}});
  }
  const int result = lowering_.addVariable({name, scan.dtype, loops});
  add(Does::Advance, result, loops, {.operands = {own, x}});
  depths_[result] = depth + 1;
  return result;
}

void Pass::store(int operation) {
  const Operation& original = lowering_.space.operations[operation];
  Dealing& computing = lowering_.digits.computing();
  for (const int input : inputsOf(original)) need(input);
  int value = need(original.operands[0]);
  Dealing copy;
  const bool staged = llvm::is_contained(lowering_.schedule.staged, operation);
  if (staged) {
    copy = widestCopy(original);
    const int tile = addTile(original);
    Operation fill = tileAccess(original, Kind::Store, tile, computing);
    fill.operands = {value};
    // A spare thread may have loaded an element after its owner wrote it in place.
    fill.mask = lowering_.digits.firstThreadFor(original.axes);
    access(std::move(fill), computing, Step::Store);
    value = access(tileAccess(original, Kind::Load, tile, copy), copy, Step::DrainTile);
  }
  Dealing& dealing = staged ? copy : computing;
  Operation store = globalAccess(original, dealing);
  store.operands = {value};
  access(std::move(store), dealing, staged ? Step::Update : Step::Store);
}

void Pass::addUpdate(Statement statement) {
  entries_.push_back({std::move(statement), Step::Update, after_all_loads, true});
}

void Pass::addBarriers(bool loops) {
  const auto has = [&](Step step, bool repeats) {
    return llvm::any_of(entries_,
                        [&](const Entry& e) { return e.step == step && e.repeats == repeats; });
  };
  const Statement barrier{.kind = Statement::Kind::Barrier};
  for (const bool repeats : {false, true}) {
    if (has(Step::FillTile, repeats)) entries_.push_back({barrier, Step::TileFilled, 0, repeats});
  }
  if (has(Step::DrainTile, true))
    entries_.push_back({barrier, Step::TileWritten, after_all_loads, true});
  // The next step must not overwrite shared memory that another warp is still reading.
  const bool scans_across_warps = has(Step::Scan, true) && kernel_.row_threads.spansWarps();
  if (loops && (has(Step::FillTile, true) || has(Step::DrainTile, true) || scans_across_warps))
    addUpdate(barrier);
}

void Pass::finish() {
  const bool loops = llvm::any_of(
      entries_, [&](const Entry& e) { return (e.statement.loops & kernel_.serial) != 0; });
  addBarriers(loops);
  const auto key = [](const Entry& entry) {
    // An operand never runs in more loops than its user, so sorting by loops keeps it first.
    const Dependencies nest = entry.step == Step::Compute ? entry.statement.loops : 0;
    return std::tuple(entry.repeats, entry.depth, entry.step, std::popcount(nest), nest);
  };
  llvm::stable_sort(entries_, [&](const Entry& a, const Entry& b) { return key(a) < key(b); });

  bool in_loop = false;
  for (Entry& entry : entries_) {
    if (loops && entry.repeats && !std::exchange(in_loop, true))
      kernel_.statements.push_back({.kind = Statement::Kind::BeginLoop});
    kernel_.statements.push_back(std::move(entry.statement));
  }
  if (in_loop) kernel_.statements.push_back({.kind = Statement::Kind::EndLoop});

  for (int& variable : lowering_.held) {
    if (variable >= 0 && (kernel_.variables[variable].loops & kernel_.serial) != 0) variable = -1;
  }
}

}  // namespace fusewright
