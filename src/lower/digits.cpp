#include "lower/digits.h"

#include "lower/lanes.h"

#include "indexing/position.h"

namespace fusewright {
namespace {

/// As unflatten, with the innermost digit first.
Position digitsOf(const IndexExpr& number, Quantities bases) {
  std::ranges::reverse(bases);
  Position digits = unflatten(number, bases);
  std::ranges::reverse(digits);
  return digits;
}

}  // namespace

Digits::Digits(const IterationSpace& space, const Schedule& schedule, Kernel& kernel)
    : space_(space), schedule_(schedule), kernel_(kernel) {
  for (const AxisGroup& group : schedule.groups) groups_.push_back({{space, schedule, group}});
  flattenGroups();
  mapBlocks();
  mapThreads();
  if (schedule.skewed_for >= 0) groups_[0].start = groups_[0].start - skew();
  substitute(computing_);
}

Digits::Digits(const IterationSpace& space, const Schedule& schedule,
               llvm::ArrayRef<IndexExpr> places, Kernel& kernel)
    : space_(space), schedule_(schedule), kernel_(kernel) {
  for (const auto& [scheduled, place] : llvm::zip_equal(schedule.groups, places)) {
    Group& group = groups_.emplace_back(Group{{space, schedule, scheduled}});
    const IndexExpr lane = addLanes("lane", scheduled.vector);
    computing_.in_tile.push_back(lane);
    group.start = place * scheduled.vector;
    group.end = group.coverage.length;
    group.may_overrun = scheduled.vector > 1;
    if (scheduled.vector == 1) continue;
    computing_.lane = lane.terms()[0].atom;
    // A value of the whole row is then stored only along with the row's first vector.
    group.cluster = place;
  }
  flattenGroups();
  substitute(computing_);
}

IndexExpr Digits::addLanes(const std::string& name, int count) {
  IndexExpr lane = addLoop(name, count);
  kernel_.lanes |= lane.dependencies();
  return lane;
}

IndexExpr Digits::addLoop(const std::string& name, Quantity count) {
  if (count == 1) return 0;
  for (const Loop& loop : kernel_.loops) {
    if (loop.variable->name == name) return IndexExpr(*loop.variable);
  }
  const int number = static_cast<int>(kernel_.loops.size());
  FW_INVARIANT(number < 64, "a kernel has too many loops");
  kernel_.loops.push_back({&kernel_.pool->variable(name, count, bit(number)), count});
  return IndexExpr(*kernel_.loops.back().variable);
}

/// Going through one flat index for each group lets contiguous axes recombine.
void Digits::flattenGroups() {
  for (auto [group, scheduled] : llvm::zip_equal(groups_, schedule_.groups)) {
    Quantities extents;
    for (const int axis : scheduled.axes) extents.push_back(space_.axes[axis].extent);
    group.flat = &kernel_.pool->variable("flat", group.coverage.length, 0);
    for (const auto& [axis, index] :
         llvm::zip_equal(scheduled.axes, digitsOf(IndexExpr(*group.flat), extents)))
      to_flat_.set(*space_.axes[axis].variable, index);
  }
}

/// An epilogue's loop goes over the rows of its tile.
std::optional<TileRows> Digits::tileRowsOf(const AxisGroup& scheduled) const {
  return space_.matmul && scheduled.looped ? space_.matmul->tile_rows : std::nullopt;
}

void Digits::mapBlocks() {
  kernel_.cluster = schedule_.cluster();
  Quantities counts{kernel_.cluster};
  for (const auto& [group, scheduled] : llvm::zip_equal(groups_, schedule_.groups))
    counts.push_back(tileRowsOf(scheduled) ? 1 : group.coverage.clusters);
  kernel_.blocks = product(counts);
  kernel_.block = &kernel_.pool->variable("block", kernel_.blocks, 0);
  const Position digits = digitsOf(IndexExpr(*kernel_.block), counts);

  for (const auto& [number, scheduled] : llvm::enumerate(schedule_.groups)) {
    Group& group = groups_[number];
    group.cluster = digits[number + 1];
    if (scheduled.cluster > 1) group.rank = digits[0];
    IndexExpr span = group.cluster;
    if (scheduled.looped) {
      const Quantity splits = group.coverage.clusters;
      const Quantity steps = group.coverage.steps;
      const IndexExpr step = addLoop("step", steps);
      span = schedule_.in_stretches ? span * steps + step : step * splits + span;
      kernel_.serial = group.loops = step.dependencies();
    }
    group.start = (span * scheduled.cluster + group.rank) * group.coverage.tile;
    group.end = group.coverage.length;
    if (const std::optional<TileRows> rows = tileRowsOf(scheduled)) {
      // Only the first tile starts at 0, so the start also tells that tile from the others.
      group.cluster = IndexExpr(*rows->first);
      group.start += group.cluster;
      group.end = IndexExpr(*rows->end);
    }
    if (scheduled.looped && schedule_.in_fixed_order) interleave(group, scheduled);
    if (space_.splits.empty()) continue;
    group.split = space_.splits[number];
    to_flat_.set(*group.split, group.cluster);
  }
}

/// Moves the looped group's unroll digit above its grid and cluster digits.
void Digits::interleave(Group& group, const AxisGroup& scheduled) {
  const int64_t blocks = scheduled.splits * scheduled.cluster;
  group.slab = scheduled.threads * scheduled.run * scheduled.vector;
  group.gap = (blocks - 1) * group.slab;
  const IndexExpr step = addLoop("step", group.coverage.steps);
  const IndexExpr block = group.cluster * scheduled.cluster + group.rank;
  group.start = step * (blocks * scheduled.tile()) + block * group.slab;
}

IndexExpr Digits::Group::at(const IndexExpr& in_tile) const {
  return gap == 0 ? start + in_tile : start + in_tile + in_tile / slab * gap;
}

void Digits::mapThreads() {
  Quantities counts;
  for (const AxisGroup& group : schedule_.groups) counts.push_back(group.threads);
  kernel_.threads = schedule_.threads();
  kernel_.thread = &kernel_.pool->variable("thread", kernel_.threads, 0);
  const Position threads = digitsOf(IndexExpr(*kernel_.thread), counts);

  // The last loop is the innermost, so the first group goes last.
  computing_.in_tile.resize(groups_.size());
  for (int number = static_cast<int>(groups_.size()) - 1; number >= 0; --number) {
    const AxisGroup& scheduled = schedule_.groups[number];
    groups_[number].thread = threads[number];
    const std::string suffix = number == 0 ? "" : std::to_string(number);
    const Quantity runs =
        scheduled.run > 1 ? scheduled.unroll / scheduled.run : groups_[number].coverage.unroll;
    const IndexExpr unrolled = addLoop("u" + suffix, runs);
    const IndexExpr in_run = addLoop("run" + suffix, scheduled.run);
    const IndexExpr lane = addLanes("lane", scheduled.vector);
    if (scheduled.vector > 1) computing_.lane = lane.terms()[0].atom;
    const IndexExpr run = unrolled * scheduled.threads + threads[number];
    computing_.in_tile[number] = (run * scheduled.run + in_run) * scheduled.vector + lane;
    groups_[number].runs = in_run.dependencies() | lane.dependencies();
    groups_[number].loops |= computing_.in_tile[number].dependencies();
  }
}

/// How far past a vector's boundary the row of the chosen access starts.
IndexExpr Digits::skew() {
  ThreadLayout row_start;
  row_start.substitution.set(*groups_[0].flat, 0);
  for (size_t number = 1; number < groups_.size(); ++number)
    row_start.substitution.set(*groups_[number].flat,
                               groups_[number].start + computing_.in_tile[number]);
  return map(space_.operations[schedule_.skewed_for].index, row_start) % schedule_.groups[0].vector;
}

Dependencies Digits::loopsAlong(Dependencies axes) const {
  Dependencies loops = 0;
  for (const auto& [group, scheduled] : llvm::zip_equal(groups_, schedule_.groups))
    loops |= scheduled.isInside(axes) ? group.loops : 0;
  return loops;
}

Dependencies Digits::runsAlong(Dependencies axes) const {
  Dependencies runs = 0;
  for (const Group& group : groups_) runs |= group.runs;
  return runs & loopsAlong(axes);
}

void Digits::substitute(ThreadLayout& layout) const {
  for (const auto& [group, in_tile] : llvm::zip_equal(groups_, layout.in_tile))
    layout.substitution.set(*group.flat, group.at(in_tile));
}

llvm::SmallVector<int, 3> Digits::tileOrder(Dependencies axes) const {
  llvm::SmallVector<int, 3> order{schedule_.staged_group};
  for (int number = static_cast<int>(groups_.size()) - 1; number >= 0; --number) {
    if (number != schedule_.staged_group && (schedule_.groups[number].axisSet() & axes) != 0)
      order.push_back(number);
  }
  return order;
}

std::optional<ThreadLayout> Digits::copying(Dependencies axes, int width) {
  const llvm::SmallVector<int, 3> order = tileOrder(axes);
  Quantities tiles;
  for (const int number : order) tiles.push_back(schedule_.groups[number].tile());
  if (tiles[0].value % width != 0) return std::nullopt;

  const Quantity points = product(tiles);
  const Quantity trips = ceilDiv(points, int64_t{kernel_.threads} * width);
  const IndexExpr trip = addLoop(fmt::format("trip{}x{}", trips.value, width), trips);
  const IndexExpr lane = addLanes(fmt::format("lane{}x{}", trips.value, width), width);
  const IndexExpr point = (trip * kernel_.threads + IndexExpr(*kernel_.thread)) * width + lane;

  ThreadLayout layout{.lane = width > 1 ? lane.terms()[0].atom : nullptr};
  layout.active.requireLess(point, points);
  layout.active = withoutLane(layout.active, layout.lane);
  layout.in_tile.resize(groups_.size());
  for (const auto& [number, digit] : llvm::zip_equal(order, digitsOf(point, tiles)))
    layout.in_tile[number] = digit;
  substitute(layout);
  return layout;
}

IndexExpr Digits::map(const IndexExpr& expr, ThreadLayout& layout) {
  return layout.substitution(to_flat_(expr));
}

Predicate Digits::map(const Predicate& predicate, ThreadLayout& layout) {
  return withoutLane(predicate.substituted(to_flat_).substituted(layout.substitution), layout.lane);
}

Predicate Digits::inBounds(Dependencies axes, const ThreadLayout& layout) const {
  Predicate inside = layout.active;
  for (const auto& [group, scheduled, in_tile] :
       llvm::zip_equal(groups_, schedule_.groups, layout.in_tile)) {
    if (!group.may_overrun) continue;
    // The inner axes of a group are remainders, which stay in range.
    if (scheduled.axes.empty() || (axes & bit(scheduled.axes.back())) == 0) continue;
    inside.requireLess(-1, group.at(in_tile));
    inside.requireLess(group.at(in_tile), group.end);
  }
  return withoutLane(inside, layout.lane);
}

Predicate Digits::firstThreadFor(Dependencies axes) const {
  Predicate first;
  for (const auto& [group, scheduled] : llvm::zip_equal(groups_, schedule_.groups)) {
    if ((scheduled.axisSet() & axes) == 0) first.requireLess(group.thread, 1);
  }
  return first;
}

Predicate Digits::ownedOnce(const Operation& store, ThreadLayout& layout) {
  Dependencies axes = store.axes;
  Predicate owned = &layout == &computing_ ? firstThreadFor(axes) : Predicate();
  Predicate at_start;
  for (const auto& [group, scheduled] : llvm::zip_equal(groups_, schedule_.groups)) {
    if ((scheduled.axisSet() & axes) == 0) {
      if (group.split == nullptr || store.index.factorOf(*group.split) == 0)
        owned.requireLess(group.cluster, 1);
      owned.requireLess(group.rank, 1);
      continue;
    }
    for (const int axis : scheduled.axes) {
      if ((axes & bit(axis)) == 0) at_start.requireLess(IndexExpr(*space_.axes[axis].variable), 1);
    }
    axes |= scheduled.axisSet();
  }
  owned.require(inBounds(axes, layout));
  owned.require(map(at_start, layout));
  return owned;
}

IndexExpr Digits::tileOffset(Dependencies axes, int element_bytes,
                             const ThreadLayout& layout) const {
  const llvm::SmallVector<int, 3> order = tileOrder(axes);
  IndexExpr offset;
  for (const int number : llvm::reverse(order))
    offset = offset * schedule_.groups[number].tile() + layout.in_tile[number];
  // Neighbouring threads read rows that are a vector apart. A gap after each such bundle of rows
  // puts them in different banks.
  if (order.size() > 1 && order.back() == 0)
    offset += layout.in_tile[0] / schedule_.groups[0].vector * (max_access_bytes / element_bytes);
  return recombine(offset);
}

int64_t Digits::tileElements(Dependencies axes, int element_bytes) const {
  return tileOffset(axes, element_bytes, computing_).max() + 1;
}

}  // namespace fusewright
