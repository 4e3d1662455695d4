// What a call can be compiled for, and into what.
#pragma once

#include <cstdint>
#include <string>

namespace fusewright {

/// The chip to plan a call for. This machine need not have it.
struct Chip {
  bool is_cpu = false;
  /// Empty for this machine's CPU or first GPU or, if it has no GPU, for sm_90.
  std::string arch;
};

enum class Emit : uint8_t { Cuda, Ptx, Cubin, Llvm, Assembly, Bundle };

}  // namespace fusewright
