// Remembers which files a command reads, so that it can refuse to write over one of them.
#pragma once

#include <filesystem>
#include <vector>

#include "fusewright/error.h"

namespace fusewright {

/// Records the files that the constructing thread reads until the log is destroyed.
class FUSEWRIGHT_API ReadLog {
 public:
  ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;
  ~ReadLog();

  /// Every reader of a user's file calls this. It does nothing if the thread has no log.
  static void note(const std::filesystem::path& file);

  /// Throws UserError if `output` is a regular file that was read, under whatever name or link.
  void refuseToOverwrite(const std::filesystem::path& output) const;

 private:
  ReadLog* outer_;
  std::vector<std::filesystem::path> files_;
};

}  // namespace fusewright
