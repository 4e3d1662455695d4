// A pass's loads and stores.
#include <bit>

#include "lower/lanes.h"
#include "lower/pass.h"
#include "support/dtype.h"

namespace fusewright {

using Kind = Operation::Kind;

bool Pass::isTiled(int access) const {
  return !kernel_.isForCpu() && llvm::is_contained(lowering_.schedule.staged, access);
}

void Pass::markTransposed(int access) {
  const Schedule& schedule = lowering_.schedule;
  if (!kernel_.isForCpu() || !llvm::is_contained(schedule.staged, access)) return;
  last().across = lowering_.digits.loopsAlong(schedule.groups[schedule.staged_group].axisSet()) &
                  ~kernel_.serial & ~kernel_.lanes;
}

int Pass::load(int id, const std::string& name) {
  const Operation& load = lowering_.space.operations[id];
  if (isTiled(id)) return stagedLoad(load, name);
  if (const std::optional<int> field = loadField(id, name)) return *field;
  const int result = globalLoad(load, lowering_.digits.computing(), name);
  markTransposed(id);
  return result;
}

int Pass::globalLoad(const Operation& load, ThreadLayout& layout, const std::string& name) {
  const Operation mapped = globalAccess(load, layout);
  // A cover needs a select for the zeros of masked lanes. A load into a shared tile comes before
  // all arithmetic, and so cannot have one.
  const bool may_cover =
      !kernel_.isForCpu() && (load.mask.always() || &layout == &lowering_.digits.computing());
  const std::optional<CoveredLoad> cover =
      may_cover ? chooseCover(mapped, kernel_.buffers[load.buffer], layout.lane) : std::nullopt;
  const Step step = stepOf(load, mapped, layout);
  const int result = cover ? uncover(loadCover(mapped, *cover, layout.lane, step, name),
                                     cover->places, layout.lane, step, name)
                           : access(mapped, layout, step, name);
  if (lowering_.schedule.prefetches) prefetch(mapped, layout);
  return cover ? zeroWhereMasked(result, load, layout, name) : result;
}

/// A row that is kept in its narrow type leaves no registers for a whole weight. So the weight is
/// loaded late, where it is used. It comes from a cache anyway.
Pass::Step Pass::stepOf(const Operation& load, const Operation& mapped,
                        const ThreadLayout& layout) const {
  const bool is_late =
      lowering_.schedule.packs && !lowering_.schedule.loads_early &&
      &layout == &lowering_.digits.computing() && !load.isIndirect() &&
      (mapped.index.dependencies() & laneLoop()) != 0 &&
      lowering_.space.points(load.axes) < lowering_.space.points(lowering_.space.allAxes());
  return is_late ? Step::ReadTile : Step::Load;
}

int Pass::zeroWhereMasked(int value, const Operation& load, ThreadLayout& layout,
                          const std::string& name) {
  if (load.mask.always()) return value;
  const int zero =
      define({.dtype = load.dtype, .value = castScalar(false, load.dtype)}, Step::Compute, "");
  return define({.kind = Kind::Select,
                 .dtype = load.dtype,
                 .operands = {value, zero},
                 .mask = lowering_.digits.map(load.mask, layout)},
                Step::Compute, name);
}

int Pass::loadCover(Operation load, const CoveredLoad& covered, const Atom* lane, Step step,
                    const std::string& name) {
  const Cover& cover = covered.cover;
  const Buffer& buffer = kernel_.buffers[load.buffer];
  load.index = covered.start;
  if (lane != nullptr) load.mask = forSomeLane(load.mask, *lane);
  const int packets = define(std::move(load), step, name);
  kernel_.variables[packets].cover = cover;
  last().kind = Statement::Kind::LoadCover;
  if (cover.buffer_alignment < cover.width || !alwaysDivides(cover.width, buffer.first) ||
      !alwaysDivides(cover.width, buffer.end)) {
    addBeside(last(), std::max(step, Step::Mend));
    last().is_early = false;
    last().kind = Statement::Kind::MendCover;
  }
  return packets;
}

int Pass::uncover(int cover, llvm::ArrayRef<int> places, const Atom* lane, Step step,
                  const std::string& name) {
  const int result = define({.dtype = kernel_.variables[cover].dtype, .operands = {cover}},
                            std::max(step, Step::Uncover), name);
  last().kind = Statement::Kind::Uncover;
  last().places.assign(places.begin(), places.end());
  if (places.size() == 1) return result;
  last().width = static_cast<int>(places.size());
  kernel_.variables[result].is_packed = true;
  last().loops = kernel_.variables[result].loops |= lane->dependencies;
  return result;
}

void Pass::prefetch(Operation load, const ThreadLayout& layout) {
  if ((load.index.dependencies() & kernel_.serial) == 0 || load.isIndirect() ||
      kernel_.buffers[load.buffer].packed || kernel_.buffers[load.buffer].shared)
    return;
  const Loop& loop = kernel_.loops[std::countr_zero(kernel_.serial)];
  const IndexExpr next = IndexExpr(*loop.variable) + (lowering_.loops_backwards ? -1 : 1);
  Substitution ahead;
  ahead.set(*loop.variable, next);
  if (layout.lane != nullptr) ahead.set(*layout.lane, 0);
  load.index = ahead(load.index);
  load.mask = load.mask.substituted(ahead);
  load.mask.requireLess(-1, next);
  load.mask.requireLess(next, loop.count);
  const Dependencies loops = load.index.dependencies() | load.mask.dependencies();
  entries_.push_back(
      {{Statement::Kind::Prefetch, std::move(load), -1, loops}, Step::Prefetch, 0, true});
}

int Pass::access(Operation operation, const ThreadLayout& layout, Step step,
                 const std::string& name) {
  const Buffer& buffer = kernel_.buffers[operation.buffer];
  const int width = accessWidth(operation, buffer, layout.lane);
  // The schedule stores whole vectors of packed elements in the typical call, but perhaps not in
  // all.
  if (operation.kind == Kind::Store && buffer.packed &&
      (width == 1 || (operation.mask.dependencies() & layout.lane->dependencies) != 0))
    throw TooGeneral();
  const int result = define(std::move(operation), step, name);
  last().width = width;
  if (width > 1 && result >= 0) kernel_.variables[result].is_packed = true;
  if (width > 1) last().whole = forAllLanes(last().operation.mask, *layout.lane).value();
  return result;
}

Operation Pass::globalAccess(const Operation& operation, ThreadLayout& layout) {
  Digits& digits = lowering_.digits;
  Operation mapped = operation;
  mapped.index = digits.map(operation.index, layout);
  mapped.mask = {};
  // A matmul's tile has an element for every point of a block, also past the ends of the axes.
  if (!kernel_.buffers[operation.buffer].shared)
    mapped.mask = operation.kind == Kind::Load ? digits.inBounds(operation.axes, layout)
                                               : digits.ownedOnce(operation, layout);
  mapped.mask.require(digits.map(operation.mask, layout));
  return mapped;
}

int Pass::addTile(const Operation& operation) {
  return lowering_.addBuffer(
      {.name = kernel_.buffers[operation.buffer].name,
       .dtype = operation.dtype,
       .elements = lowering_.digits.tileElements(operation.axes, bytesOf(operation.dtype)),
       .shared = true});
}

Operation Pass::tileAccess(const Operation& operation, Kind kind, int tile,
                           const ThreadLayout& layout) {
  return {.kind = kind,
          .dtype = operation.dtype,
          .index = lowering_.digits.tileOffset(operation.axes, bytesOf(operation.dtype), layout),
          .mask = layout.active,
          .buffer = tile};
}

ThreadLayout Pass::widestCopy(const Operation& operation) {
  const Buffer& buffer = kernel_.buffers[operation.buffer];
  const bool may_cover = operation.kind == Kind::Load && operation.mask.always();
  for (int width = max_access_bytes / bytesOf(operation.dtype);; width /= 2) {
    const size_t loops = kernel_.loops.size();
    const Dependencies lanes = kernel_.lanes;
    if (std::optional<ThreadLayout> layout = lowering_.digits.copying(operation.axes, width)) {
      const Operation mapped = globalAccess(operation, *layout);
      if (accessWidth(mapped, buffer, layout->lane) == width ||
          (may_cover && chooseCover(mapped, buffer, layout->lane)))
        return *layout;
    }
    kernel_.loops.resize(loops);
    kernel_.lanes = lanes;
  }
}

int Pass::stagedLoad(const Operation& load, const std::string& name) {
  ThreadLayout copy = widestCopy(load);
  const int tile = addTile(load);
  Operation fill = tileAccess(load, Kind::Store, tile, copy);
  fill.operands = {globalLoad(load, copy, name)};
  const Dependencies serial = kernel_.variables[fill.operands[0]].loops & kernel_.serial;
  access(std::move(fill), copy, Step::FillTile);

  const ThreadLayout& computing = lowering_.digits.computing();
  const int result =
      access(tileAccess(load, Kind::Load, tile, computing), computing, Step::ReadTile, name);
  // The tile's contents change with the serial loop, though its offsets do not.
  entries_.back().repeats = serial != 0;
  kernel_.variables[result].loops |= serial;
  return result;
}

void Pass::store(int operation) {
  if (storeField(operation)) return;
  const Operation& original = lowering_.space.operations[operation];
  ThreadLayout& computing = lowering_.digits.computing();
  for (const int input : inputsOf(original)) need(input);
  int value = need(original.operands[0]);
  roundInPairs(value);
  ThreadLayout copy;
  const bool staged = isTiled(operation);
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
  ThreadLayout& layout = staged ? copy : computing;
  Operation store = globalAccess(original, layout);
  store.operands = {value};
  if (store.accumulates) {
    define(std::move(store), Step::Store, "");
    last().loops |= lowering_.digits.loopsAlong(original.axes);
    return;
  }
  access(std::move(store), layout, staged ? Step::Update : Step::Store);
  markTransposed(operation);
}

/// A thread reads back only what it wrote itself, so no barrier is needed.
void Pass::park(int operation) {
  const int value = lowering_.held[operation];
  const Variable variable = kernel_.variables[value];
  IndexExpr slot;
  Quantity slots = 1;
  const auto add_digit = [&](const Atom& digit, Quantity count) {
    slot += IndexExpr(digit) * slots;
    slots = slots * count;
  };
  const auto add_loops = [&](Dependencies loops) {
    for (const Loop& loop : llvm::reverse(kernel_.loops)) {
      if ((loop.variable->dependencies & loops) != 0) add_digit(*loop.variable, loop.count);
    }
  };
  add_loops(variable.loops & laneLoop());
  add_digit(*kernel_.thread, kernel_.threads);
  add_loops(variable.loops & ~laneLoop());

  const int bytes = bytesOf(variable.dtype);
  Operation access_slot{
      .kind = Kind::Load,
      .dtype = variable.dtype,
      .index = slot + lowering_.parked_bytes / bytes,
      .buffer = lowering_.addBuffer(
          {.name = variable.name, .dtype = variable.dtype, .shared = true, .dynamic = true})};
  lowering_.parked_bytes = lowering_.parked_bytes + slots * bytes;
  lowering_.parked[operation] = access_slot;
  access_slot.kind = Kind::Store;
  access_slot.operands = {value};
  access(std::move(access_slot), lowering_.digits.computing(), Step::Store);
}

}  // namespace fusewright
