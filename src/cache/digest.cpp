#include "cache/digest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

namespace fusewright {

std::string digestOf(llvm::ArrayRef<llvm::StringRef> parts) {
  llvm::BLAKE3 hash;
  for (const llvm::StringRef part : parts) {
    hash.update(std::to_string(part.size()) + ':');
    hash.update(part);
  }
  return llvm::toHex(hash.final<digest_length / 2>(), /*LowerCase=*/true);
}

}  // namespace fusewright
