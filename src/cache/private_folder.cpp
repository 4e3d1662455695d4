#include "cache/private_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>

#include "llvm/Support/Chrono.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

namespace fusewright {
namespace {

std::string whyNotPrivate(const struct stat& status) {
  if (status.st_uid != geteuid()) return "another user owns it; choose a folder of your own";
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return "other users can write to it; run chmod go-w on it";
  return "";
}

class PrivateFile {
 public:
  // Opening a pipe would wait without O_NONBLOCK.
  PrivateFile(int folder, const std::string& name, int flags)
      : file_(openat(folder, name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {}
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  ~PrivateFile() {
    if (file_ >= 0) close(file_);
  }

  int descriptor() const { return file_; }

  /// Returns nothing unless it is a regular file that only this user can change.
  std::optional<int64_t> size() const {
    struct stat status{};
    if (fstat(file_, &status) != 0 || !S_ISREG(status.st_mode) || !whyNotPrivate(status).empty())
      return std::nullopt;
    return status.st_size;
  }

  /// A short write to a regular file means that there is no room for the rest.
  bool write(std::string_view bytes) const {
    return llvm::sys::RetryAfterSignal(-1, ::write, file_, bytes.data(), bytes.size()) ==
           std::ssize(bytes);
  }

  /// Sets the modification time from the precise clock. Linux's own timestamps move in steps of
  /// milliseconds, too coarse to tell which entry was used last.
  void touch() const {
    timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(file_, times);
  }

 private:
  int file_;
};

}  // namespace

PrivateFolder::PrivateFolder(const std::string& path, IfMissing if_missing) {
  if (if_missing == IfMissing::Create)
    std::ignore = llvm::sys::fs::create_directories(path, true, llvm::sys::fs::owner_all);
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) {
    if (errno != ENOENT) problem_ = llvm::sys::StrError();
    return;
  }
  struct stat status{};
  problem_ = fstat(folder, &status) == 0 ? whyNotPrivate(status) : llvm::sys::StrError();
  if (problem_.empty())
    folder_ = folder;
  else
    close(folder);
}

PrivateFolder::~PrivateFolder() {
  if (folder_ >= 0) close(folder_);
}

std::vector<PrivateFolder::File> PrivateFolder::files() const {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      fdopendir(openat(folder_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), closedir);
  std::vector<File> files;
  if (!listing) return files;
  while (const dirent* item = readdir(listing.get())) {
    struct stat status{};
    if (fstatat(folder_, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    if (!S_ISREG(status.st_mode)) continue;
    files.push_back({item->d_name, status.st_size,
                     llvm::sys::toTimePoint(status.st_mtim.tv_sec, status.st_mtim.tv_nsec)});
  }
  return files;
}

std::optional<std::string> PrivateFolder::read(const std::string& name, int64_t max_bytes) const {
  const PrivateFile file(folder_, name, O_RDONLY);
  const std::optional<int64_t> size = file.size();
  if (!size || *size > max_bytes) return std::nullopt;
  std::string contents(*size, '\0');
  if (llvm::sys::RetryAfterSignal(-1, ::read, file.descriptor(), contents.data(), *size) != *size)
    return std::nullopt;
  file.touch();
  return contents;
}

void PrivateFolder::write(const std::string& name, const std::string& draft,
                          std::string_view contents) const {
  {
    // It is closed before it is renamed, since only then does NFS show its bytes to other hosts.
    const PrivateFile file(folder_, draft, O_WRONLY | O_CREAT | O_EXCL);
    if (file.descriptor() < 0) return;
    if (file.write(contents))
      file.touch();
    else
      remove(draft);
  }
  if (renameat(folder_, draft.c_str(), folder_, name.c_str()) != 0) remove(draft);
}

std::optional<int64_t> PrivateFolder::lengthen(const std::string& name, int64_t bytes) const {
  const PrivateFile file(folder_, name, O_WRONLY | O_CREAT | O_APPEND);
  if (!file.size() || !file.write(std::string(bytes, '\0'))) return std::nullopt;
  return file.size();
}

void PrivateFolder::resize(const std::string& name, int64_t bytes) const {
  const PrivateFile file(folder_, name, O_WRONLY);
  if (file.size()) std::ignore = ftruncate(file.descriptor(), bytes);
}

bool PrivateFolder::remove(const std::string& name) const {
  return unlinkat(folder_, name.c_str(), 0) == 0 || errno == ENOENT;
}

}  // namespace fusewright
