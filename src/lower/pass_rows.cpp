// A thread's share of a pass's reductions, scans and sorts.
#include "lower/lanes.h"
#include "lower/pass.h"

namespace fusewright {
namespace {

using Does = Statement::Kind;

// In a row with this many threads, most warps meet no edge, and are worth a path without tests.
constexpr int threads_worth_a_branch = 4 * warp_size;

}  // namespace

void Pass::addUpdate(Statement statement, Phase phase) {
  const bool repeats = (statement.loops & kernel_.serial) != 0;
  const AxisGroup& first = lowering_.schedule.groups[0];
  statement.whole = statement.operation.mask;
  if (const Atom* lane = lowering_.digits.computing().lane;
      lane != nullptr && first.threads >= threads_worth_a_branch)
    statement.whole = forAllLanes(statement.whole, *lane).value_or(statement.whole);
  entries_.push_back({std::move(statement), Step::Update, after_all_loads, repeats, phase});
}

int Pass::accumulate(const Operation& reduction, bool repeats) {
  Digits& digits = lowering_.digits;
  const Dependencies along = digits.loopsAlong(reduction.along);
  Operation elements{.mask = digits.inBounds(reduction.along, digits.computing())};
  if (reduction.isRagged()) {
    for (const int input : inputsOf(reduction)) need(input);
    elements.mask.require(digits.map(reduction.mask, digits.computing()));
  }
  Dependencies loops = along | elements.mask.dependencies() | (repeats ? kernel_.serial : 0);
  for (const int operand : reduction.operands) {
    elements.operands.push_back(need(operand));
    loops |= kernel_.variables[elements.operands.back()].loops;
  }
  const auto start = [&](Dependencies in) {
    const int state =
        lowering_.addVariable({.name = std::string(combinerName(reduction.combiner)),
                               .dtype = reduction.dtype,
                               .loops = in,
                               .combiner = reduction.combiner,
                               .position_type = lowering_.space.partTypes(reduction).back(),
                               .row = reductionThreads(lowering_.schedule, reduction.along)});
    return Statement{.kind = Does::Start, .result = state, .loops = in};
  };
  const Statement whole = start(loops & ~along);
  const int state = whole.result;
  entries_.push_back({whole, Step::Start, 0, (whole.loops & kernel_.serial) != 0});
  // A CPU's thread has so many terms that it sums each tile on its running, which rounds less.
  const bool sums_tiles = kernel_.isForCpu() && reduction.combiner == Combiner::Sum &&
                          (along & ~kernel_.serial & ~laneLoop()) != 0;
  const Does adds = reduction.kind == Operation::Kind::Merge ? Does::Merge : Does::Accumulate;
  if (!reduction.surveys() && !sums_tiles) {
    addUpdate({adds, elements, state, loops});
    return state;
  }

  // A batch is the elements that one survey covers. They stay in registers, widened, until their
  // second pass. So a row that is kept in its narrow type is surveyed one vector at a time.
  // In a fixed order a batch is always one vector or run, since the unroll must not matter.
  const Schedule& schedule = lowering_.schedule;
  const Dependencies run = digits.runsAlong(reduction.along);
  const bool by_run = schedule.in_fixed_order || (schedule.packs && (along & laneLoop()) != 0);
  const Dependencies batches = by_run ? loops & ~run : whole.loops | (loops & kernel_.serial);
  int batch = state;
  if (batches != whole.loops) {
    addUpdate(start(batches));
    batch = last().result;
  }
  if (reduction.surveys()) {
    addUpdate({Does::Survey, elements, batch, loops});
    addUpdate({Does::Center, {}, batch, batches}, Phase::SecondLook);
  }
  addUpdate({adds, elements, batch, loops}, reduction.surveys() ? Phase::SecondLook : Phase::First);
  if (batch != state) addUpdate({Does::Merge, {.operands = {batch}}, state, batches}, Phase::Merge);
  return state;
}

/// Reduce, then scan. Each thread sums its vector, gets the total of all that is before it in the
/// row, and goes over the vector again from that total.
int Pass::scan(const Operation& scan, const std::string& name) {
  Digits& digits = lowering_.digits;
  const Dependencies along = digits.loopsAlong(scan.along);
  const ReductionThreads row = reductionThreads(lowering_.schedule, scan.along);
  const Predicate in_row = digits.inBounds(scan.along, digits.computing());
  Dependencies loops = along | in_row.dependencies();
  int depth = 0;
  for (const int operand : scan.operands) {
    loops |= kernel_.variables[lowering_.held[operand]].loops;
    depth = std::max(depth, depths_.lookup(lowering_.held[operand]));
  }
  const auto add = [&](Does kind, int result, Dependencies in, const Operation& operation = {}) {
    entries_.push_back({{kind, operation, result, in, 1, operation.mask},
                        Step::Scan,
                        depth,
                        (in & kernel_.serial) != 0});
  };
  const auto start = [&](const char* role, Dependencies in) {
    const int state = lowering_.addVariable(
        {.name = role, .dtype = scan.dtype, .loops = in, .combiner = scan.combiner, .row = row});
    add(Does::Start, state, in);
    return state;
  };
  const Dependencies per_row = loops & ~along;
  const Dependencies per_vector = loops & ~(along & laneLoop());
  const int x = lowering_.held[scan.operands[0]];

  const int carry = start("carry", per_row);
  if (scan.operands.size() > 1)
    add(Does::Accumulate, carry, per_row, {.operands = {lowering_.held[scan.operands[1]]}});
  const int running = start("running", per_vector);
  add(Does::Accumulate, running, loops, {.operands = {x}, .mask = in_row});
  if (row.spansWarps()) {
    add(Does::PublishScan, running, per_vector);
    add(Does::Barrier, -1, kernel_.serial);
    add(Does::CollectScan, running, per_vector, {.operands = {carry}});
  } else {
    add(Does::ScanInWarp, running, per_vector, {.operands = {carry}});
  }
  const int result = lowering_.addVariable({name, scan.dtype, loops});
  // Lanes past the row's end affect no lane inside it. Only a skew puts lanes before its start.
  const bool skewed = lowering_.schedule.skewed_for >= 0;
  add(Does::Advance, result, loops,
      {.operands = {running, x}, .mask = skewed ? in_row : Predicate()});
  depths_[result] = depth + 1;
  return result;
}

/// Copies the thread's keys, with the greatest one in the places past the row's end, and sorts the
/// copy in place.
int Pass::sort(const Operation& sort, const std::string& name) {
  Digits& digits = lowering_.digits;
  const AxisGroup& row = lowering_.schedule.groups[0];
  const Dependencies along = digits.loopsAlong(sort.along);
  const Predicate in_row = digits.inBounds(sort.along, digits.computing());
  const int greatest = define(
      {.dtype = sort.dtype, .value = identityOf(Combiner::Min, 0, sort.dtype)}, Step::Compute, "");
  const int keys = define({.kind = Operation::Kind::Select,
                           .dtype = sort.dtype,
                           .operands = {lowering_.held[sort.operands[0]], greatest},
                           .mask = in_row},
                          Step::Compute, name.empty() ? "keys" : name);
  last().loops |= along;
  kernel_.variables[keys].loops = last().loops;
  kernel_.variables[keys].row = reductionThreads(lowering_.schedule, sort.along);

  const Operation network{.kind = Operation::Kind::Sort,
                          .dtype = sort.dtype,
                          .index = lowering_.space.length(row.axes),
                          .kept = sort.kept};
  addBeside({.kind = Does::Sort,
             .operation = network,
             .result = keys,
             .loops = last().loops,
             .width = row.vector,
             .across = along & ~laneLoop()},
            Step::Scan);
  ++depths_[keys];
  return keys;
}

}  // namespace fusewright
