// Writes one LLVM function: its memory accesses, calls, branches and loops.
#pragma once

#include <memory>
#include <string>

#include "cpu/target.h"
#include "cpu/vector.h"

namespace llvm {
class IRBuilderBase;
class Module;
}  // namespace llvm

namespace fusewright::cpu {

/// A vector in memory. Unless its address is used, LLVM keeps a local one in registers.
struct Slot {
  Vector address;
  Type type;
  int lanes = 1;

  Vector get() const;
  void set(const Vector& value) const;
};

class Code {
 public:
  using Block = llvm::function_ref<void()>;
  using Body = llvm::function_ref<void(const Vector&)>;
  /// How often a condition holds. The rare side moves out of the way of the other.
  enum class Odds : uint8_t { Even, Mostly, Rarely };

  /// Starts `void name(const char* arguments, int64_t first_block, int64_t end_block)`.
  Code(const Target& target, const std::string& name);
  ~Code();
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  const Target& target() const { return target_; }
  llvm::Module& module() const;
  llvm::IRBuilderBase& builder() const;
  llvm::Type* typeOf(Type type, int lanes) const;
  Vector argument(int number);
  /// Ends the function, and returns its bitcode.
  std::string finish();

  /// `number` is a C++ number.
  Vector constant(Type type, const Vector& number, int lanes = 1);
  Vector constants(Type type, llvm::ArrayRef<int> numbers);
  Slot local(Type type, int lanes);

  // No access needs alignment.
  Vector load(const Vector& address, Type type, int lanes = 1);
  void store(const Vector& address, const Vector& value);
  /// Zero where the mask fails.
  Vector loadMasked(const Vector& address, Type type, const Vector& mask);
  void storeMasked(const Vector& address, const Vector& value, const Vector& mask);
  Vector gather(const Vector& addresses, Type type);
  void scatter(const Vector& addresses, const Vector& value);
  void prefetch(const Vector& address);
  /// Of a function whose result depends on its arguments alone, and has the lanes of the first.
  Vector call(const std::string& function, Type result, llvm::ArrayRef<Vector> arguments);

  void branch(const Vector& condition, Odds odds, Block then, Block otherwise = nullptr);
  /// The value of one side; the other is not computed.
  Vector choose(const Vector& condition, Odds odds, llvm::function_ref<Vector()> then,
                llvm::function_ref<Vector()> otherwise);
  /// Runs `body` until it returns false.
  void repeat(llvm::function_ref<Vector()> body);
  /// From 0 to `count` - 1, where `count` is positive.
  void loop(const Vector& count, Body body);
  /// For each lane where the mask holds, in order.
  void forEachLane(const Vector& mask, Body body);

 private:
  struct State;

  const Target& target_;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright::cpu
