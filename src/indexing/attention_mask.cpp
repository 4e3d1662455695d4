#include "indexing/attention_mask.h"

#include <numeric>

namespace fusewright {
namespace {

using Kind = Operation::Kind;

// In place of operations that would be constant.
constexpr int never = -1;
constexpr int always = -2;

class MaskAnalysis {
 public:
  explicit MaskAnalysis(AttentionSpace& mapped)
      : mapped_(mapped),
        space_(mapped.space),
        key_(*mapped.keys().variable),
        last_key_(space_.pool->variable("last_key", mapped.keys().extent, key_.dependencies)) {}

  MaskSummary run() {
    const int may_skip = mapped_.may_skip >= 0 ? mapped_.may_skip : always;
    const int hides_all = asOperation(both(surely(mapped_.hidden, true), may_skip));
    const int shows_all = asOperation(surely(mapped_.hidden, false));
    assume(mapped_.hidden, false);
    const int logit = withAssumptions(mapped_.logit);
    return {&last_key_, hides_all, is_understood_ ? shows_all : never,
            logit == mapped_.logit ? never : logit};
  }

 private:
  const Operation& at(int id) const { return space_.operations[id]; }
  bool is(int id, Op op) const { return at(id).is(op); }
  bool variesWithKey(int id) const { return (at(id).axes & key_.dependencies) != 0; }

  int logic(Op op, llvm::SmallVector<int, 3> operands) {
    return space_.add({.kind = Kind::Elementwise,
                       .dtype = DType::Bool,
                       .operands = std::move(operands),
                       .op = op,
                       .node = mapped_.scores});
  }
  int both(int a, int b) {
    if (a == never || b == never) return never;
    return a == always ? b : b == always ? a : logic(Op::BitwiseAnd, {a, b});
  }
  int either(int a, int b) {
    if (a == always || b == always) return always;
    return a == never ? b : b == never ? a : logic(Op::BitwiseOr, {a, b});
  }
  /// It stays `never`, but is never `always`.
  int asOperation(int id) {
    return id == always ? space_.add({.dtype = DType::Bool, .value = true}) : id;
  }
  int equals(int id, bool value) { return value ? id : logic(Op::BitwiseNot, {id}); }

  /// Holds only if the bool `id` has this value for all keys of the span.
  int surely(int id, bool value) {
    if (const auto known = sure_.find({id, value}); known != sure_.end()) return known->second;
    const int result = deriveSurely(id, value);
    return sure_[{id, value}] = result;
  }

  int deriveSurely(int id, bool value) {
    if (at(id).kind == Kind::Constant) return isConstant(id, value) ? always : never;
    if (!variesWithKey(id)) return equals(id, value);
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

  /// A number that only rises or falls crosses another once, unless it wraps around.
  int surelyAtBothEnds(int comparison, bool value, int slope) {
    const int side = onlyVarying(comparison);
    const int does_not_wrap = positionOf(side) != nullptr
                                  ? always
                                  : logic(slope > 0 ? Op::Le : Op::Ge, {side, atLastKey(side)});
    const int at_first = equals(comparison, value);
    return both(does_not_wrap, both(at_first, equals(atLastKey(comparison), value)));
  }

  /// The operand that varies with the key, if just one does.
  int onlyVarying(int id) const {
    const auto varies = [&](int operand) { return variesWithKey(operand); };
    const auto& operands = at(id).operands;
    return llvm::count_if(operands, varies) == 1 ? *llvm::find_if(operands, varies) : never;
  }

  bool isWideInteger(int id) const {
    return at(id).dtype == DType::I64 || at(id).dtype == DType::I32;
  }

  /// If the operation is an index, also through casts. In 32 bits, no two values are 2^31 apart.
  const IndexExpr* positionOf(int id) const {
    if (!isWideInteger(id)) return nullptr;
    const IndexExpr* position = at(id).kind == Kind::Index ? &at(id).index
                                : is(id, Op::Cast)         ? positionOf(at(id).operands[0])
                                                           : nullptr;
    if (position == nullptr || at(id).dtype == DType::I64) return position;
    constexpr int64_t limit = int64_t{1} << 30;
    return position->min() > -limit && position->max() < limit ? position : nullptr;
  }

  /// The sign of an integer's steps from key to key, if all are equal. Or else 0.
  int slopeOf(int id) const {
    if (id == never || !isWideInteger(id)) return 0;
    if (const IndexExpr* position = positionOf(id)) {
      const Quantity factor = position->factorOf(key_);
      const IndexExpr rest = *position - IndexExpr(key_) * factor;
      if ((rest.dependencies() & key_.dependencies) != 0) return 0;
      return factor.lowest() > 0 ? 1 : factor.highest() < 0 ? -1 : 0;
    }
    if (!is(id, Op::Add) && !is(id, Op::Sub) && !is(id, Op::Neg)) return 0;
    const int operand = onlyVarying(id);
    const bool negates = !is(id, Op::Add) && operand == at(id).operands.back();
    return negates ? -slopeOf(operand) : slopeOf(operand);
  }

  int atLastKey(int id) {
    if (!variesWithKey(id)) return id;
    Operation operation = at(id);
    for (int& operand : operation.operands) operand = atLastKey(operand);
    Substitution substitution;
    substitution.set(key_, IndexExpr(last_key_));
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

  /// Without the choices that the assumptions decide.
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

  const AttentionSpace& mapped_;
  IterationSpace& space_;
  const Atom& key_;
  const Atom& last_key_;
  llvm::DenseMap<std::pair<int, int>, int> sure_;
  bool is_understood_ = true;
  llvm::DenseMap<int, bool> assumed_;
};

}  // namespace

MaskSummary summarizeMask(AttentionSpace& mapped) {
  return MaskAnalysis(mapped).run();
}

}  // namespace fusewright
