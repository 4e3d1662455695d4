// The widest access to memory that a kernel makes.
#pragma once

namespace fusewright {

/// No access is wider, so no alignment beyond this matters.
constexpr int max_access_bytes = 16;

}  // namespace fusewright
