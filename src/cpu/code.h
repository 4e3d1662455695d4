// Writes a launch's LLVM function: its memory accesses, calls, branches and loops.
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

/// A mutable variable of the generated code, as a vector in memory. LLVM promotes a local one to
/// registers unless its address is used.
struct Slot {
  Vector address;
  Type type;
  int lanes = 1;

  Vector get() const;
  /// Loads one lane by itself. `number` is an i64.
  Vector lane(const Vector& number) const;
  void set(const Vector& value) const;
};

class Code {
 public:
  using Block = llvm::function_ref<void()>;
  using Body = llvm::function_ref<void(const Vector&)>;
  /// How often a condition holds. LLVM moves the rare side of a branch out of the hot path.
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

  /// A constant with `number`, which must be a C++ literal, in each lane.
  Vector constant(Type type, const Vector& number, int lanes = 1);
  Vector constants(Type type, llvm::ArrayRef<int> numbers);
  Slot local(Type type, int lanes);

  // No access needs alignment.
  Vector load(const Vector& address, Type type, int lanes = 1);
  void store(const Vector& address, const Vector& value);
  /// The lanes where the mask fails are zero, and their memory is not touched.
  Vector loadMasked(const Vector& address, Type type, const Vector& mask);
  void storeMasked(const Vector& address, const Vector& value, const Vector& mask);
  Vector gather(const Vector& addresses, Type type);
  void scatter(const Vector& addresses, const Vector& value);
  void prefetch(const Vector& address);
  /// Calls a pure function. Its result has as many lanes as the first argument.
  Vector call(const std::string& function, Type result, llvm::ArrayRef<Vector> arguments);
  /// Calls a function that returns nothing, and may read and write memory.
  void callProcedure(const std::string& function, llvm::ArrayRef<Vector> arguments);
  /// Calls a new function with the same arguments as this one, but other blocks. `body` writes it,
  /// and may use no value of this function.
  void callPart(const Vector& first_block, const Vector& end_block, Block body);

  void branch(const Vector& condition, Odds odds, Block then, Block otherwise = nullptr);
  /// Branches, and returns the value of the side that was taken.
  Vector choose(const Vector& condition, Odds odds, llvm::function_ref<Vector()> then,
                llvm::function_ref<Vector()> otherwise);
  /// A do-while loop, which runs until `body` returns false.
  void repeat(llvm::function_ref<Vector()> body);
  /// A loop from 0 to `count` - 1. The count must be positive.
  void loop(const Vector& count, Body body);
  /// A loop over the numbers of the lanes where the mask holds, in increasing order.
  void forEachLane(const Vector& mask, Body body);

 private:
  struct State;

  void startFunction(const std::string& name);
  void endFunction();

  const Target& target_;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright::cpu
