// A folder that only this user can change.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusewright {

/// The folder stays open, so that nobody can swap it for another once it has been checked. LLVM's
/// file functions take only paths, hence the system calls. An operation that fails has no effect,
/// and does not throw.
class PrivateFolder {
 public:
  using Time = std::chrono::sys_time<std::chrono::nanoseconds>;
  struct File {
    std::string name;
    int64_t bytes = 0;
    Time modified;
  };
  enum class IfMissing : uint8_t { Leave, Create };

  PrivateFolder(const std::string& path, IfMissing if_missing);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  /// Why it cannot be used. A folder that is missing has no problem, and no files.
  const std::string& problem() const { return problem_; }
  /// The regular files in the folder.
  std::vector<File> files() const;

  /// Reads a file, and sets its modification time to now. Returns nothing if another user could
  /// have written it.
  std::optional<std::string> read(const std::string& name, int64_t max_bytes) const;
  /// Writes `draft`, which must be a new name, and renames it. A reader sees all of it or nothing.
  void write(const std::string& name, const std::string& draft, std::string_view contents) const;
  /// Adds zeros to a file, atomically, and returns its new length.
  std::optional<int64_t> lengthen(const std::string& name, int64_t bytes) const;
  void resize(const std::string& name, int64_t bytes) const;
  /// Returns whether the file is gone afterwards.
  bool remove(const std::string& name) const;

 private:
  int folder_ = -1;
  std::string problem_;
};

}  // namespace fusewright
