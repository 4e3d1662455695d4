// What TMA and wgmma do with shared memory, after "Tensors" and "Asynchronous Warpgroup Level
// Matrix Instructions" in the PTX ISA. It is part of the runner, since kernels are not optimized.
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

extern "C" {
int emulatedThread();
char* emulatedDynamicShared();
}

namespace {

constexpr unsigned row_bytes = 128;

/// As BoxLayout in src/device/argument_holder.h.
struct Layout {
  const char* start;
  uint64_t rows;
  uint64_t extents[5];
  uint64_t strides[4];
};

unsigned swizzled(unsigned address) {
  return address ^ (address / row_bytes % 8 * 16);
}

uint16_t elementAt(unsigned address) {
  uint16_t bits = 0;
  std::memcpy(&bits, emulatedDynamicShared() + swizzled(address), sizeof(bits));
  return bits;
}

unsigned startOf(unsigned descriptor) {
  return descriptor % (1 << 14) * 16;
}

float widen(uint16_t bits, bool is_bf16) {
  return is_bf16 ? std::bit_cast<float>(uint32_t{bits} << 16)
                 : static_cast<float>(std::bit_cast<_Float16>(bits));
}

/// An e5m2 is the upper half of an f16.
float widenE5m2(uint8_t code) {
  return widen(code << 8, false);
}

float widenE4m3(uint8_t code) {
  if ((code & 0x7f) == 0x7f) return NAN;
  // In an f16's fields, an e4m3 is too small by the difference of the exponents' biases.
  return widen((code & 0x80) << 8 | (code & 0x7f) << 7, false) * 0x1p8F;
}

template <class Byte>
uint32_t widenByte(uint8_t code) {
  return static_cast<uint32_t>(static_cast<Byte>(code));
}

/// The product of 8-bit operands. Each element of `a` is a pair of them.
template <class Sum>
void multiplyBytes(Sum (*sums)[4], int columns, const uint16_t (*a)[16], unsigned b, bool adds,
                   Sum (*widen_a)(uint8_t), Sum (*widen_b)(uint8_t)) {
  Sum rows[2][32];
  for (unsigned i = 0; i < 64; ++i)
    rows[i / 32][i % 32] = widen_a(a[i / 32][i % 32 / 2] >> i % 2 * 8);
  for (int own = 0; own < columns / 4; ++own) {
    const unsigned column = own / 2 * 8 + emulatedThread() % 4 * 2 + own % 2;
    Sum* pair = &sums[own / 2][own % 2];
    if (!adds) pair[0] = pair[2] = 0;
    for (unsigned k = 0; k < 32; ++k) {
      const uint16_t both = elementAt(startOf(b) + column * row_bytes + k / 2 * 2);
      const Sum factor = widen_b(both >> k % 2 * 8);
      pair[0] += rows[0][k] * factor;
      pair[2] += rows[1][k] * factor;
    }
  }
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

/// Copies a box to `address` in the shared memory of some block, and returns its bytes.
int emulatedBox(char* shared, unsigned address, const void* packed, const int* at) {
  Layout layout{};
  std::memcpy(&layout, packed, sizeof(layout));
  auto all_bits = reinterpret_cast<uint64_t>(layout.start) | uint64_t(at[0]) * 2;
  for (const uint64_t stride : layout.strides) all_bits |= stride;
  if (all_bits % 16 != 0 || address % (8 * row_bytes) != 0) __builtin_trap();

  for (unsigned place = 0; place < layout.rows * row_bytes; place += 2) {
    // A negative coordinate becomes a large one, which lies outside too.
    const uint64_t point[] = {uint64_t(at[0]) + place % row_bytes / 2,
                              uint64_t(at[1]) + place / row_bytes, uint64_t(at[2]), uint64_t(at[3]),
                              uint64_t(at[4])};
    const char* from = layout.start;
    bool is_inside = true;
    for (int axis = 0; axis < 5; ++axis) {
      is_inside = is_inside && point[axis] < layout.extents[axis];
      from += point[axis] * (axis == 0 ? 2 : layout.strides[axis - 1]);
    }
    std::memcpy(shared + swizzled(address + place), is_inside ? from : "\0", 2);
  }
  return static_cast<int>(layout.rows * row_bytes);
}

/// The thread's two rows of the first operand. With `transposes`, they are columns in memory.
void emulatedRows(uint16_t (*rows)[16], unsigned a, bool transposes) {
  const unsigned first = emulatedThread() % 128 / 32 * 16 + emulatedThread() % 32 / 4;
  for (unsigned row = 0; row < 2; ++row) {
    const unsigned number = first + row * 8;
    for (unsigned k = 0; k < 16; ++k) {
      const unsigned offset = transposes ? k * row_bytes + number * 2 : number * row_bytes + k * 2;
      rows[row][k] = elementAt(startOf(a) + offset);
    }
  }
}

/// With `transposes`, the rows of b in memory are its rows, in chunks of 64 columns.
void emulatedProduct(float (*sums)[4], int columns, const uint16_t (*a)[16], unsigned b,
                     bool transposes, bool adds, bool is_bf16) {
  const unsigned chunk_bytes = startOf(b >> 16);
  float rows[2][16];
  for (int i = 0; i < 32; ++i) rows[i / 16][i % 16] = widen(a[i / 16][i % 16], is_bf16);
  for (int own = 0; own < columns / 4; ++own) {
    const unsigned column = own / 2 * 8 + emulatedThread() % 4 * 2 + own % 2;
    float* pair = &sums[own / 2][own % 2];
    if (!adds) pair[0] = pair[2] = 0;
    for (unsigned k = 0; k < 16; ++k) {
      const unsigned offset = transposes
                                  ? column / 64 * chunk_bytes + k * row_bytes + column % 64 * 2
                                  : column * row_bytes + k * 2;
      const float factor = widen(elementAt(startOf(b) + offset), is_bf16);
      pair[0] += rows[0][k] * factor;
      pair[2] += rows[1][k] * factor;
    }
  }
}

void emulatedFp8Product(float (*sums)[4], int columns, const uint16_t (*a)[16], unsigned b,
                        bool adds, bool a_is_e5m2, bool b_is_e5m2) {
  multiplyBytes(sums, columns, a, b, adds, a_is_e5m2 ? widenE5m2 : widenE4m3,
                b_is_e5m2 ? widenE5m2 : widenE4m3);
}

/// Unsigned sums wrap, as the chip's signed ones do.
void emulatedByteProduct(uint32_t (*sums)[4], int columns, const uint16_t (*a)[16], unsigned b,
                         bool adds, bool a_is_signed) {
  multiplyBytes(sums, columns, a, b, adds, a_is_signed ? widenByte<int8_t> : widenByte<uint8_t>,
                widenByte<int8_t>);
}

#pragma GCC visibility pop
}
