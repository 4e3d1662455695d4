#include "support/read_log.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace fusewright {

namespace fs = std::filesystem;

static constinit thread_local ReadLog* current_log = nullptr;

/// Where the path will lead once its missing folders are made.
static fs::path resolveMissingFolders(const fs::path& path) {
  fs::path resolved = fs::current_path();
  std::error_code unreadable;
  for (const fs::path& part : path) resolved = fs::weakly_canonical(resolved / part, unreadable);
  return resolved;
}

ReadLog::ReadLog() : outer_(std::exchange(current_log, this)) {}

ReadLog::~ReadLog() {
  current_log = outer_;
}

void ReadLog::note(const fs::path& file) {
  for (ReadLog* log = current_log; log != nullptr; log = log->outer_) {
    if (std::ranges::find(log->files_, file) == log->files_.end()) log->files_.push_back(file);
  }
}

void ReadLog::refuseToOverwrite(const fs::path& output) const {
  std::error_code missing;
  // A path through a folder that is yet to be made, as in new/../x.npy, leads nowhere until then.
  const fs::path file = fs::exists(output, missing) ? output : resolveMissingFolders(output);
  if (!fs::is_regular_file(file, missing)) return;
  for (const fs::path& input : files_) {
    if (fs::equivalent(input, file, missing))
      throwUserError("writing {} would replace {}, which this command reads; choose another output",
                     output.string(), input.string());
  }
}

}  // namespace fusewright
