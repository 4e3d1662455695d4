#include "cache/disk_cache.h"

#include <cstdlib>
#include <random>

#include "cache/digest.h"
#include "cache/private_folder.h"
#include "device/device.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"
#include "support/error.h"

namespace fusewright {
namespace {

using File = PrivateFolder::File;
using IfMissing = PrivateFolder::IfMissing;

// An entry is the digest of its format, key and body, and then the body: the symbol, a zero byte
// and the binary.
constexpr llvm::StringLiteral format = "fusewright kernel 1";
constexpr const char* entry_suffix = ".fwkernel";
constexpr const char* draft_suffix = ".fwdraft";
// This file's length is the number of pages in use. Appending is atomic, so processes add to it
// without a lock, and learn when to sweep without listing the folder.
constexpr const char* ledger = "pages.fwledger";

constexpr int64_t page_bytes = 4096;
constexpr uint32_t default_megabytes = 512;
// A draft is the temporary file that becomes an entry. Writing one takes milliseconds, so one this
// old is abandoned. If its writer is still alive, it only loses that entry.
constexpr std::chrono::minutes draft_lifetime{10};
// An empty cache is swept this often on its way to being full, to remove abandoned drafts and to
// correct the ledger.
constexpr int64_t sweeps_to_fill = 8;

int64_t pagesOf(int64_t bytes) {
  return llvm::divideCeilSigned(bytes, page_bytes);
}

/// The folder may hold the user's own files, so a name must fit exactly.
bool isOurs(const File& file, llvm::StringRef suffix) {
  llvm::StringRef name = file.name;
  return name.consume_back(suffix) && name.size() == digest_length &&
         llvm::all_of(name, llvm::isHexDigit);
}

std::vector<File> cacheFiles(const PrivateFolder& folder) {
  std::vector<File> files = folder.files();
  std::erase_if(files, [](const File& file) {
    return !isOurs(file, entry_suffix) && !isOurs(file, draft_suffix);
  });
  return files;
}

/// The name is random. A process id would not be unique among containers that share the folder.
std::string newDraftName() {
  std::random_device random;
  return digestOf({fmt::format("{} {} {}", random(), random(), random())}) + draft_suffix;
}

/// Removes what killed writers left, and the least recently used entries beyond `kept_pages`.
void sweep(const PrivateFolder& folder, int64_t kept_pages) {
  const int64_t counted = folder.lengthen(ledger, 0).value_or(0);
  std::vector<File> files = cacheFiles(folder);
  llvm::sort(files, [](const File& a, const File& b) { return a.modified > b.modified; });
  const auto stale = std::chrono::system_clock::now() - draft_lifetime;
  int64_t seen = 0;
  int64_t left = 0;
  for (const File& file : files) {
    const bool is_abandoned = isOurs(file, draft_suffix) && file.modified < stale;
    if (!is_abandoned) seen += pagesOf(file.bytes);
    const bool goes = is_abandoned || seen > kept_pages;
    if (!goes || !folder.remove(file.name)) left += pagesOf(file.bytes);
  }
  const int64_t added_meanwhile = folder.lengthen(ledger, 0).value_or(0) - counted;
  folder.resize(ledger, left + std::max<int64_t>(added_meanwhile, 0));
}

/// Reads an environment variable. It is empty in a set-user-ID program, whose caller must not be
/// able to choose the code that it loads.
llvm::StringRef variable(const char* name) {
  return secure_getenv(name);
}

std::string chosenFolder() {
  if (const llvm::StringRef chosen = variable("FUSEWRIGHT_CACHE_DIR"); !chosen.empty())
    return chosen == "off" ? "" : chosen.str();
  // The XDG specification says to ignore a relative path.
  if (const llvm::StringRef base = variable("XDG_CACHE_HOME"); base.starts_with("/"))
    return base.str() + "/fusewright";
  const llvm::StringRef home = variable("HOME");
  return home.empty() ? "" : home.str() + "/.cache/fusewright";
}

}  // namespace

DiskCache DiskCache::fromEnvironment() {
  const llvm::StringRef size = variable("FUSEWRIGHT_CACHE_MB");
  uint32_t megabytes = default_megabytes;
  if (!size.empty() && size.getAsInteger(10, megabytes))
    throwUserError("FUSEWRIGHT_CACHE_MB is '{}'; use a whole number, or 0 for no disk cache",
                   size.str());
  return {chosenFolder(), int64_t{megabytes} << 20};
}

std::optional<Binary> DiskCache::find(const std::string& key) const {
  if (!isOn()) return std::nullopt;
  const std::optional<std::string> entry =
      PrivateFolder(folder, IfMissing::Leave).read(key + entry_suffix, limit_bytes);
  if (!entry) return std::nullopt;
  const llvm::StringRef body = llvm::StringRef(*entry).substr(digest_length);
  if (!entry->starts_with(digestOf({format, key, body}))) return std::nullopt;
  const auto [symbol, bytes] = body.split('\0');
  return Binary{symbol.str(), bytes.str()};
}

void DiskCache::store(const std::string& key, const Binary& binary) const {
  if (!isOn()) return;
  const std::string body = binary.symbol + '\0' + binary.bytes;
  const std::string entry = digestOf({format, key, body}) + body;
  const int64_t pages = pagesOf(std::ssize(entry));
  const int64_t limit = limit_bytes / page_bytes;
  // A full cache makes room for many entries at once, so that it is not swept at each write.
  const int64_t after_eviction = limit * 3 / 4;
  if (pages > after_eviction) return;

  const PrivateFolder opened(folder, IfMissing::Create);
  // The ledger grows before the write, so that it also counts the draft of a writer that is killed.
  const std::optional<int64_t> used = opened.lengthen(ledger, pages);
  if (!used) return;
  // There is no fsync, since an entry that a power cut leaves incomplete fails its digest check.
  opened.write(key + entry_suffix, newDraftName(), entry);

  const auto stage = [&](int64_t n) { return llvm::divideCeilSigned(n * sweeps_to_fill, limit); };
  if (*used > limit)
    sweep(opened, after_eviction);
  else if (stage(*used) != stage(*used - pages))
    sweep(opened, limit);
}

DiskCache::Usage DiskCache::usage() const {
  const PrivateFolder opened(folder, IfMissing::Leave);
  Usage usage{.problem = opened.problem()};
  for (const File& file : cacheFiles(opened)) {
    if (isOurs(file, entry_suffix)) ++usage.entries;
    usage.bytes += pagesOf(file.bytes) * page_bytes;
  }
  return usage;
}

void DiskCache::clear() const {
  const PrivateFolder opened(folder, IfMissing::Leave);
  if (!opened.problem().empty())
    throw DeviceError(fmt::format("cannot clear {}: {}", folder, opened.problem()));
  for (const File& file : cacheFiles(opened)) {
    if (!opened.remove(file.name))
      throw DeviceError(
          fmt::format("cannot clear {}: {}", folder, std::generic_category().message(errno)));
  }
  opened.remove(ledger);
}

}  // namespace fusewright
