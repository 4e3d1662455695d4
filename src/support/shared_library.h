// A library that is opened at run time, so that one build works with or without it.
#pragma once

#include <string>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/DynamicLibrary.h"

namespace fusewright {

class SharedLibrary {
 public:
  /// Opens the file that the environment variable names or, if it is not set, the first of `paths`
  /// that opens. The error says that `what` is missing, and `fix`.
  SharedLibrary(const char* variable, llvm::ArrayRef<std::string> paths, const std::string& what,
                const std::string& fix);

  void* find(const char* symbol);
  /// Opens the file of this name that lies beside the library with `symbol`, if there is one.
  void openSibling(const char* symbol, const std::string& file);

 private:
  llvm::sys::DynamicLibrary library_;
  std::string what_;
};

}  // namespace fusewright

#define FW_STRING(text) #text
/// Declares a member that points to the function of the same name in `library`. CUDA's headers
/// define many names as versioned ones, which the extra expansion picks up.
#define FW_IMPORT(function)        \
  decltype(&::function) function = \
      reinterpret_cast<decltype(&::function)>(library.find(FW_STRING(function)))
