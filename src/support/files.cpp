#include "support/files.h"

#include <array>
#include <cstdio>
#include <optional>
#include <random>

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"
#include "support/error.h"

namespace fusewright {
namespace {

namespace fs = llvm::sys::fs;
using std::filesystem::path;
using Pieces = std::span<const std::string_view>;

/// Ends the reading of an endless device, or of a checkpoint that was named by mistake.
constexpr size_t max_read_mib = 256;

template <class T>
T checkReadable(const path& file, llvm::Expected<T> result) {
  if (!result)
    throwUserError("cannot read {}: {}", file.string(), llvm::toString(result.takeError()));
  return *result;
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

void writeAndClose(const path& file, int descriptor, Pieces pieces) {
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/false);
  for (const std::string_view piece : pieces) stream << piece;
  stream.flush();
  const std::error_code write_error = stream.error();
  stream.clear_error();  // Or its destructor ends the process.
  const std::error_code close_error = fs::closeFile(descriptor);
  checkWritten<DeviceError>(file, write_error ? write_error : close_error);
}

void writeDirectly(const path& file, Pieces pieces) {
  int descriptor = -1;
  // Appending keeps what is already in a file that the shell opened for standard output.
  checkWritten(file,
               fs::openFileForWrite(file.string(), descriptor, fs::CD_OpenExisting, fs::OF_Append));
  writeAndClose(file, descriptor, pieces);
}

// LLVM's TempFile would do this, but it installs signal handlers, which a library must not.
void writeAndRename(const path& file, const path& name, Pieces pieces) {
  const llvm::ErrorOr<fs::perms> old_permissions = fs::getPermissions(name.string());
  if (old_permissions) checkWritten(file, fs::access(name.string(), fs::AccessMode::Write));

  const std::string temporary =
      name.parent_path() / fmt::format(".fusewright-{:08x}.tmp", std::random_device()());
  int descriptor = -1;
  checkWritten(file, fs::openFileForWrite(temporary, descriptor, fs::CD_CreateNew, fs::OF_None,
                                          old_permissions ? *old_permissions : 0666));
  auto remove_temporary = llvm::make_scope_exit([&] { std::remove(temporary.c_str()); });
  writeAndClose(file, descriptor, pieces);
  // The umask may have taken some away.
  if (old_permissions) checkWritten(file, fs::setPermissions(temporary, *old_permissions));
  checkWritten(file, fs::rename(temporary, name.string()));
  remove_temporary.release();
}

}  // namespace

std::string readFile(const path& path, std::string_view large_magic) {
  fs::file_t file = checkReadable(path, fs::openNativeFileForRead(path.string()));
  const auto close = llvm::make_scope_exit([&] { (void)fs::closeFile(file); });
  std::string contents;
  std::array<char, 1 << 16> chunk = {};
  while (const size_t count = checkReadable(path, fs::readNativeFile(file, chunk))) {
    const bool may_be_large = !large_magic.empty() && contents.starts_with(large_magic);
    if (contents.size() + count > max_read_mib << 20 && !may_be_large)
      throwUserError("cannot read {}: it is over the limit of {} MiB", path.string(), max_read_mib);
    contents.append(chunk.data(), count);
  }
  return contents;
}

void writeFile(const path& path, std::string_view contents) {
  writePieces(path, {&contents, 1});
}

void writePieces(const path& path, Pieces pieces) {
  if (path.empty()) throwUserError("cannot write a file with an empty name");
  if (const auto name = nameToReplace(path)) {
    writeAndRename(path, *name, pieces);
  } else {
    writeDirectly(path, pieces);
  }
}

}  // namespace fusewright
