#include "indexing/value_range.h"

#include <limits>

#include "llvm/ADT/DenseMap.h"

namespace fusewright {
namespace {

// The ops that make an index are few, and the bound keeps the recursion shallow.
constexpr int max_range_depth = 40;
// Sums of such ends cannot overflow.
constexpr int64_t max_range_end = int64_t{1} << 60;

int64_t largestMagnitude(Quantity x) {
  return std::max(-x.lowest(), x.highest());
}

bool isAlwaysAtMost(Quantity a, Quantity b) {
  return isAlwaysLess(a, b + 1);
}

bool isClosed(const ValueRange& x) {
  return x.low && x.high;
}

ValueRange exactly(int64_t number) {
  return {number, number};
}

ValueRange negated(const ValueRange& x) {
  if (!isClosed(x)) return {};
  return {x.high.value() * -1, x.low.value() * -1};
}

ValueRange sumOfRanges(const ValueRange& a, const ValueRange& b) {
  if (!isClosed(a) || !isClosed(b)) return {};
  return {a.low.value() + b.low.value(), a.high.value() + b.high.value()};
}

ValueRange scaled(const ValueRange& x, const ValueRange& by) {
  const std::optional<Quantity> factor = by.exact();
  if (!isClosed(x) || !factor || factor->lowest() < 0) return {};
  const Quantity low = x.low.value();
  const Quantity high = x.high.value();
  const int64_t reach = std::max(largestMagnitude(low), largestMagnitude(high));
  if (__int128{reach} * factor->highest() > max_range_end) return {};
  return {low * *factor, high * *factor};
}

ValueRange unionOfRanges(const ValueRange& a, const ValueRange& b) {
  ValueRange both;
  if (a.low && b.low) both.low = lesserOf(*a.low, *b.low);
  if (a.high && b.high) both.high = greaterOf(*a.high, *b.high);
  return both;
}

ValueRange maximumOfRanges(const ValueRange& a, const ValueRange& b) {
  // Either operand's low end is one of the result.
  const bool takes_first = !b.low || (a.low && a.low->value > b.low->value);
  return {takes_first ? a.low : b.low, unionOfRanges(a, b).high};
}

ValueRange minimumOfRanges(const ValueRange& a, const ValueRange& b) {
  const bool takes_first = !b.high || (a.high && a.high->value < b.high->value);
  return {unionOfRanges(a, b).low, takes_first ? a.high : b.high};
}

ValueRange isLessOfRanges(const ValueRange& a, const ValueRange& b) {
  if (a.high && b.low && isAlwaysLess(*a.high, *b.low)) return {1, 1};
  if (a.low && b.high && isAlwaysAtMost(*b.high, *a.low)) return {0, 0};
  return {0, 1};
}

ValueRange complement(const ValueRange& truth) {
  return sumOfRanges({1, 1}, negated(truth));
}

template <class T>
ValueRange rangeOfType() {
  return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
}

ValueRange rangeOfType(DType dtype) {
  switch (dtype) {
    case DType::Bool: return {0, 1};
    case DType::I8: return rangeOfType<int8_t>();
    case DType::U8: return rangeOfType<uint8_t>();
    case DType::I16: return rangeOfType<int16_t>();
    case DType::I32: return rangeOfType<int32_t>();
    default: return {};
  }
}

class RangeFinder {
 public:
  explicit RangeFinder(const BoundGraph& bound) : bound_(bound) {}

  ValueRange find(NodeId id, int depth = 0) {
    if (const auto known = known_.find(id); known != known_.end()) return known->second;
    const DType dtype = bound_.graph()[id].dtype;
    const ValueRange whole = rangeOfType(dtype);
    if (depth > max_range_depth || (dtype != DType::I64 && !isClosed(whole))) return whole;
    const ValueRange range = compute(id, depth + 1);
    // A result that leaves its type has wrapped around.
    const int64_t least = whole.low.value_or(-max_range_end).value;
    const int64_t most = whole.high.value_or(max_range_end).value;
    const auto fits = [&](const std::optional<Quantity>& end) {
      return end ? end->lowest() >= least && end->highest() <= most : dtype == DType::I64;
    };
    return known_[id] = fits(range.low) && fits(range.high) ? range : whole;
  }

