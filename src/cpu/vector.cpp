#include "cpu/vector.h"

#include "cpu/code.h"
#include "llvm/IR/IRBuilder.h"
#include "support/error.h"

namespace fusewright::cpu {
namespace {

using Instruction = llvm::Instruction;
using Test = llvm::CmpInst;

/// Gives all the operands one type, and the lanes of the widest.
Vectors unify(llvm::ArrayRef<Vector> operands) {
  const Vector& widest = *llvm::max_element(
      operands, [](const Vector& a, const Vector& b) { return a.lanes() < b.lanes(); });
  Vectors alike;
  for (const Vector& operand : operands) {
    alike.push_back(widest.alike(operand));
    FW_INVARIANT(alike.back().value()->getType() == widest.value()->getType(),
                 "operands differ in their types");
  }
  return alike;
}

template <class Choice>
Choice byKind(Type type, Choice for_real, Choice for_signed, Choice for_unsigned) {
  if (type.isReal()) return for_real;
  return type.isSigned() ? for_signed : for_unsigned;
}

Vector binary(const Vector& a, const Vector& b, Instruction::BinaryOps for_real,
              Instruction::BinaryOps for_signed, Instruction::BinaryOps for_unsigned) {
  const Vectors both = unify({a, b});
  Code& code = both[0].code();
  const auto op = byKind(both[0].type(), for_real, for_signed, for_unsigned);
  return {code, code.builder().CreateBinOp(op, both[0].value(), both[1].value()), both[0].type()};
}

Vector bitwise(const Vector& a, const Vector& b, Instruction::BinaryOps op) {
  return binary(a, b, op, op, op);
}

Vector compare(const Vector& a, const Vector& b, Test::Predicate for_real,
               Test::Predicate for_signed, Test::Predicate for_unsigned) {
  const Vectors both = unify({a, b});
  Code& code = both[0].code();
  const auto test = byKind(both[0].type(), for_real, for_signed, for_unsigned);
  return {code, code.builder().CreateCmp(test, both[0].value(), both[1].value()), boolean};
}

}  // namespace

int Vector::lanes() const {
  if (isLiteral()) return 0;
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value_->getType());
  return type != nullptr ? static_cast<int>(type->getNumElements()) : 1;
}

std::optional<double> Vector::knownValue() const {
  const auto* known = llvm::dyn_cast<llvm::ConstantFP>(value_);
  if (known == nullptr) return std::nullopt;
  return known->getValue().convertToDouble();
}

Vector Vector::alike(const Vector& other) const {
  if (!other.isLiteral()) return other.spread(lanes());
  llvm::Type* type = value_->getType();
  if (type_.isReal()) return {*code_, llvm::ConstantFP::get(type, other.real_), type_};
  const llvm::APInt bits = llvm::APInt(64, other.integer_).sextOrTrunc(type_.bits);
  return {*code_, llvm::ConstantInt::get(type, bits), type_};
}

Vector Vector::to(Type type) const {
  llvm::Type* wanted = code_->typeOf(type, lanes());
  const auto op = llvm::CastInst::getCastOpcode(value_, type_.isSigned(), wanted, type.isSigned());
  return {*code_, code_->builder().CreateCast(op, value_, wanted), type};
}

Vector Vector::as(Type type) const {
  llvm::Type* wanted = code_->typeOf(type, lanes() * type_.bits / type.bits);
  return {*code_, code_->builder().CreateBitCast(value_, wanted), type};
}

Vector Vector::spread(int lanes) const {
  if (this->lanes() > 1 || lanes == 1) return *this;
  return {*code_, code_->builder().CreateVectorSplat(lanes, value_), type_};
}

Vector Vector::shuffle(llvm::ArrayRef<int> places) const {
  if (lanes() == 1) return spread(static_cast<int>(places.size()));
  if (places.size() == 1) return lane(places[0]);
  return {*code_, code_->builder().CreateShuffleVector(value_, places), type_};
}

Vector Vector::slice(int first, int count, int step) const {
  llvm::SmallVector<int, 32> places;
  for (int place = first; std::ssize(places) < count; place += step)
    places.push_back(place < lanes() ? place : -1);
  return shuffle(places);
}

Vector Vector::lane(const Vector& number) const {
  if (lanes() == 1) return *this;
  const Vector place = number.isLiteral() ? code_->constant(i32, number) : number;
  return {*code_, code_->builder().CreateExtractElement(value_, place.value()), type_};
}

Vector Vector::plusBytes(const Vector& bytes) const {
  const Vector distance = bytes.isLiteral() ? code_->constant(i64, bytes) : bytes.to(i64);
  return {*code_, code_->builder().CreatePtrAdd(value_, distance.value()), pointer};
}

