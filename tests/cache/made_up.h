// Compilations and kernels with no compiler behind them, and a disk cache of the test's own.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "cache/digest.h"
#include "cache/disk_cache.h"
#include "cache/kernel_cache.h"
#include "harness/process.h"

namespace fusewright {

/// Each name has other bytes, among them zeros.
inline Binary binaryOf(const std::string& name, size_t bytes = 200) {
  std::string contents = name;
  while (contents.size() < bytes) contents += '\0' + digestOf({name});
  return {name, contents.substr(0, bytes)};
}

/// It calls `on_compile`, and then gives binaryOf(name).
inline Compilation compilationOf(
    const std::string& name, const std::function<void()>& on_compile = [] {}) {
  Compilation::Compile compile = [=] {
    on_compile();
    return binaryOf(name);
  };
  return {digestOf({name}), [=] { return compile; }};
}

inline bool operator==(const Binary& a, const Binary& b) {
  return a.symbol == b.symbol && a.bytes == b.bytes;
}

/// While it lives, the process and those that it starts have a new disk cache.
class ScratchCache {
 public:
  ScratchCache() { setenv("FUSEWRIGHT_CACHE_DIR", folder.c_str(), 1); }
  ~ScratchCache() { setenv("FUSEWRIGHT_CACHE_DIR", "off", 1); }

  const ScratchFolder scratch;
  const std::string folder = scratch / "cache";
};

}  // namespace fusewright
