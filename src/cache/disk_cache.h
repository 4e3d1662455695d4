// Binaries on disk, for all of a user's processes. The CLI uses this too, so it includes nothing of
// LLVM.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "fusewright/error.h"

namespace fusewright {

struct Binary;

/// Any thread or process may use it at any time. It takes no locks, so one that is stopped or
/// killed holds up no other. A key is a digest.
struct DiskCache {
  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
    /// Why the folder is not used, if it is not.
    std::string problem;
  };

  std::string folder;
  int64_t limit_bytes = 0;

  /// The cache that FUSEWRIGHT_CACHE_DIR and FUSEWRIGHT_CACHE_MB describe at this moment.
  FUSEWRIGHT_API static DiskCache fromEnvironment();

  bool isOn() const { return !folder.empty() && limit_bytes > 0; }

  /// Nothing if the entry is missing or damaged.
  std::optional<Binary> find(const std::string& key) const;
  /// Does nothing if the entry cannot be written.
  void store(const std::string& key, const Binary& binary) const;

  FUSEWRIGHT_API Usage usage() const;
  /// Removes all entries, but not the folder or any other file in it. Throws DeviceError if it
  /// cannot.
  FUSEWRIGHT_API void clear() const;
};

}  // namespace fusewright
