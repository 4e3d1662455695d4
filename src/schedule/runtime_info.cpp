#include "schedule/runtime_info.h"

#include <limits>
#include <numeric>

#include "indexing/collisions.h"
#include "indexing/records.h"
#include "schedule/reuse.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

int64_t elementsOf(const IterationSpace& space, const Operation& access) {
  const int64_t all = space.buffers[access.buffer].elements;
  // Each block that shares a reduction stores results of its own.
  const bool is_partial = llvm::any_of(
      space.splits, [&](const Atom* split) { return access.index.factorOf(*split) != 0; });
  return is_partial ? all : std::min(space.points(access.axes), all);
}

void describeRecord(const Record& record, AccessInfo& access) {
  access.fields = static_cast<int>(record.fields.size());
  if (access.inner_axis < 0) return;
  const int64_t stride = access.strides[access.inner_axis];
  const int64_t least_fields = access.is_store ? stride : stride / 2 + 1;
  if (record.length() <= stride && access.fields >= least_fields)
    access.record_stride = static_cast<int>(stride);
}

AccessInfo describeAccess(const IterationSpace& space, const Records& records, int id) {
  const Operation& operation = space.operations[id];
  const Buffer& buffer = space.buffers[operation.buffer];
  const int element_bytes = bytesOf(buffer.dtype);
  AccessInfo access{
      .operation = id,
      .buffer = buffer.id,
      .is_store = operation.kind == Kind::Store,
      .is_on_chip = buffer.shared,
      .element_bytes = element_bytes,
      .unit = buffer.packed && operation.kind == Kind::Store ? packingUnit(buffer.dtype) : 1,
      .bytes = buffer.bytes(elementsOf(space, operation)),
      .axes = operation.axes,
      .buffer_alignment = buffer.alignment / element_bytes,
      .indirect = operation.isIndirect(),
      .colliding = collidingAxes(operation) & space.allAxes(),
      .accumulates = operation.accumulates};
  IndexExpr rest = operation.index;
  int64_t finest = std::numeric_limits<int64_t>::max();
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    const Quantity stride = operation.index.factorOf(*axis.variable);
    access.strides.push_back(stride.value);
    rest = rest - IndexExpr(*axis.variable) * stride;
    if (stride == 0 || std::abs(stride.value) >= finest) continue;
    finest = std::abs(stride.value);
    access.inner_axis = static_cast<int>(number);
  }
  access.irregular = rest.dependencies();
  access.branch_axes = operation.branch.dependencies();
  access.alignment = static_cast<int>(std::gcd<int64_t>(access.buffer_alignment, rest.divisor()));
  // A finer step may hide in the irregular part, as that of a gather along the last axis does.
  for (const IndexExpr::Term& term : rest.terms()) {
    if (std::abs(term.factor.value) < finest) access.inner_axis = -1;
  }
  if (const Record* record = records.of(id)) describeRecord(*record, access);
  return access;
}

/// The largest access gives the order, and a store wins a tie, since a scattered store costs a
/// read too. The axis along which most bytes are contiguous then goes innermost.
AxisList orderAxes(const RuntimeInfo& info) {
  AxisList order;
  for (int axis = static_cast<int>(info.extents.size()) - 1; axis >= 0; --axis) {
    if (info.extents[axis] > 1) order.push_back(axis);
  }
  if (order.empty() || info.accesses.empty()) return order;

  const auto weight = [](const AccessInfo& access) {
    return access.bytes + (access.is_store ? 1 : 0);
  };
  const AccessInfo& largest = *llvm::max_element(
      info.accesses, [&](const auto& a, const auto& b) { return weight(a) < weight(b); });
  const auto stride = [&](int axis) {
    const int64_t step = std::abs(largest.strides[axis]);
    if (step != 0) return step;
    return (largest.irregular & bit(axis)) != 0 && largest.inner_axis < 0
               ? 0
               : std::numeric_limits<int64_t>::max();
  };
  llvm::stable_sort(order, [&](int a, int b) { return stride(a) < stride(b); });

  llvm::SmallVector<int64_t, 4> votes(info.extents.size());
  for (const AccessInfo& access : info.accesses) {
    // An access that skips elements gains less from coalescing, so its vote counts for less.
    if (access.inner_axis < 0) continue;
    const int64_t gap =
        std::min<int64_t>(std::abs(access.strides[access.inner_axis]) / access.record_stride, 4);
    // A packed store must be contiguous, so it outvotes all others.
    const bool is_packed = access.unit > 1;
    votes[access.inner_axis] += is_packed ? max_elements * 64 : weight(access) / (gap * gap * gap);
  }
  int* inner = llvm::max_element(order, [&](int a, int b) { return votes[a] < votes[b]; });
  std::rotate(order.begin(), inner, inner + 1);
  return order;
}

