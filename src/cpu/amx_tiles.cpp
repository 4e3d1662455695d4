#include "cpu/amx_tiles.h"

#include "cpu/amx_setup.h"
#include "cpu/bf16_pairs.h"
#include "cpu/linker.h"
#include "cpu/scratch_matrix.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"

namespace fusewright::cpu {
namespace {

class NativeTiles final : public AmxTiles {
 public:
  explicit NativeTiles(Code& code) : builder_(code.builder()) {
    const llvm::FunctionCallee configuration =
        code.module().getOrInsertFunction(amx_configuration_function, builder_.getPtrTy());
    emit(llvm::Intrinsic::x86_ldtilecfg, {builder_.CreateCall(configuration)});
  }

  void zero(int tile) override { emit(llvm::Intrinsic::x86_tilezero, {named(tile)}); }

  void load(int tile, const Vector& address, const Vector& stride, Reuse reuse) override {
    emit(reuse == Reuse::Soon ? llvm::Intrinsic::x86_tileloadd64
                              : llvm::Intrinsic::x86_tileloaddt164,
         {named(tile), address.value(), stride.value()});
  }

  void store(int tile, const Vector& address, const Vector& stride) override {
    emit(llvm::Intrinsic::x86_tilestored64, {named(tile), address.value(), stride.value()});
  }

  void multiply(int sums, int left, int right) override {
    emit(llvm::Intrinsic::x86_tdpbf16ps, {named(sums), named(left), named(right)});
  }

  void release() override { emit(llvm::Intrinsic::x86_tilerelease, {}); }

 private:
  llvm::Value* named(int tile) const { return builder_.getInt8(tile); }

  void emit(llvm::Intrinsic::ID id, llvm::ArrayRef<llvm::Value*> operands) {
    builder_.CreateIntrinsic(builder_.getVoidTy(), id, operands);
  }

  llvm::IRBuilderBase& builder_;
};

/// The registers are on the stack. The chip orders the terms of a sum differently, so its last bits
/// differ from these.
class EmulatedTiles final : public AmxTiles {
 public:
  explicit EmulatedTiles(Code& code) : code_(code) {
    for (Matrix& tile : tiles_)
      tile = {code.local(u32, amx_side * amx_side).address, code.constant(i64, amx_side), u32};
  }

  void zero(int tile) override {
    code_.loop(amx_side, [&](const Vector& row) { rowOf(tile, row).set(0); });
  }

  void load(int tile, const Vector& address, const Vector& stride, Reuse /*reuse*/) override {
    code_.loop(amx_side, [&](const Vector& row) {
      rowOf(tile, row).set(code_.load(address.plusBytes(row * stride), u32, amx_side));
    });
  }

  void store(int tile, const Vector& address, const Vector& stride) override {
    code_.loop(amx_side, [&](const Vector& row) {
      code_.store(address.plusBytes(row * stride), rowOf(tile, row).get());
    });
  }

  void multiply(int sums, int left, int right) override {
    code_.loop(amx_side, [&](const Vector& k) {
      code_.loop(amx_side, [&](const Vector& m) {
        const Slot sum = rowOf(sums, m);
        const Vector pair = code_.load(tiles_.at(left).at(m, k), u32);
        sum.set(addDotOfPairs(sum.get().as(f32), rowOf(right, k).get(), pair).as(u32));
      });
    });
  }

  void release() override {}

 private:
  Slot rowOf(int tile, const Vector& row) const { return tiles_.at(tile).vector(row, amx_side); }

  Code& code_;
  std::array<Matrix, amx_registers> tiles_;
};

}  // namespace

std::unique_ptr<AmxTiles> configureAmxTiles(Code& code) {
  if (code.target().has_amx) return std::make_unique<NativeTiles>(code);
  return std::make_unique<EmulatedTiles>(code);
}

}  // namespace fusewright::cpu
