// Allocates CPU memory, and refuses what the machine could not back.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace fusewright {

/// Uninitialized memory, aligned to 64 bytes. If there is too little, it throws a DeviceError that
/// names `purpose`.
std::shared_ptr<void> allocateHostMemory(int64_t bytes, std::string_view purpose);

}  // namespace fusewright
