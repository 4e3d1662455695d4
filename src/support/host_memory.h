// Allocates CPU memory, and refuses what the machine could not back.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "fusewright/error.h"

namespace fusewright {

/// Uninitialized memory, aligned to 64 bytes. If there is too little, it throws a DeviceError that
/// names `purpose`.
std::shared_ptr<void> allocateHostMemory(int64_t bytes, std::string_view purpose);
/// Whether the pointer owns memory that came from allocateHostMemory.
bool isHostMemory(const std::shared_ptr<void>& owner);

/// Returns to the system the whole pages among these bytes, whose contents are lost. It is for
/// memory that is about to be freed, and that malloc would otherwise keep.
FUSEWRIGHT_API void discardPages(void* data, int64_t bytes);
/// Asks for huge pages, of which one serves as 512 ordinary ones in a fault and in the TLB.
void adviseHugePages(void* data, int64_t bytes);

}  // namespace fusewright
