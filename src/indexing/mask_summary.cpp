#include "indexing/mask_summary.h"

#include <numeric>

namespace fusewright {
namespace {

using Kind = Operation::Kind;

// A *test* is the number of a bool operation, or one of these two for a test that is constant.
constexpr int never = -1;
constexpr int always = -2;

class MaskAnalysis {
 public:
  MaskAnalysis(IterationSpace& space, const TileRoles& roles)
      : space_(space),
        roles_(roles),
        contraction_(space.operations[roles.contractions.back().operation]),
        position_(*space.axes[roles.streamAxis()].variable),
        last_position_(space.pool->variable("last_position", space.axes[roles.streamAxis()].extent,
                                            position_.dependencies)) {}

  MaskSummary run() {
    const int hidden = roles_.hidden.value();
    const int hides_all = both(surely(hidden, true), roles_.may_skip.value_or(always));
    const int shows_all = surely(hidden, false);
    MaskSummary summary{.last_position = &last_position_, .hides_all = asOperation(hides_all)};
    if (is_understood_) summary.shows_all = asOperation(shows_all);
    assume(hidden, false);
    const int left = contraction_.operands[0];
    if (const int simpler = withAssumptions(left); simpler != left) summary.unmasked_left = simpler;
    return summary;
  }

 private:
  const Operation& at(int id) const { return space_.operations[id]; }
  bool is(int id, Op op) const { return at(id).is(op); }
  bool variesAlongStream(int id) const { return (at(id).axes & position_.dependencies) != 0; }

  int logic(Op op, llvm::SmallVector<int, 3> operands) {
    return space_.add({.kind = Kind::Elementwise,
                       .dtype = DType::Bool,
                       .operands = std::move(operands),
                       .op = op,
                       .node = contraction_.node});
  }
  int both(int a, int b) {
    if (a == never || b == never) return never;
    if (a == always) return b;
    if (b == always) return a;
    return logic(Op::BitwiseAnd, {a, b});
  }
  int either(int a, int b) {
    if (a == always || b == always) return always;
    if (a == never) return b;
    if (b == never) return a;
    return logic(Op::BitwiseOr, {a, b});
  }
  /// A test that never holds is of no use, and gives nothing.
  std::optional<int> asOperation(int test) {
    if (test == never) return std::nullopt;
    return test == always ? space_.add({.dtype = DType::Bool, .value = true}) : test;
  }
  int equals(int id, bool value) { return value ? id : logic(Op::BitwiseNot, {id}); }

  /// A test that holds only if the bool `id` has this value at all positions of the span.
  int surely(int id, bool value) {
    if (const auto known = sure_.find({id, value}); known != sure_.end()) return known->second;
    const int result = deriveSurely(id, value);
    return sure_[{id, value}] = result;
  }

  int deriveSurely(int id, bool value) {
    if (at(id).kind == Kind::Constant) return isConstant(id, value) ? always : never;
    if (!variesAlongStream(id)) return equals(id, value);
    const auto operands = at(id).operands;
    if (is(id, Op::BitwiseNot)) return surely(operands[0], !value);
    if (is(id, Op::BitwiseAnd) || is(id, Op::BitwiseOr)) {
      const int a = surely(operands[0], value);
      const int b = surely(operands[1], value);
      return is(id, Op::BitwiseAnd) == value ? both(a, b) : either(a, b);
    }
    if (is(id, Op::Where)) {
      const int a = surely(operands[1], value);
      const int b = surely(operands[2], value);
      const int picks_a = both(surely(operands[0], true), a);
      const int picks_b = both(surely(operands[0], false), b);
      return either(either(picks_a, picks_b), both(a, b));
    }
    const bool orders = is(id, Op::Lt) || is(id, Op::Le) || is(id, Op::Gt) || is(id, Op::Ge);
    const int slope = orders ? slopeOf(onlyVarying(id)) : 0;
    if (slope != 0) return surelyAtBothEnds(id, value, slope);
    is_understood_ = false;
    return never;
  }

  /// A monotonic integer crosses a fixed one at most once. So a comparison of the two that has the
  /// same value at both ends of the span has it everywhere, unless the integer wraps around.
  int surelyAtBothEnds(int comparison, bool value, int slope) {
    const int side = onlyVarying(comparison);
    const int does_not_wrap =
        indexOf(side) != nullptr ? always
                                 : logic(slope > 0 ? Op::Le : Op::Ge, {side, atLastPosition(side)});
    const int at_first = equals(comparison, value);
    return both(does_not_wrap, both(at_first, equals(atLastPosition(comparison), value)));
  }

