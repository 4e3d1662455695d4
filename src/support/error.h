// Throws errors: throwUserError for bad input, and FW_BUG or FW_INVARIANT for a bug in fusewright.
#pragma once

#include <fmt/core.h>

#include <string>

#include "fusewright/error.h"

namespace fusewright {

template <class... Args>
[[noreturn]] void throwUserError(fmt::format_string<Args...> format, Args&&... args) {
  throw UserError(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] inline void throwInternalError(const char* file, int line, const std::string& what) {
  throw InternalError(
      fmt::format("internal error at {}:{}: {}; please report this bug", file, line, what));
}

}  // namespace fusewright

#define FW_BUG(...) ::fusewright::throwInternalError(__FILE__, __LINE__, fmt::format(__VA_ARGS__))
#define FW_INVARIANT(condition, ...) ((condition) ? void() : FW_BUG(__VA_ARGS__))