/// Loads from one buffer share the cache, so together they cost no more than the buffer.
int64_t countBytes(const IterationSpace& space, llvm::ArrayRef<AccessInfo> accesses) {
  int64_t total = 0;
  llvm::SmallVector<int64_t, 8> loaded(space.buffers.size());
  for (const AccessInfo& access : accesses) {
    if (access.is_store)
      total += access.bytes;
    else if (!access.is_on_chip)
      loaded[space.operations[access.operation].buffer] += access.bytes;
  }
  for (const auto& [buffer, bytes] : llvm::zip_equal(space.buffers, loaded))
    total += std::min(bytes, buffer.bytes());
  return total;
}

int costOf(const Operation& operation) {
  switch (operation.kind) {
    case Kind::Constant:
    case Kind::HostValue: return 0;
    case Kind::Elementwise: return infoOf(operation.op).cost;
    case Kind::Random: return 5 * bytesOf(operation.dtype);
    case Kind::Scan: return 6;
    // A sorting network has tens of stages. Each takes about an instruction for each two bytes.
    case Kind::Sort: return 20 * bytesOf(operation.dtype);
    default: return 1;
  }
}

Work workOf(const IterationSpace& space, const Operation& operation) {
  const Dependencies axes = operation.axes | operation.along;
  if (operation.kind != Kind::Load) return {axes, costOf(operation)};
  // L1 delivers about one byte for each instruction that the chip can issue.
  return {axes, std::clamp(bytesOf(space.buffers[operation.buffer].dtype), 2, 4)};
}

/// The axis of a ragged reduction, or 0. Its extent is only a bound, which few rows come near.
Dependencies raggedAxisOf(const RuntimeInfo& info) {
  return info.isRagged() ? info.reductions.front().along : 0;
}

double countInstructions(const IterationSpace& space, const RuntimeInfo& info) {
  // What does not vary along the innermost axis is computed once for all that a thread holds, and
  // what does not vary along a row once by each of the row's threads.
  constexpr double elements_per_thread = 16;
  constexpr double threads_per_row = 256;
  constexpr double typical_ragged_row = 8;
  const auto points = static_cast<double>(space.points(~raggedAxisOf(info)));
  const auto rows = static_cast<double>(space.points(~info.reduced));
  double total = 0;
  for (const Operation& operation : space.operations) {
    const Dependencies axes = operation.axes | operation.along;
    double count = info.order.empty() || (axes & bit(info.order[0])) != 0
                       ? points
                       : points / elements_per_thread;
    if ((axes & info.reduced) == 0) count = std::min(count, rows * threads_per_row);
    if ((axes & raggedAxisOf(info)) != 0) count *= typical_ragged_row;
    total += costOf(operation) * count;
  }
  return total;
}

int countSweeps(const IterationSpace& space, Dependencies reduced) {
  int sweeps = 1;
  for (const auto& [operation, round] : llvm::zip_equal(space.operations, space.rounds())) {
    if (((operation.axes | operation.along) & reduced) != 0)
      sweeps = std::max(sweeps, operation.isState() ? round : round + 1);
  }
  return sweeps;
}

int bytesOfEach(const IterationSpace& space, const llvm::BitVector& operations) {
  int bytes = 0;
  for (const unsigned id : operations.set_bits()) bytes += bytesOf(space.operations[id].dtype);
  return bytes;
}

Dependencies findRow(const RuntimeInfo& info) {
  Dependencies row = 0;
  for (const ReductionInfo& reduction : info.reductions)
    row |= reduction.trailing && !reduction.is_scan ? 0 : reduction.along;
  if (row != 0 || info.reductions.empty()) return row;
  // Threads run along the innermost axis, so a reduction along it is the cheapest to finish.
  const auto fitness = [&](const ReductionInfo& reduction) {
    const bool inner = !info.order.empty() && (reduction.along & bit(info.order[0])) != 0;
    return std::tuple(reduction.axes != 0, inner, info.points(info.axesIn(reduction.along)));
  };
  return llvm::max_element(info.reductions,
                           [&](const auto& a, const auto& b) { return fitness(a) < fitness(b); })
      ->along;
}

}  // namespace

bool RuntimeInfo::hasReduction() const {
  return llvm::any_of(reductions, [](const ReductionInfo& r) { return !r.is_scan && !r.is_sort; });
}

bool RuntimeInfo::hasScan() const {
  return llvm::any_of(reductions, [](const ReductionInfo& r) { return r.is_scan; });
}