  /// The operand that varies along the stream axis, or `never` unless exactly one does.
  int onlyVarying(int id) const {
    const auto varies = [&](int operand) { return variesAlongStream(operand); };
    const auto& operands = at(id).operands;
    return llvm::count_if(operands, varies) == 1 ? *llvm::find_if(operands, varies) : never;
  }

  bool isWideInteger(int id) const {
    return at(id).dtype == DType::I64 || at(id).dtype == DType::I32;
  }

  /// The index that the operation is, also through casts, or null. In 32 bits it must be so small
  /// that no difference of two of its values wraps around.
  const IndexExpr* indexOf(int id) const {
    if (!isWideInteger(id)) return nullptr;
    const IndexExpr* index = nullptr;
    if (at(id).kind == Kind::Index) index = &at(id).index;
    if (is(id, Op::Cast)) index = indexOf(at(id).operands[0]);
    if (index == nullptr || at(id).dtype == DType::I64) return index;
    constexpr int64_t limit = int64_t{1} << 30;
    return index->min() > -limit && index->max() < limit ? index : nullptr;
  }

  /// The sign of an integer's step from one position to the next. It is 0 unless all steps are
  /// equal.
  int slopeOf(int id) const {
    if (id == never || !isWideInteger(id)) return 0;
    if (const IndexExpr* index = indexOf(id)) {
      const Quantity factor = index->factorOf(position_);
      const IndexExpr rest = *index - IndexExpr(position_) * factor;
      if ((rest.dependencies() & position_.dependencies) != 0) return 0;
      if (factor.lowest() > 0) return 1;
      return factor.highest() < 0 ? -1 : 0;
    }
    if (!is(id, Op::Add) && !is(id, Op::Sub) && !is(id, Op::Neg)) return 0;
    const int operand = onlyVarying(id);
    const bool negates = !is(id, Op::Add) && operand == at(id).operands.back();
    return negates ? -slopeOf(operand) : slopeOf(operand);
  }

  int atLastPosition(int id) {
    if (!variesAlongStream(id)) return id;
    Operation operation = at(id);
    for (int& operand : operation.operands) operand = atLastPosition(operand);
    Substitution substitution;
    substitution.set(position_, IndexExpr(last_position_));
    return space_.adopt(std::move(operation), substitution);
  }

  bool isConstant(int id, bool value) const {
    return at(id).kind == Kind::Constant && castScalar(at(id).value, DType::Bool) == Scalar(value);
  }

  /// Notes all that follows if the bool `id` has this value.
  void assume(int id, bool value) {
    if (!assumed_.try_emplace(id, value).second) return;
    const auto& operands = at(id).operands;
    if (is(id, Op::BitwiseNot)) assume(operands[0], !value);
    if (is(id, value ? Op::BitwiseAnd : Op::BitwiseOr)) {
      for (const int operand : operands) assume(operand, value);
    }
    for (const bool picks_first : {true, false}) {
      if (!is(id, Op::Where) || !isConstant(operands[picks_first ? 2 : 1], !value)) continue;
      assume(operands[0], picks_first);
      assume(operands[picks_first ? 1 : 2], value);
    }
  }

  /// The operation `result`, with each `where` that the assumptions decide replaced by its choice.
  int withAssumptions(int result) {
    std::vector<int> simpler(result + 1);
    std::iota(simpler.begin(), simpler.end(), 0);
    for (int id = 0; id <= result; ++id) {
      if (at(id).kind != Kind::Elementwise) continue;
      Operation operation = at(id);
      const auto known = assumed_.find(operation.operands[0]);
      for (int& operand : operation.operands) operand = simpler[operand];
      if (is(id, Op::Where) && known != assumed_.end())
        simpler[id] = operation.operands[known->second ? 1 : 2];
      else if (operation.operands != at(id).operands)
        simpler[id] = space_.add(std::move(operation));
    }
    return simpler[result];
  }

  IterationSpace& space_;
  const TileRoles& roles_;
  /// This is a copy, since adding operations moves them.
  Operation contraction_;
  const Atom& position_;
  const Atom& last_position_;
  llvm::DenseMap<std::pair<int, int>, int> sure_;
  bool is_understood_ = true;
  llvm::DenseMap<int, bool> assumed_;
};

}  // namespace

MaskSummary summarizeMask(IterationSpace& space, const TileRoles& roles) {
  return MaskAnalysis(space, roles).run();
}

}  // namespace fusewright
