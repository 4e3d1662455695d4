// Prints iteration spaces, and the operations and index expressions that kernels share with them.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// A number, or its formula over the named sizes.
std::string quantityText(Quantity quantity);

/// Writes indented lines that mention operations. The values that these refer to are "%0", "%1" and
/// so on: operations in an iteration space, and variables in a kernel.
class OperationPrinter {
 public:
  explicit OperationPrinter(llvm::ArrayRef<Buffer> buffers);

  /// Such as "4096*i0 + i1".
  std::string index(const IndexExpr& expr);
  /// Such as "i0 < n and 0 < i1".
  std::string condition(const Predicate& predicate);
  /// Such as "x[4096*i0 + i1]".
  std::string address(const Operation& access);
  /// Such as "add(%3, %4)" or "load x[i0] if i0 < n".
  std::string operation(const Operation& operation);
  /// " if " and the condition, or nothing if that always holds.
  std::string guard(const Predicate& predicate);
  /// Such as "%3, %4".
  static std::string operands(const Operation& operation);

  /// Prints the variable under this name, in place of the one that it has.
  void rename(const Atom& variable, std::string name) { atom_names_[&variable] = std::move(name); }
  const std::string& bufferName(int buffer) const { return buffer_names_[buffer]; }
  /// Adds a line, after the definitions of any divisions that it is the first to mention.
  void line(int depth, const std::string& text);
  const std::string& text() const { return text_; }

 private:
  std::string atom(const Atom& atom);
  std::string unmasked(const Operation& operation);

  std::vector<std::string> buffer_names_;
  /// The renamed variables, and the divisions of divisions. Written out at each use, a chain of
  /// those would grow exponentially.
  llvm::DenseMap<const Atom*, std::string> atom_names_;
  std::vector<std::string> pending_definitions_;
  std::string text_;
};

/// The axes and the operations, each on an indented line.
std::string printSpace(const IterationSpace& space);

}  // namespace fusewright
