#include "cpu/code.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "support/error.h"

namespace fusewright::cpu {
namespace {

const llvm::Align unaligned(1);

/// Hides a mask's value from LLVM's optimizer. This avoids a fault of LLVM 19: where it can tell
/// that one register's part of a mask is all false, it loads that register with no mask at all.
llvm::Value* opaque(const Vector& mask) {
  Code& code = mask.code();
  llvm::Type* word = code.typeOf(u64, 1);
  auto* empty_asm =
      llvm::InlineAsm::get(llvm::FunctionType::get(word, word, false), "", "=r,0", false);
  const Vector bits(code, code.builder().CreateCall(empty_asm, maskBits(mask).to(u64).value()),
                    u64);
  const bool has_mask_registers = code.target().least_masked_bytes == 1;
  if (has_mask_registers || mask.lanes() > u32.bits)
    return bits.to(Type::unsignedOf(mask.lanes())).as(boolean).value();
  // LLVM would insert the bits into a vector one by one, so each lane tests its own.
  const Vector places = code.constants(u32, llvm::to_vector(llvm::seq(mask.lanes())));
  return ((bits.to(u32) << (31 - places)).as(i32) < 0).value();
}

}  // namespace

struct Code::State {
  llvm::LLVMContext context;
  llvm::Module module{"fusewright", context};
  llvm::IRBuilder<> builder{context};
  llvm::Function* function = nullptr;

  llvm::BasicBlock* addBlock() { return llvm::BasicBlock::Create(context, "", function); }
};

Vector Slot::get() const {
  return address.code().load(address, type, lanes);
}

Vector Slot::lane(const Vector& number) const {
  return address.code().load(address.plusBytes(number * type.bytes()), type);
}

void Slot::set(const Vector& value) const {
  Code& code = address.code();
  code.store(address, value.isLiteral() ? code.constant(type, value, lanes) : value.spread(lanes));
}

Code::Code(const Target& target, const std::string& name)
    : target_(target), state_(std::make_unique<State>()) {
  startFunction(name);
}

void Code::startFunction(const std::string& name) {
  auto* type = llvm::FunctionType::get(builder().getVoidTy(),
                                       {typeOf(pointer, 1), typeOf(i64, 1), typeOf(i64, 1)}, false);
  state_->function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module());
  state_->function->setDoesNotThrow();
  // Without this, LLVM uses only 256-bit vectors on chips whose clock drops under AVX-512.
  state_->function->addFnAttr("prefer-vector-width", std::to_string(8 * target_.vector_bytes));
  builder().SetInsertPoint(state_->addBlock());
}

Code::~Code() = default;

llvm::Module& Code::module() const {
  return state_->module;
}

llvm::IRBuilderBase& Code::builder() const {
  return state_->builder;
}

llvm::Type* Code::typeOf(Type type, int lanes) const {
  if (lanes > 1) return llvm::FixedVectorType::get(typeOf(type, 1), lanes);
  switch (type.kind) {
    case Type::Kind::Pointer: return builder().getPtrTy();
    case Type::Kind::BrainFloat: return builder().getBFloatTy();
    case Type::Kind::Real:
      if (type == f16) return builder().getHalfTy();
      return type == f32 ? builder().getFloatTy() : builder().getDoubleTy();
    default: return builder().getIntNTy(type.bits);
  }
}

Vector Code::argument(int number) {
  return {*this, state_->function->getArg(number), number == 0 ? pointer : i64};
}

void Code::endFunction() {
  builder().CreateRetVoid();
  std::string text;
  llvm::raw_string_ostream out(text);
  FW_INVARIANT(!llvm::verifyFunction(*state_->function, &out), "LLVM rejects a kernel: {}", text);
}

std::string Code::finish() {
  endFunction();
  // The bitcode is the key in the disk cache, so it covers the whole module. Text would take far
  // longer to print.
  llvm::SmallVector<char, 0> bitcode;
  llvm::BitcodeWriter writer(bitcode);
  writer.writeModule(module());
  writer.writeStrtab();
  return {bitcode.begin(), bitcode.end()};
}

Vector Code::constant(Type type, const Vector& number, int lanes) {
  return Vector(*this, llvm::PoisonValue::get(typeOf(type, lanes)), type).alike(number);
}

Vector Code::constants(Type type, llvm::ArrayRef<int> numbers) {
  llvm::SmallVector<llvm::Constant*, 32> lanes;
  for (const int number : numbers)
    lanes.push_back(llvm::cast<llvm::Constant>(constant(type, number).value()));
  return {*this, lanes.size() == 1 ? lanes[0] : llvm::ConstantVector::get(lanes), type};
}

Slot Code::local(Type type, int lanes) {
  llvm::BasicBlock& entry = state_->function->getEntryBlock();
  llvm::AllocaInst* memory =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(typeOf(type, lanes));
  return {{*this, memory, pointer}, type, lanes};
}

Vector Code::load(const Vector& address, Type type, int lanes) {
  return {*this, builder().CreateAlignedLoad(typeOf(type, lanes), address.value(), unaligned),
          type};
}

void Code::store(const Vector& address, const Vector& value) {
  builder().CreateAlignedStore(value.value(), address.value(), unaligned);
}

