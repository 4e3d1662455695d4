// Hands out identifiers that are valid in .fuse text and differ from each other.
#pragma once

#include <string>
#include <string_view>

#include "llvm/ADT/StringMap.h"

namespace fusewright::text {

class NamePool {
 public:
  /// Takes exactly this name, if it is a valid one and still free.
  bool claim(std::string_view name);

  /// Takes and returns a valid, free name that resembles `wish`, which may be any text.
  std::string make(std::string_view wish);

 private:
  /// For each name that is taken, the last suffix tried on it, which keeps `make` linear.
  llvm::StringMap<int> taken_;
};

}  // namespace fusewright::text
