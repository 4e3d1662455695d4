// A cryptographic hash (BLAKE3), for cache keys and checksums.
#pragma once

#include <string>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace fusewright {

constexpr size_t digest_length = 64;

/// The digest in lowercase hexadecimal. It also depends on where one part ends and the next begins.
std::string digestOf(llvm::ArrayRef<llvm::StringRef> parts);

}  // namespace fusewright
