// LLVM's TempFile would make drafts, but it installs signal handlers, which a library must not.
#include "support/file_batch.h"

#include <unistd.h>

#include <cstdio>
#include <optional>
#include <random>

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"
#include "support/error.h"
#include "support/fork_guard.h"

namespace fusewright {
namespace {

namespace fs = llvm::sys::fs;
using std::filesystem::path;
using Chunks = std::span<const std::string_view>;

/// A draft or a folder that a batch has made, and has not committed.
struct Uncommitted {
  const FileBatch* batch;
  path name;
};

constinit ForkSafeMutex mutex;

/// The uncommitted drafts and folders of all batches, oldest first. The caller holds the mutex.
std::vector<Uncommitted>& uncommitted() {
  // Never destroyed, since a signal may come while the process exits.
  static auto* const all = new std::vector<Uncommitted>;
  return *all;
}

void forget(const FileBatch* batch) {
  std::erase_if(uncommitted(), [&](const Uncommitted& made) { return made.batch == batch; });
}

template <class Exception = UserError>
void checkWritten(const path& file, std::error_code error) {
  if (error) throw Exception(fmt::format("cannot write {}: {}", file.string(), error.message()));
}

/// The name that a new file must take to replace `file`, found by following symbolic links.
/// There is none for a device, a pipe or a file that is already open, such as /dev/stdout.
std::optional<path> nameToReplace(const path& file) {
  fs::file_status status;
  const std::error_code error = fs::status(file.string(), status);
  if (error != std::errc::no_such_file_or_directory) checkWritten(file, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) return std::nullopt;

  path name = std::filesystem::absolute(file);
  while (fs::is_symlink_file(name.string())) {
    const path directory = std::filesystem::canonical(name.parent_path());
    if (directory.string().starts_with("/proc/")) return std::nullopt;
    name = directory / std::filesystem::read_symlink(name);
  }
  return name;
}

void writeAndClose(const path& file, int descriptor, Chunks chunks) {
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/false);
  for (const std::string_view chunk : chunks) stream << chunk;
  stream.flush();
  const std::error_code write_error = stream.error();
  stream.clear_error();  // Otherwise the stream's destructor ends the process.
  const std::error_code close_error = fs::closeFile(descriptor);
  checkWritten<DeviceError>(file, write_error ? write_error : close_error);
}

void writeDirectly(const path& file, Chunks chunks) {
  int descriptor = -1;
  // Appending keeps what is already in a file that the shell opened for standard output.
  checkWritten(file,
               fs::openFileForWrite(file.string(), descriptor, fs::CD_OpenExisting, fs::OF_Append));
  writeAndClose(file, descriptor, chunks);
}

}  // namespace

FileBatch::~FileBatch() {
  const std::scoped_lock lock(mutex);
  for (const Uncommitted& made : llvm::reverse(uncommitted())) {
    if (made.batch == this) std::remove(made.name.c_str());
  }
  forget(this);
}

void FileBatch::addFolder(const path& folder) {
  const std::scoped_lock lock(mutex);
  path prefix;
  for (const path& part : folder) {
    prefix /= part;
    std::error_code error;
    if (std::filesystem::create_directory(prefix, error)) uncommitted().push_back({this, prefix});
    if (error)
      throwUserError("cannot write in the folder '{}': {}", folder.string(), error.message());
  }
}

void FileBatch::addFile(const path& file, Chunks chunks) {
  if (file.empty()) throwUserError("cannot write a file with an empty name");
  if (const std::optional<path> target = nameToReplace(file)) {
    addDraft(file, *target, chunks);
  } else {
    writeDirectly(file, chunks);
  }
}

void FileBatch::addDraft(const path& file, const path& target, Chunks chunks) {
  for (const Draft& other : drafts_) {
    if (other.target.filename() == target.filename() &&
        fs::equivalent(other.target.parent_path().string(), target.parent_path().string()))
      throwUserError("cannot write both {} and {}: a link makes them one file", other.file.string(),
                     file.string());
  }
  fs::file_status old;
  const bool replaces = !fs::status(target.string(), old);
  if (replaces) checkWritten(file, fs::access(target.string(), fs::AccessMode::Write));

  const path temporary =
      target.parent_path() / fmt::format(".fusewright-{:08x}.tmp", std::random_device()());
  int descriptor = -1;
  {
    const std::scoped_lock lock(mutex);
    checkWritten(file, fs::openFileForWrite(temporary.string(), descriptor, fs::CD_CreateNew,
                                            fs::OF_None, replaces ? fs::owner_write : 0666));
    uncommitted().push_back({this, temporary});
  }
  if (replaces) {
    // Only root can give a file away, but anyone can choose among their own groups.
    std::ignore = fchown(descriptor, -1, old.getGroup());
    std::ignore = fchown(descriptor, old.getUser(), -1);
  }
  writeAndClose(file, descriptor, chunks);
  if (replaces) checkWritten(file, fs::setPermissions(temporary.string(), old.permissions()));
  drafts_.push_back({file, temporary, target});
}

void FileBatch::commit() {
  // An interrupt waits for this lock, so it leaves no mix of old and new files.
  const std::scoped_lock lock(mutex);
  for (const Draft& draft : drafts_)
    checkWritten(draft.file, fs::rename(draft.temporary.string(), draft.target.string()));
  drafts_.clear();
  forget(this);
}

void abandonFileBatches() {
  mutex.lock();
  for (const Uncommitted& made : llvm::reverse(uncommitted())) std::remove(made.name.c_str());
}

}  // namespace fusewright
