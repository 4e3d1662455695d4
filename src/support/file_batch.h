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
  /// Writes the chunks one after another into a draft of the file. A device or a pipe cannot have a
  /// draft, and is written immediately.
  void addFile(const std::filesystem::path& file, std::span<const std::string_view> chunks);
  void commit();

 private:
  struct Draft {
    /// The path as the user spelled it, for messages.
    std::filesystem::path file;
    std::filesystem::path temporary;
    /// What `commit` renames the temporary file to: `file`, with its symbolic links followed.
    std::filesystem::path target;
  };

  void addDraft(const std::filesystem::path& file, const std::filesystem::path& target,
                std::span<const std::string_view> chunks);

  std::vector<Draft> drafts_;
};

/// Cleans up before a signal ends the process. It removes the drafts and new folders of all
/// batches, and blocks those batches for ever. Call it from a thread, not from a signal handler.
FUSEWRIGHT_API void abandonFileBatches();

}  // namespace fusewright