bool RuntimeInfo::hasSequentialScan() const {
  return llvm::any_of(reductions, std::mem_fn(&ReductionInfo::is_sequential));
}

bool RuntimeInfo::dependsOnOrder() const {
  return llvm::any_of(reductions, std::mem_fn(&ReductionInfo::depends_on_order));
}

AxisList RuntimeInfo::collidingAxes() const {
  Dependencies colliding = 0;
  for (const AccessInfo& access : accesses) colliding |= access.colliding;
  AxisList axes = axesIn(colliding);
  llvm::sort(axes, std::greater<>());
  return axes;
}

bool RuntimeInfo::reusesReduction() const {
  return llvm::any_of(reductions, [](const ReductionInfo& r) { return !r.is_scan && !r.trailing; });
}

int64_t RuntimeInfo::points(llvm::ArrayRef<int> axes) const {
  int64_t count = 1;
  for (const int axis : axes) count *= extents[axis];
  return count;
}

int RuntimeInfo::costOfWork(Dependencies varying, Dependencies fixed) const {
  int total = 0;
  for (const auto& [axes, cost] : work)
    total += (axes & varying) != 0 && (axes & fixed) == 0 ? cost : 0;
  return total;
}

AxisList RuntimeInfo::axesIn(Dependencies set) const {
  return AxisList(llvm::make_filter_range(order, [&](int axis) { return (set & bit(axis)) != 0; }));
}

AxisList RuntimeInfo::rowAxes() const {
  AxisList axes = axesIn(reduced);
  if (hasScan()) llvm::sort(axes, std::greater<>());
  return axes;
}

double RuntimeInfo::countRecords(llvm::function_ref<bool(const AccessInfo&)> wanted) const {
  double count = 0;
  for (const AccessInfo& access : accesses) {
    if (!wanted || wanted(access)) count += 1.0 / access.fields;
  }
  return count;
}

bool RuntimeInfo::isLarge(const AccessInfo& access) const {
  // A bool mask beside f64 data still counts.
  return llvm::all_of(accesses,
                      [&](const AccessInfo& other) { return access.bytes * 8 >= other.bytes; });
}

int RuntimeInfo::vectorWidth(const AccessInfo& access, llvm::ArrayRef<int> run) const {
  int64_t length = 1;
  Dependencies contiguous = 0;
  for (; !run.empty(); run = run.drop_front()) {
    const int axis = run.front();
    if (access.strides[axis] != length || (access.irregular & bit(axis)) != 0) break;
    length *= extents[axis];
    contiguous |= bit(axis);
  }
  if (contiguous == 0) return 1;
  // A vector may hang over the end of the whole run, where it is masked, but over no other gap.
  int64_t width = run.empty() ? access.alignment : std::gcd<int64_t>(access.alignment, length);
  for (const int axis : axesIn(~contiguous)) width = std::gcd(width, access.strides[axis]);
  return static_cast<int>(width);
}

Quantity reachOf(const IndexExpr& expr) {
  Quantity largest = expr.magnitude();
  llvm::SmallPtrSet<const Atom*, 8> seen;
  forEachDivision(expr, seen, [&](const Atom& division) {
    largest = greaterOf(largest, greaterOf(division.dividend.magnitude(), division.denominator));
  });
  return largest;
}

int indexBitsFor(const IndexExpr& expr) {
  return reachOf(expr).value > std::numeric_limits<int32_t>::max() ? 64 : 32;
}

RuntimeInfo analyze(const IterationSpace& space) {
  RuntimeInfo info{.reductions = describeReductions(space)};
  for (const Axis& axis : space.axes) info.extents.push_back(axis.extent.value);
  info.index_bits = indexBitsFor(space.points(~raggedAxisOf(info)));
  const Records records(space);
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.isAccess())
      info.accesses.push_back(describeAccess(space, records, static_cast<int>(id)));
    info.work.push_back(workOf(space, operation));
    info.index_bits = std::max(info.index_bits, indexBitsFor(operation.index));
  }
  info.order = orderAxes(info);
  info.reduced = findRow(info);
  info.sweeps = countSweeps(space, info.reduced);
  if (info.sweeps > 1) {
    info.waiting_bytes = bytesOfEach(space, findWaiting(space).kept);
    info.unpacked_bytes =
        bytesOfEach(space, findKept(space, llvm::BitVector(space.operations.size())));
  }
  info.matmul = describeMatmul(space);
  info.bytes = countBytes(space, info.accesses) + (info.matmul ? info.matmul->operand_bytes : 0);
  info.tiles = describeTiles(space);
  info.instructions = info.tiles ? info.tiles->multiplications() : countInstructions(space, info);
  info.thin = describeThinMatmul(space, info);
  return info;
}

}  // namespace fusewright
