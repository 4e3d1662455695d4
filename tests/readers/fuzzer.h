// What the readers' libFuzzer targets share.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "support/error.h"

namespace fusewright {

/// Each target defines it. Any exception that leaves it is a finding.
void fuzz(std::string_view input);

/// Whether `read` takes its input. A UserError is the only right way not to.
template <class Read>
bool accepts(const Read& read) {
  try {
    read();
    return true;
  } catch (const UserError&) {
    return false;
  }
}

/// The path of a file in memory, which holds `contents` until the next call.
inline std::string fileWith(std::string_view contents) {
  static const int file = memfd_create("input", 0);
  FW_INVARIANT(ftruncate(file, 0) == 0 &&
                   pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
               "cannot write the input to a file");
  return fmt::format("/proc/self/fd/{}", file);
}

}  // namespace fusewright

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fusewright::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
