// The one way in which a user's files are written. It includes nothing of LLVM, for the CLI.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "fusewright/error.h"

namespace fusewright {

/// Files that change together. Each is written as a draft beside its target, and `commit` renames
/// them all. Without a commit, the drafts and the new folders are removed again.
///
/// An existing file keeps its permissions, its owner and the symbolic links to it. A path that
/// cannot be written throws UserError, and a write that then fails throws DeviceError.
class FileBatch {
 public:
  FileBatch() = default;
  FileBatch(const FileBatch&) = delete;
  FileBatch& operator=(const FileBatch&) = delete;
  ~FileBatch();

  /// Makes the folder and its parents, where they are missing.
  void addFolder(const std::filesystem::path& folder);
  /// The file gets the pieces one after another. A device or a pipe gets them at once.
  void addFile(const std::filesystem::path& file, std::span<const std::string_view> pieces);
  void commit();

 private:
  struct Draft {
    /// As the user spelled it.
    std::filesystem::path file;
    std::filesystem::path temporary;
    std::filesystem::path target;
  };

  void addDraft(const std::filesystem::path& file, const std::filesystem::path& target,
                std::span<const std::string_view> pieces);

  std::vector<Draft> drafts_;
};

/// For a process that a signal is about to end. It removes what all batches have not committed, and
/// makes them wait for ever. Call it from a thread, not from a signal handler.
FUSEWRIGHT_API void abandonFileBatches();

}  // namespace fusewright
