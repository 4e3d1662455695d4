#include "support/files.h"

#include <array>

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "support/error.h"
#include "support/file_batch.h"
#include "support/read_log.h"

namespace fusewright {
namespace {

namespace fs = llvm::sys::fs;
using std::filesystem::path;

/// This limit ends the reading of an endless device, or of a checkpoint that was named by mistake.
constexpr size_t max_read_mib = 256;

template <class T>
T checkReadable(const path& file, llvm::Expected<T> result) {
  if (!result)
    throwUserError("cannot read {}: {}", file.string(), llvm::toString(result.takeError()));
  return *result;
}

}  // namespace

std::string readFile(const path& path, std::string_view large_magic) {
  ReadLog::note(path);
  fs::file_t file = checkReadable(path, fs::openNativeFileForRead(path.string()));
  const auto close = llvm::make_scope_exit([&] { (void)fs::closeFile(file); });
  std::string contents;
  std::array<char, 1 << 16> chunk = {};
  while (const size_t count = checkReadable(path, fs::readNativeFile(file, chunk))) {
    const bool may_be_large = !large_magic.empty() && contents.starts_with(large_magic);
    if (contents.size() + count > max_read_mib << 20 && !may_be_large)
      throwUserError("cannot read {}: it is over the limit of {} MiB", path.string(), max_read_mib);
    // A string that grows holds its contents twice for a moment.
    if (fs::file_status status;
        may_be_large && contents.size() + count > contents.capacity() && !fs::status(file, status))
      contents.reserve(status.getSize());
    contents.append(chunk.data(), count);
  }
  return contents;
}

void writeFile(const path& path, std::string_view contents) {
  FileBatch batch;
  batch.addFile(path, {&contents, 1});
  batch.commit();
}

}  // namespace fusewright