Vector operator+(const Vector& a, const Vector& b) {
  return binary(a, b, Instruction::FAdd, Instruction::Add, Instruction::Add);
}
Vector operator-(const Vector& a, const Vector& b) {
  return binary(a, b, Instruction::FSub, Instruction::Sub, Instruction::Sub);
}
Vector operator*(const Vector& a, const Vector& b) {
  return binary(a, b, Instruction::FMul, Instruction::Mul, Instruction::Mul);
}
Vector operator/(const Vector& a, const Vector& b) {
  return binary(a, b, Instruction::FDiv, Instruction::SDiv, Instruction::UDiv);
}
Vector operator%(const Vector& a, const Vector& b) {
  return binary(a, b, Instruction::FRem, Instruction::SRem, Instruction::URem);
}
Vector operator&(const Vector& a, const Vector& b) {
  return bitwise(a, b, Instruction::And);
}
Vector operator|(const Vector& a, const Vector& b) {
  return bitwise(a, b, Instruction::Or);
}
Vector operator^(const Vector& a, const Vector& b) {
  return bitwise(a, b, Instruction::Xor);
}
Vector operator<<(const Vector& a, const Vector& b) {
  return bitwise(a, b, Instruction::Shl);
}
Vector operator>>(const Vector& a, const Vector& b) {
  return bitwise(a, b, a.type().isSigned() ? Instruction::AShr : Instruction::LShr);
}
Vector operator-(const Vector& a) {
  if (!a.type().isReal()) return 0 - a;
  return {a.code(), a.code().builder().CreateFNeg(a.value()), a.type()};
}
Vector operator~(const Vector& a) {
  return a ^ -1;
}

Vector operator==(const Vector& a, const Vector& b) {
  return compare(a, b, Test::FCMP_OEQ, Test::ICMP_EQ, Test::ICMP_EQ);
}
Vector operator!=(const Vector& a, const Vector& b) {
  return compare(a, b, Test::FCMP_UNE, Test::ICMP_NE, Test::ICMP_NE);
}
Vector operator<(const Vector& a, const Vector& b) {
  return compare(a, b, Test::FCMP_OLT, Test::ICMP_SLT, Test::ICMP_ULT);
}
Vector operator<=(const Vector& a, const Vector& b) {
  return compare(a, b, Test::FCMP_OLE, Test::ICMP_SLE, Test::ICMP_ULE);
}

Vector select(const Vector& condition, const Vector& a, const Vector& b) {
  const Vectors both = unify({a, b});
  Code& code = condition.code();
  const int lanes = condition.lanes();
  return {code,
          code.builder().CreateSelect(condition.value(), both[0].spread(lanes).value(),
                                      both[1].spread(lanes).value()),
          both[0].type()};
}

Vector intrinsic(llvm::Intrinsic::ID id, llvm::ArrayRef<Vector> operands) {
  const Vectors all = unify(operands);
  Code& code = all[0].code();
  const auto values = llvm::to_vector<3>(llvm::map_range(all, std::mem_fn(&Vector::value)));
  return {code, code.builder().CreateIntrinsic(values[0]->getType(), id, values), all[0].type()};
}

Vector vectorOf(llvm::ArrayRef<Vector> scalars) {
  const Vector& first = scalars[0];
  if (scalars.size() == 1) return first;
  Code& code = first.code();
  llvm::Value* result =
      llvm::PoisonValue::get(code.typeOf(first.type(), static_cast<int>(scalars.size())));
  for (const auto& [lane, scalar] : llvm::enumerate(scalars))
    result = code.builder().CreateInsertElement(result, scalar.value(), lane);
  return {code, result, first.type()};
}

Vector permute(const Vector& table, const Vector& places) {
  Vectors elements;
  for (const int lane : llvm::seq(table.lanes())) elements.push_back(table.lane(places.lane(lane)));
  return vectorOf(elements);
}

Vector join(llvm::ArrayRef<Vector> vectors) {
  if (vectors.size() == 1) return vectors[0];
  const size_t half = llvm::PowerOf2Ceil(vectors.size()) / 2;
  const Vector low = join(vectors.take_front(half));
  const Vector high = join(vectors.drop_front(half));
  // LLVM joins only vectors, and only equally long ones.
  const int room = std::max(low.lanes(), 2);
  auto places = llvm::to_vector<32>(llvm::seq(low.lanes()));
  llvm::append_range(places, llvm::seq(room, room + high.lanes()));
  Code& code = low.code();
  return {code,
          code.builder().CreateShuffleVector(low.slice(0, room).value(),
                                             high.slice(0, room).value(), places),
          low.type()};
}

}  // namespace fusewright::cpu
