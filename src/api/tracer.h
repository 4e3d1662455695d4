// Builds a fusion one op at a time for a host language, such as Python, that runs the user's code
// on stand-ins. Its functions, operators and subscripts are those of .fuse text.
//
// Like tooling.h, it is exported but not installed, and includes nothing of LLVM.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

/// An argument or a result of a traced op. An integer is an Extent, and never a Scalar.
struct Traced {
  struct None {};
  using List = std::vector<Traced>;

  std::variant<None, Scalar, Extent, Value, std::string, DType, List> content;
};

/// One of the comma-separated parts of a subscript: nothing for `...`, one term for a position or a
/// new axis, or the three bounds of a slice.
using TracedIndex = std::vector<Traced>;

/// A mistake throws a UserError that starts with the current location. The tracer can go on after
/// it, but keeps whatever the failed op had required of the sizes.
class FUSEWRIGHT_API Tracer {
 public:
  explicit Tracer(const std::string& name) : builder_(name) {}

  static std::vector<DType> dtypes();

  /// Says where in the user's source the ops that follow were written. Line 0 stands for nowhere.
  void setLocation(const std::string& file, int line);

  /// A call may give a size that was declared here, even if no op uses it.
  Extent declareSize(const std::string& name);
  /// An input without a shape is a host scalar.
  Value declareInput(const std::string& name, DType dtype, const std::optional<Traced>& shape);
  /// With `input`, the value is written into that input.
  void declareOutput(const Traced& value, const std::optional<Traced>& input);

  Traced call(std::string_view function, const Traced::List& arguments,
              const std::map<std::string, Traced>& keywords);
  Traced applyOperator(std::string_view symbol, const Traced::List& operands);
  Value subscript(const Traced& x, const std::vector<TracedIndex>& indices);
  /// Names a tensor for messages and generated code, unless it has a name already.
  void name(const Traced& value, const std::string& text);

  Fusion finish();

 private:
  class Step;

  FusionBuilder builder_;
  std::string file_;
  int line_ = 0;
  std::vector<std::string> sizes_;
};

}  // namespace fusewright