Vector Code::loadMasked(const Vector& address, Type type, const Vector& mask) {
  const Vector zero = constant(type, 0, mask.lanes());
  return {*this,
          builder().CreateMaskedLoad(zero.value()->getType(), address.value(), unaligned,
                                     opaque(mask), zero.value()),
          type};
}

void Code::storeMasked(const Vector& address, const Vector& value, const Vector& mask) {
  builder().CreateMaskedStore(value.value(), address.value(), unaligned, opaque(mask));
}

Vector Code::gather(const Vector& addresses, Type type) {
  return {
      *this,
      builder().CreateMaskedGather(typeOf(type, addresses.lanes()), addresses.value(), unaligned),
      type};
}

void Code::scatter(const Vector& addresses, const Vector& value) {
  builder().CreateMaskedScatter(value.value(), addresses.value(), unaligned);
}

void Code::prefetch(const Vector& address) {
  // The three constants ask for a read, into L2, of data and not instructions.
  builder().CreateIntrinsic(
      builder().getVoidTy(), llvm::Intrinsic::prefetch,
      {address.value(), builder().getInt32(0), builder().getInt32(2), builder().getInt32(1)});
}

Vector Code::call(const std::string& function, Type result, llvm::ArrayRef<Vector> arguments) {
  const auto values = llvm::to_vector<2>(llvm::map_range(arguments, std::mem_fn(&Vector::value)));
  const auto types =
      llvm::to_vector<2>(llvm::map_range(values, std::mem_fn(&llvm::Value::getType)));
  auto* type = llvm::FunctionType::get(typeOf(result, arguments[0].lanes()), types, false);
  llvm::CallInst* call = builder().CreateCall(module().getOrInsertFunction(function, type), values);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  return {*this, call, result};
}

void Code::callProcedure(const std::string& function, llvm::ArrayRef<Vector> arguments) {
  const auto values = llvm::map_to_vector(arguments, std::mem_fn(&Vector::value));
  const auto types = llvm::map_to_vector(values, std::mem_fn(&llvm::Value::getType));
  auto* type = llvm::FunctionType::get(builder().getVoidTy(), types, false);
  builder().CreateCall(module().getOrInsertFunction(function, type), values)->setDoesNotThrow();
}

void Code::callPart(const Vector& first_block, const Vector& end_block, Block body) {
  llvm::Function* caller = state_->function;
  llvm::BasicBlock* place = builder().GetInsertBlock();
  startFunction("part");
  body();
  endFunction();
  llvm::Function* part = std::exchange(state_->function, caller);
  part->setLinkage(llvm::Function::PrivateLinkage);
  builder().SetInsertPoint(place);
  builder().CreateCall(part, {argument(0).value(), first_block.value(), end_block.value()});
}

void Code::branch(const Vector& condition, Odds odds, Block then, Block otherwise) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition.value())) {
    if (const Block taken = known->isOne() ? then : otherwise) taken();
    return;
  }
  constexpr uint32_t often = 100;
  const std::array sides{state_->addBlock(), state_->addBlock()};
  llvm::BasicBlock* after = state_->addBlock();
  builder().CreateCondBr(
      condition.value(), sides[0], sides[1],
      llvm::MDBuilder(state_->context)
          .createBranchWeights(odds == Odds::Mostly ? often : 1, odds == Odds::Rarely ? often : 1));
  for (const auto& [side, write] : llvm::zip_equal(sides, std::array{then, otherwise})) {
    builder().SetInsertPoint(side);
    if (write) write();
    builder().CreateBr(after);
  }
  builder().SetInsertPoint(after);
}

Vector Code::choose(const Vector& condition, Odds odds, llvm::function_ref<Vector()> then,
                    llvm::function_ref<Vector()> otherwise) {
  std::optional<Slot> result;
  const auto keep = [&](const Vector& value) {
    if (!result) result = local(value.type(), value.lanes());
    result->set(value);
  };
  branch(condition, odds, [&] { keep(then()); }, [&] { keep(otherwise()); });
  return result.value().get();
}

void Code::repeat(llvm::function_ref<Vector()> body) {
  llvm::BasicBlock* start = state_->addBlock();
  builder().CreateBr(start);
  builder().SetInsertPoint(start);
  const Vector again = body();
  llvm::BasicBlock* after = state_->addBlock();
  builder().CreateCondBr(again.value(), start, after);
  builder().SetInsertPoint(after);
}

void Code::loop(const Vector& count, Body body) {
  const Slot counter = local(i64, 1);
  counter.set(0);
  repeat([&] {
    const Vector step = counter.get();
    body(step);
    counter.set(step + 1);
    return step + 1 != count;
  });
}

void Code::forEachLane(const Vector& mask, Body body) {
  const Slot remaining = local(u64, 1);
  remaining.set(maskBits(mask).to(u64));
  branch(remaining.get() != 0, Odds::Even, [&] {
    repeat([&] {
      const Vector bits = remaining.get();
      body({*this,
            builder().CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits.value(),
                                            builder().getTrue()),
            i64});
      remaining.set(bits & (bits - 1));
      return remaining.get() != 0;
    });
  });
}

}  // namespace fusewright::cpu
