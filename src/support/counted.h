// A number with its noun, for messages.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace fusewright {

/// "1 kernel" or "2 kernels".
inline std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace fusewright
