// Writes indented lines of a kernel's body, and the index expressions in them.
#pragma once

#include <string>
#include <vector>

#include "cuda/spelling.h"

namespace fusewright {

class SourceWriter {
 public:
  /// With `anonymous`, no name depends on the user's.
  SourceWriter(const Kernel& kernel, bool anonymous);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * scopes_.size(), ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
  void blankLine();
  /// Writes `head {`, and indents until the matching close.
  void open(const std::string& head);
  void close(std::string_view after = "");
  const std::string& text() const { return text_; }

  const std::string& variableName(int variable) const { return variable_names_[variable]; }
  const std::string& bufferName(int buffer) const { return buffer_names_[buffer]; }
  const std::string& parameterName(Parameter::Kind kind, Quantity number = 0) const;

  /// The variable's element at the present step of these loops.
  std::string element(int variable, Dependencies loops) const;
  /// Says which loops index the variable from now on.
  void setDimensions(int variable, Dependencies loops) { dimensions_[variable] = loops; }
  Dependencies dimensionsOf(int variable) const { return dimensions_[variable]; }
  /// The subscripts and the extents of an array over these loops, such as "[u][lane]" and "[4][8]".
  std::string subscripts(Dependencies loops) const;
  std::string extents(Dependencies loops) const;

  /// The heads of these loops, each like "for (Index u = 0; u < 4; ++u)".
  std::string loopHead(Dependencies loops);
  void inLoops(Dependencies loops, llvm::function_ref<void()> body);
  void lineIf(const Predicate& mask, const std::string& code);

  /// These two return source text. They first write a declaration for each division that the text
  /// uses and that is not in scope.
  Expression index(const IndexExpr& expr);
  std::string condition(const Predicate& predicate);
  /// Declares the divisions in `expr` that need nothing but the thread, the block and these loops.
  void declareDivisions(const IndexExpr& expr, Dependencies loops);

 private:
  std::string number(Quantity quantity) const;
  std::string atomName(const Atom& atom);
  bool isDeclared(const Atom& division) const;

  const Kernel& kernel_;
  std::string text_;
  std::vector<std::string> variable_names_;
  std::vector<std::string> buffer_names_;
  std::vector<std::string> parameter_names_;
  std::vector<Dependencies> dimensions_;
  /// For each open scope, the divisions that it declares.
  std::vector<llvm::SmallVector<const Atom*, 4>> scopes_{1};
  llvm::DenseMap<const Atom*, int> division_numbers_;
};

}  // namespace fusewright
