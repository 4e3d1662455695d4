// A library that is opened at run time, so that one build works with or without it.
#pragma once

#include <string>

#include "support/library_search.h"

namespace fusewright {

/// The library stays loaded until the process ends.
class SharedLibrary {
 public:
  /// Opens the first of the search's candidates that loads. Throws DeviceError, saying where it
  /// looked, if there is none.
  explicit SharedLibrary(const LibrarySearch& search);
  /// Opens this file, or throws DeviceError. Errors call it `title`.
  SharedLibrary(std::string title, const std::string& file);

  /// The symbol's address. Throws DeviceError if the library lacks it.
  void* find(const char* symbol) const;
  /// The file that was opened, without symbolic links.
  const std::string& path() const { return path_; }
  /// The version and the path, as in "13.0, /usr/local/cuda/lib64/libnvrtc.so.13".
  std::string describe(const std::string& version) const { return version + ", " + path_; }

  /// Opens the file of this name in the library's folder, if it is there and the process has none
  /// of that name yet. The library then gets that file when it asks the loader for the name.
  void openSibling(const std::string& name) const;

 private:
  void* handle_ = nullptr;
  std::string title_;
  std::string path_;
};

}  // namespace fusewright

/// The function of this name in `library`, with the type that its header declares.
#define FW_FIND(library, function) \
  reinterpret_cast<decltype(&::function)>((library).find(#function))

/// Declares a member that points to the function of the same name in the member `library`.
#define FW_IMPORT(function) decltype(&::function) function = FW_FIND(library, function)
