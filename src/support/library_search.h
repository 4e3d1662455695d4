// Where to look for a library that is opened at run time.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fusewright {

struct LibrarySearch {
  // Two places that are not folders. The first stands for a file that the process has loaded.
  static constexpr const char* in_process = "this process";
  static constexpr const char* on_loader_path = "the loader's path";

  /// Says why a file is of no use, or returns an empty string.
  using Objection = std::string (*)(const std::string& path);

  /// What errors call the library, such as "NVRTC".
  std::string title;
  /// The environment variable that may name a file. No other file is tried then.
  const char* variable = nullptr;
  /// The file's possible names. In each place they are tried in this order.
  std::vector<std::string> names;
  /// Folders and the two constants above, in the order in which they are tried.
  std::vector<std::string> places;
  /// What the user can do if it is missing, such as "install libsleef3".
  std::string advice;

  /// The file that the environment variable names, if it is set.
  std::optional<std::string> chosenFile() const;
  /// What to pass to dlopen, best first: files that exist, and bare names for the loader's path.
  std::vector<std::string> candidates() const;
  /// The path of the best candidate that meets no objection, without loading any. Throws
  /// DeviceError if there is none.
  std::string locate(Objection objection = nullptr) const;
  /// Throws a DeviceError that lists where it looked. Each of `failures` says why a file that was
  /// found is of no use.
  [[noreturn]] void throwNotFound(const std::vector<std::string>& failures) const;
};

/// The value of an environment variable, unless it is empty or the program is set-user-ID.
std::optional<std::string> trustedVariable(const char* name);

/// The folder of libfusewright.so, or of the program that this code is linked into.
std::string folderOfThisLibrary();

/// The path, without symbolic links, of a library that dlopen has returned.
std::string fileOfLibrary(void* handle);

/// The path of the library with this soname, if the process has loaded one.
std::optional<std::string> loadedFile(const std::string& name);

}  // namespace fusewright
