// Allocates CPU memory, and refuses what the machine could not back.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace fusewright {

/// Uninitialized memory, aligned to 64 bytes. The DeviceError for too much names `purpose`.
std::shared_ptr<void> allocateHostMemory(int64_t bytes, std::string_view purpose);

}  // namespace fusewright
