#include "cpu/indices.h"

#include <bit>

#include "device/argument_holder.h"
#include "llvm/ADT/Sequence.h"

namespace fusewright::cpu {

std::optional<Quantity> strideAlong(const IndexExpr& expr, const Atom& loop) {
  const Quantity stride = expr.factorOf(loop);
  const IndexExpr rest = expr - IndexExpr(loop) * stride;
  if ((rest.dependencies() & loop.dependencies) != 0) return std::nullopt;
  return stride;
}

Indices::Indices(Code& code, const Kernel& kernel, std::function<Vector(int)> read,
                 llvm::ArrayRef<size_t> offsets)
    : code_(&code), kernel_(&kernel), read_(std::move(read)) {
  const auto own_offsets = offsetsOf(fieldsOf({&kernel}));
  placeParameters(offsets.empty() ? llvm::ArrayRef<size_t>(own_offsets) : offsets);
  if (kernel.lanes == 0) return;
  lane_ = kernel.loops[std::countr_zero(kernel.lanes)].variable;
  set(*lane_, code.constants(i32, llvm::to_vector(llvm::seq(lanes()))));
}

void Indices::placeParameters(llvm::ArrayRef<size_t> offsets) {
  const Type index = Type::unsignedOf(kernel_->index_bits);
  for (const auto& [parameter, offset] : llvm::zip(kernel_->parameters, offsets)) {
    Placed& placed = parameters_.emplace_back(Placed{static_cast<int64_t>(offset)});
    const Vector address = addressOf(parameter.kind, parameter.number);
    if (parameter.kind == Parameter::Kind::Pointer || parameter.kind == Parameter::Kind::ErrorFlag)
      placed.values = {code_->load(address, pointer)};
    if (parameter.kind == Parameter::Kind::Size)
      placed.values = {code_->load(address, Type::signedOf(index.bits)).to(i64)};
    for (int field = 0; field < 3 && parameter.kind == Parameter::Kind::Divisor; ++field)
      placed.values.push_back(code_->load(address.plusBytes(field * index.bytes()), index));
  }
}

const Indices::Placed& Indices::placed(Parameter::Kind kind, Quantity number) const {
  for (const auto& [parameter, place] : llvm::zip(kernel_->parameters, parameters_)) {
    if (parameter.kind == kind && parameter.number == number) return place;
  }
  FW_BUG("the kernel lacks a parameter for {}", number.value);
}

Vector Indices::addressOf(Parameter::Kind kind, Quantity number) const {
  return code_->argument(0).plusBytes(placed(kind, number).offset);
}

Vector Indices::parameter(Parameter::Kind kind, Quantity number) const {
  return placed(kind, number).values[0];
}

Vector Indices::number(Quantity quantity) const {
  if (!quantity.dynamic) return code_->constant(i64, quantity.value);
  const Vector size = parameter(Parameter::Kind::Size, withoutSign(quantity));
  return quantity.value < 0 ? -size : size;
}

Indices Indices::inLane(const Vector& number) const {
  Indices single = *this;
  single.only_lane_ = number.isLiteral() ? code_->constant(i64, number) : number;
  single.set(*lane_, *single.only_lane_);
  return single;
}

/// Divides by a multiply and a shift, with the constants that KernelArgumentHolder has prepared.
/// Dividends are never negative.
Vector Indices::quotient(const Vector& dividend, Quantity denominator) const {
  if (!denominator.dynamic) return dividend / denominator.value;
  const Vectors& divisor = placed(Parameter::Kind::Divisor, denominator).values;
  const Type twice = Type::unsignedOf(2 * kernel_->index_bits);
  const Vector high = (dividend.to(twice) * divisor[1].to(twice)) >> kernel_->index_bits;
  return (high.to(dividend.type()) + dividend) >> divisor[2];
}

Vector Indices::divide(const Atom& division, const Vector& dividend) const {
  if (division.kind == Atom::Kind::Quotient) return quotient(dividend, division.denominator);
  if (!division.denominator.dynamic) return dividend % division.denominator.value;
  return dividend - quotient(dividend, division.denominator) *
                        parameter(Parameter::Kind::Divisor, division.denominator);
}

Vector Indices::valueOf(const Atom& atom, Divisions& written) const {
  if (atom.source >= 0)
    return only_lane_ ? read_(atom.source).lane(*only_lane_) : read_(atom.source);
  if (atom.kind == Atom::Kind::Variable) return get(atom);
  if (const auto known = written.find(&atom); known != written.end()) return known->second;
  const Vector dividend = valueOf(atom.dividend, written).to(Type::unsignedOf(kernel_->index_bits));
  return written.emplace(&atom, divide(atom, dividend)).first->second;
}

Vector Indices::operator()(const IndexExpr& expr) const {
  Divisions written;
  return valueOf(expr, written);
}

Vector Indices::valueOf(const IndexExpr& expr, Divisions& written) const {
  const Type index = Type::signedOf(kernel_->index_bits);
  // The terms of outer loops come first, so that LLVM can hoist their sum out of the inner loops.
  auto terms = llvm::to_vector(expr.terms());
  llvm::stable_sort(terms, [](const IndexExpr::Term& a, const IndexExpr::Term& b) {
    return a.atom->dependencies < b.atom->dependencies;
  });
  Vector uniform = number(expr.constant());
  std::optional<Vector> per_lane;
  for (const IndexExpr::Term& term : terms) {
    const Vector value = valueOf(*term.atom, written);
    if (value.lanes() == 1)
      uniform = uniform + value.to(i64) * number(term.factor);
    else
      per_lane = per_lane.value_or(0) + value.to(index) * number(term.factor).to(index);
  }
  return per_lane ? *per_lane + uniform.to(index) : uniform;
}

Vector Indices::operator()(const Predicate& predicate) const {
  Vector holds = code_->constant(boolean, 1);
  for (const IndexExpr& expr : predicate.negatives()) holds = holds & ((*this)(expr) < 0);
  return holds;
}

Vector Indices::inAllLanes(const Predicate& predicate) const {
  if (!hasLanes(predicate.dependencies())) return (*this)(predicate);
  Vector holds = code_->constant(boolean, 1);
  for (const IndexExpr& expr : predicate.negatives()) {
    const std::optional<Quantity> stride = strideAlong(expr, *lane_);
    holds = holds & (stride ? inLane(stride->isNegative() ? 0 : lanes() - 1)(expr) < 0
                            : ~anyLane((*this)(expr) >= 0));
  }
  return holds;
}

std::optional<int> Indices::lanesOfTail(const Predicate& predicate) const {
  std::optional<int> tail;
  for (const IndexExpr& expr : predicate.negatives()) {
    if (!hasLanes(expr.dependencies())) continue;
    const IndexExpr start = expr - IndexExpr(*lane_) - expr.constant();
    if (tail || hasLanes(start.dependencies()) || start.divisor() % lanes() != 0 ||
        expr.constant().dynamic)
      return std::nullopt;
    tail = static_cast<int>(-expr.constant().value & (lanes() - 1));
  }
  return tail != 0 ? tail : std::nullopt;
}

Vector Indices::inNoLane(const Predicate& predicate) const {
  Vector fails = code_->constant(boolean, 0);
  for (const IndexExpr& expr : predicate.negatives()) {
    if (const std::optional<Quantity> stride = strideAlong(expr, *lane_))
      fails = fails | (inLane(stride->isNegative() ? lanes() - 1 : 0)(expr) >= 0);
  }
  return fails;
}

}  // namespace fusewright::cpu
