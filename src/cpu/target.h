// Describes the CPU that code is compiled for.
#pragma once

#include <memory>
#include <string>

#include "schedule/device_info.h"

namespace llvm {
class TargetMachine;
}

namespace fusewright::cpu {

constexpr int cache_line = 64;

struct Target {
  /// As LLVM spells them, such as "znver3" and "+avx2,-avx512f".
  std::string name;
  std::string features;
  int vector_bytes = 16;
  /// The narrowest element that one instruction can load or store under a mask.
  int least_masked_bytes = 32;
  /// Whether its gather instructions are faster than a load for each lane.
  bool gathers_fast = false;
  /// Whether it has AVX2's shuffle of bytes by a vector of places.
  bool shuffles_bytes = false;
  /// Without the instruction, a fused multiply-add is a library call for each lane.
  bool has_fma = true;
  /// Whether it has instructions that convert to and from f16, and that round to bf16.
  bool converts_f16 = false;
  bool rounds_bf16 = false;
  /// Whether kernels may use AVX512-BF16's dot products, and AMX. If not, those are emulated.
  bool has_bf16_dot = false;
  bool has_amx = false;
  /// Whether it has VNNI for its widest vectors.
  bool has_vnni = false;
  /// The fastest on this chip, unless FUSEWRIGHT_CPU_BF16 chooses.
  CpuProducts bf16_products = CpuProducts::F32;
  /// What the names of SLEEF's functions for this chip start and end with; empty if it has none.
  std::string sleef_prefix;
  std::string sleef_suffix;

  DeviceInfo info() const;
  /// Makes LLVM's code generator for this target. Only one thread at a time may use it.
  std::unique_ptr<llvm::TargetMachine> makeMachine() const;
};

/// The target with one of LLVM's names for a chip of this machine's family, such as "x86-64-v4".
Target namedTarget(const std::string& name);

/// This machine or, if FUSEWRIGHT_CPU_ARCH names a chip, what the two have in common.
Target hostTarget();

/// Whether this machine has every instruction of such a target.
bool hostRuns(const std::string& name, const std::string& features);

}  // namespace fusewright::cpu
