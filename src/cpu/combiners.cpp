#include "cpu/combiners.h"

#include <limits>
#include <numbers>

#include "cpu/casts.h"
#include "cpu/elementwise.h"
#include "cpu/functions.h"
#include "ir/type_rules.h"
#include "schedule/sequential_scans.h"

namespace fusewright::cpu {
namespace {

Vectors half(const Vectors& state, int which) {
  const int lanes = state[0].lanes() / 2;
  Vectors result;
  for (const Vector& part : state) result.push_back(part.slice(which * lanes, lanes));
  return result;
}

Vector foldLanes(Op op, Vector x) {
  while (x.lanes() > 1) x = elementwise(op, DType::F64, {half({x}, 0)[0], half({x}, 1)[0]});
  return x;
}

/// log(exp(a) + exp(b)). Two equal infinities have no difference, and give themselves.
Vector logAddExp(const Vector& a, const Vector& b, DType dtype) {
  const Vector ratio = function(Op::Exp, select(a == b, 0, -magnitude(a - b)));
  return elementwise(Op::Maximum, dtype, {a, b}) + function(Op::Log1p, ratio);
}

Vectors mergeWelford(const Vectors& state, const Vectors& other) {
  const Vector& count = state[2];
  const Vector total = count + other[2];
  const Vector step = other[0] - state[0];
  const Vector share = select(count == 0, 1, other[2] / total);
  return {fma(step, share, state[0]), fma(step * share * count, step, state[1] + other[1]), total};
}

Vectors mergeWelfordLanes(const Vectors& state) {
  const Vector& mean = state[0];
  const Vector& count = state[2];
  const Vector pivot = mean.lane(0);
  const Vector total = foldLanes(Op::Add, count);
  const Vector distance = foldLanes(Op::Add, (mean - pivot) * count);
  const Vector middle = select(total == 0, 0, pivot + distance / total);
  return {middle, foldLanes(Op::Add, fma((mean - middle) * count, mean - middle, state[1])), total};
}

}  // namespace

Combining::Combining(const Variable& state, bool is_wide)
    : combiner_(state.combiner.value()), dtype_(state.dtype) {
  for (int part = 0; part < partCount(combiner_); ++part) {
    const DType dtype = isPosition(combiner_, part) ? state.position_type : dtype_;
    types_.push_back(is_wide ? f64 : registerType(dtype));
  }
}

Vectors Combining::identity(Code& code) const {
  Vectors state;
  for (const auto& [part, type] : llvm::enumerate(types_)) {
    const int number = static_cast<int>(part);
    state.push_back(isPosition(combiner_, number)
                        ? code.constant(type, (uint64_t{1} << (type.bits - 1)) - 1)
                        : literal(code, identityOf(combiner_, number, dtype_), dtype_).to(type));
  }
  return state;
}

Vector Combining::combine(const Vector& a, const Vector& b) const {
  switch (combiner_) {
    case Combiner::Sum: return elementwise(Op::Add, dtype_, {a, b});
    case Combiner::Prod: return elementwise(Op::Mul, dtype_, {a, b});
    case Combiner::LogSumExp: return logAddExp(a, b, dtype_);
    case Combiner::Min: return elementwise(Op::Minimum, dtype_, {a, b});
    default: return elementwise(Op::Maximum, dtype_, {a, b});
  }
}

/// The first NaN wins, or else the first extreme.
Vectors Combining::pickExtreme(const Vectors& state, const Vectors& other) const {
  const Vector& best = state[0];
  const Vector& x = other[0];
  const bool greatest = combiner_ == Combiner::ArgMax;
  const Vector no_better = greatest ? x <= best : x >= best;
  const Vector no_worse = greatest ? x >= best : x <= best;
  const Vector wins = select(other[1] < state[1], no_worse | isNan(x), ~no_better & ~isNan(best));
  return {select(wins, x, best), select(wins, other[1], state[1])};
}

/// An element of -inf weighs 0 even while the max is -inf too, where the plain formula gives NaN.
Vector Combining::weight(const Vector& x, const Vector& max) const {
  const Vector distance = x - select(max == -std::numeric_limits<double>::infinity(), 0, max);
  return function(Op::FastExp2, distance.to(registerType(dtype_)) * std::numbers::log2e)
      .to(x.type());
}

Vectors Combining::survey(const Vectors& state, const Vector& x) const {
  if (combiner_ == Combiner::MaxSumExp) return {combine(state[0], x), state[1]};
  const Vector pivot = select(state[2] == 0, x, state[0]);
  return {pivot, state[1] + (x - pivot), state[2] + 1};
}

Vectors Combining::center(const Vectors& state) const {
  if (combiner_ == Combiner::MaxSumExp) return state;
  const Vector& distances = state[1];
  // NOLINTNEXTLINE(misc-redundant-expression): it is NaN if an element was infinite.
  const Vector step = distances / atLeast(state[2], 1) + (distances - distances);
  return {state[0] + step, distances.alike(0), state[2]};
}

Vectors Combining::add(const Vectors& state, const Vectors& element) const {
  const Vector& x = element[0];
  if (combiner_ == Combiner::MaxSumExp) return {state[0], state[1] + weight(x, state[0])};
  if (combiner_ != Combiner::Welford) return merge(state, element);
  const Vector distance = x - state[0];
  return {state[0], fma(distance, distance, state[1]), state[2]};
}

Vectors Combining::merge(const Vectors& state, Vectors other) const {
  for (auto [part, type] : llvm::zip_equal(other, types_)) part = part.to(type);
  if (isPosition(combiner_, 1)) return pickExtreme(state, other);
  if (combiner_ == Combiner::Welford) return mergeWelford(state, other);
  const Vector first = combine(state[0], other[0]);
  if (combiner_ != Combiner::MaxSumExp) return {first};
  return {first, fma(state[1], weight(state[0], first), other[1] * weight(other[0], first))};
}

Vectors Combining::mergeLanes(Vectors state) const {
  if (state[0].lanes() == 1) return state;
  if (combiner_ == Combiner::Welford) return mergeWelfordLanes(state);
  if (combiner_ == Combiner::MaxSumExp) {
    const Vector max = foldLanes(Op::Maximum, state[0]);
    return {max, foldLanes(Op::Add, state[1] * weight(state[0], max))};
  }
  return mergeLanes(merge(half(state, 0), half(state, 1)));
}

bool Combining::scansSequentially() const {
  return isSequentialScan(combiner_, dtype_);
}

Vectors Combining::scanOneByOne(const Vector& before, const Vector& x) const {
  Vectors running;
  for (int lane = 0; lane < x.lanes(); ++lane)
    running.push_back(combine(lane == 0 ? before : running.back(), x.lane(lane)));
  return running;
}

Vector Combining::scanLanes(Vector x) const {
  const int lanes = x.lanes();
  const Vector identities = x.alike(identity(x.code())[0].to(x.type()));
  // A Sklansky scan: each step gives the upper half of a group the total of its lower half. Only
  // the last steps cross the 128-bit parts of a register, which is slow.
  for (int width = 1; width < lanes; width *= 2) {
    llvm::SmallVector<int, 32> places;
    for (int lane = 0; lane < lanes; ++lane)
      places.push_back((lane & width) != 0 ? lane / width * width - 1 : lanes + lane);
    x = combine(join({x, identities}).shuffle(places), x);
  }
  return x;
}

}  // namespace fusewright::cpu