 private:
  ValueRange compute(NodeId id, int depth) {
    const Node& node = bound_.graph()[id];
    if (node.isView()) return find(node.operands[0], depth);
    switch (node.kind) {
      case NodeKind::Constant: {
        const auto* truth = std::get_if<bool>(&node.value);
        const int64_t number = truth != nullptr ? int64_t{*truth} : std::get<int64_t>(node.value);
        return {number, number};
      }
      case NodeKind::Size: return {bound_.evaluate(node.extent), bound_.evaluate(node.extent)};
      case NodeKind::Iota: return {0, bound_[id].shape[0] - 1};
      case NodeKind::Check:
        return find(node.operands[1], depth).isTrue() ? find(node.operands[0], depth)
                                                      : ValueRange{};
      case NodeKind::Cat: {
        ValueRange range = find(node.operands[0], depth);
        for (const NodeId operand : node.operands)
          range = unionOfRanges(range, find(operand, depth));
        return range;
      }
      case NodeKind::Elementwise: {
        llvm::SmallVector<ValueRange, 3> operands;
        for (const NodeId operand : node.operands) operands.push_back(find(operand, depth));
        return apply(node.op, operands);
      }
      default: return {};
    }
  }

  static ValueRange apply(Op op, llvm::ArrayRef<ValueRange> operands) {
    const ValueRange& a = operands.front();
    const ValueRange& b = operands.back();
    const auto is_at_least = [](const ValueRange& x, int64_t least) {
      return isClosed(x) && x.low.value().lowest() >= least;
    };
    switch (op) {
      case Op::Cast:
      case Op::Clone: return a;
      case Op::Neg: return negated(a);
      case Op::Abs:
        return isClosed(a) ? ValueRange{0, maximumOfRanges(a, negated(a)).high} : ValueRange{};
      case Op::Add: return sumOfRanges(a, b);
      case Op::Sub: return sumOfRanges(a, negated(b));
      case Op::Mul: return b.exact() ? scaled(a, b) : scaled(b, a);
      case Op::Maximum: return maximumOfRanges(a, b);
      case Op::Minimum: return minimumOfRanges(a, b);
      case Op::FloorDivide:
        if (!isClosed(a) || !b.exact() || !is_at_least(b, 1)) return {};
        return {a.low.value() / b.low.value(), a.high.value() / b.low.value()};
      case Op::Remainder:
        return is_at_least(b, 1) ? ValueRange{0, b.high.value() - 1} : ValueRange{};
      case Op::Fmod: return is_at_least(a, 0) ? apply(Op::Remainder, operands) : ValueRange{};
      case Op::BitwiseAnd:
        if (a.exact() && a.exact() == b.exact()) return a;
        return is_at_least(b, 0) ? ValueRange{0, b.high} : ValueRange{};
      case Op::ShiftRight:
        if (!isClosed(b) || !b.exact() || b.low.value().varies() || !is_at_least(b, 0) ||
            b.low.value().value >= 60)
          return {};
        return apply(Op::FloorDivide, {a, exactly(int64_t{1} << b.low.value().value)});
      case Op::Lt: return isLessOfRanges(a, b);
      case Op::Gt: return isLessOfRanges(b, a);
      case Op::Le: return complement(isLessOfRanges(b, a));
      case Op::Ge: return complement(isLessOfRanges(a, b));
      case Op::Ne: return maximumOfRanges(isLessOfRanges(a, b), isLessOfRanges(b, a));
      case Op::Where:
        if (const std::optional<Quantity> truth = a.exact(); truth && !truth->varies())
          return operands[truth->value != 0 ? 1 : 2];
        return unionOfRanges(operands[1], operands[2]);
      default: return {};
    }
  }

  const BoundGraph& bound_;
  llvm::SmallDenseMap<NodeId, ValueRange, 8> known_;
};

}  // namespace

ValueRange rangeOf(const BoundGraph& bound, NodeId id) {
  return RangeFinder(bound).find(id);
}

}  // namespace fusewright
