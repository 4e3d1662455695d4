#include "indexing/mask_summary.h"

#include <numeric>

#include "llvm/ADT/SetVector.h"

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
                                            position_.dependencies)),
        varies_with_rows_(variesWithRows(roles.hidden.value())) {
    to_last_position_.set(position_, IndexExpr(last_position_));
  }

  MaskSummary run() {
    const int hidden = roles_.hidden.value();
    const int hides_all = hidesAll();
    const int shows_all = surely(hidden, false);
    MaskSummary summary{.last_position = &last_position_, .hides_all = asOperation(hides_all)};
    if (compares_positions_)
      summary.shows_all = asOperation(shows_all);
    else if (varies_with_rows_)
      summary.sorted = testsOfSortedSpans();
    assume(hidden, false);
    for (const TileContraction& last : roles_.lasts())
      summary.unmasked_lefts.push_back(withAssumptions(at(last.operation).operands[0]));
    return summary;
  }

 private:
  const Operation& at(int id) const { return space_.operations[id]; }
  bool is(int id, Op op) const { return at(id).is(op); }
  bool variesAlongStream(int id) const { return (at(id).axes & position_.dependencies) != 0; }
  bool variesWithRows(int id) const { return (at(id).axes & roles_.rows) != 0; }

  int hidesAll() {
    return both(surely(roles_.hidden.value(), true), roles_.may_skip.value_or(always));
  }

  /// Analyzes the mask again, now with its labels.
  SortedSpanTests<int> testsOfSortedSpans() {
    is_span_sorted_ = true;
    sure_.clear();
    steady_.clear();
    const int hides_all = hidesAll();
    SortedSpanTests<int> tests{.shows_all = asOperation(surely(roles_.hidden.value(), false))};
    if (labels_.empty()) return tests;
    int is_in_order = always;
    for (const int label : labels_) {
      const Op order = at(label).dtype == DType::Bool ? Op::Eq : Op::Le;
      is_in_order = both(is_in_order, logic(order, {label, atLastPosition(label)}));
    }
    tests.is_in_order = is_in_order;
    tests.hides_all = asOperation(hides_all);
    return tests;
  }

  /// Whether an operation that varies along the stream axis can serve as a label. The position
  /// itself needs no test of its order.
  bool mayBeLabel(int id) const {
    return is_span_sorted_ && id != never && !variesWithRows(id) && slopeOf(id) == 0 &&
           categoryOf(at(id).dtype) != Category::Float;
  }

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
    const int side = isComparison(id) ? onlyVarying(id) : never;
    if (slopeOf(side) != 0) return surelyOfMonotonic(id, value);
    compares_positions_ = false;
    // A mask that all rows share is as cheap to test position by position.
    if (!varies_with_rows_) return never;
    if (variesWithRows(id) && mayBeLabel(side) && at(side).dtype != DType::Bool) {
      labels_.insert(side);
      return surelyOfMonotonic(id, value);
    }
    const int is_steady = steady(id);
    return is_steady == never ? never : both(is_steady, equals(id, value));
  }

  bool isComparison(int id) const {
    return at(id).kind == Kind::Elementwise &&
           llvm::is_contained({Op::Lt, Op::Le, Op::Gt, Op::Ge, Op::Eq, Op::Ne}, at(id).op);
  }

  /// As `surely`, for a comparison of a monotonic integer with a fixed one. The first crosses the
  /// second at most once. So what holds at both ends of the span holds everywhere, unless the
  /// integer wraps around. Only being unequal is different: both ends must lie on the same side.
  int surelyOfMonotonic(int comparison, bool value) {
    const auto operands = at(comparison).operands;
    const int side = onlyVarying(comparison);
    const int slope = indexOf(side) != nullptr ? 0 : slopeOf(side);
    const int does_not_wrap =
        slope == 0 ? always : logic(slope > 0 ? Op::Le : Op::Ge, {side, atLastPosition(side)});
    if (!is(comparison, value ? Op::Ne : Op::Eq))
      return both(does_not_wrap, atBothEnds(comparison, value));
    const int is_below = atBothEnds(logic(Op::Lt, operands), true);
    const int is_above = atBothEnds(logic(Op::Gt, operands), true);
    return both(does_not_wrap, either(is_below, is_above));
  }

  int atBothEnds(int id, bool value) {
    const int at_first = equals(id, value);
    return both(at_first, equals(atLastPosition(id), value));
  }

  /// A test that holds only if the operation has the same value at all positions of the span.
  int steady(int id) {
    if (!variesAlongStream(id)) return always;
    if (const auto known = steady_.find(id); known != steady_.end()) return known->second;
    const int result = deriveSteady(id);
    return steady_[id] = result;
  }

  int deriveSteady(int id) {
    if (mayBeLabel(id)) {
      labels_.insert(id);
      return at(id).dtype == DType::Bool ? always : logic(Op::Eq, {id, atLastPosition(id)});
    }
    const Operation operation = at(id);
    int result = steadyIndex(operation.index);
    for (const IndexExpr& condition : operation.mask.negatives())
      result = both(result, steadyIndex(condition));
    for (const int input : inputsOf(operation)) result = both(result, steady(input));
    return result;
  }

  /// As `steady`. An index that is read from memory is an input of its operation, and so is left to
  /// the caller. The usual case is a table with an entry for each block of positions.
  int steadyIndex(const IndexExpr& index) {
    int result = always;
    for (const IndexExpr::Term& term : index.terms()) {
      const Atom& atom = *term.atom;
      if ((atom.dependencies & position_.dependencies) == 0 || atom.source >= 0) continue;
      if (atom.kind == Atom::Kind::Variable) return never;
      if (atom.kind == Atom::Kind::Remainder || slopeOfIndex(atom.dividend) == 0) {
        result = both(result, steadyIndex(atom.dividend));
        continue;
      }
      const int quotient = space_.add({.kind = Kind::Index,
                                       .dtype = DType::I64,
                                       .index = IndexExpr(atom),
                                       .node = contraction_.node});
      result = both(result, logic(Op::Eq, {quotient, atLastPosition(quotient)}));
    }
    return result;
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
    if (const IndexExpr* index = indexOf(id)) return slopeOfIndex(*index);
    if (!is(id, Op::Add) && !is(id, Op::Sub) && !is(id, Op::Neg)) return 0;
    const int operand = onlyVarying(id);
    const bool negates = !is(id, Op::Add) && operand == at(id).operands.back();
    return negates ? -slopeOf(operand) : slopeOf(operand);
  }

  int slopeOfIndex(const IndexExpr& index) const {
    const Quantity factor = index.factorOf(position_);
    const IndexExpr rest = index - IndexExpr(position_) * factor;
    if ((rest.dependencies() & position_.dependencies) != 0) return 0;
    if (factor.lowest() > 0) return 1;
    return factor.highest() < 0 ? -1 : 0;
  }

  int atLastPosition(int id) {
    if (!variesAlongStream(id)) return id;
    if (const auto known = at_last_position_.find(id); known != at_last_position_.end())
      return known->second;
    Operation operation = at(id);
    // This also teaches the substitution the checked indices that the operation's own index uses.
    for (const int input : inputsOf(operation)) atLastPosition(input);
    for (int& operand : operation.operands) operand = atLastPosition(operand);
    const int result = space_.adopt(std::move(operation), to_last_position_);
    return at_last_position_[id] = result;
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
  bool varies_with_rows_;
  Substitution to_last_position_;
  llvm::DenseMap<int, int> at_last_position_;
  llvm::DenseMap<std::pair<int, int>, int> sure_;
  llvm::DenseMap<int, int> steady_;
  /// Whether all parts of the mask so far compare positions.
  bool compares_positions_ = true;
  /// Whether the tests that are being derived may assume a sorted span.
  bool is_span_sorted_ = false;
  llvm::SmallSetVector<int, 4> labels_;
  llvm::DenseMap<int, bool> assumed_;
};

}  // namespace

MaskSummary summarizeMask(IterationSpace& space, const TileRoles& roles) {
  return MaskAnalysis(space, roles).run();
}

}  // namespace fusewright
