// AMX's instructions. For a chip without them they are emulated, so that tests run anywhere.
#pragma once

#include <memory>

#include "cpu/code.h"

namespace fusewright::cpu {

/// The tile registers, by their numbers. amx_setup.h has their shape. Strides are in bytes.
class AmxTiles {
 public:
  /// A tile that is read only once should not displace others from L1.
  enum class Reuse : uint8_t { Soon, Never };

  virtual ~AmxTiles() = default;

  virtual void zero(int tile) = 0;
  virtual void load(int tile, const Vector& address, const Vector& stride, Reuse reuse) = 0;
  virtual void store(int tile, const Vector& address, const Vector& stride) = 0;
  /// sums[m][n] += the dot product of the pairs left[m][k] and right[k][n], for all k. The sums are
  /// f32, and the words of the other two are pairs of bf16.
  virtual void multiply(int sums, int left, int right) = 0;
  /// Must end the kernel. It spares the operating system from saving the registers.
  virtual void release() = 0;
};

/// Emits the code that configures the registers of the thread that runs it.
std::unique_ptr<AmxTiles> configureAmxTiles(Code& code);

}  // namespace fusewright::cpu
