#include "cpu/packed.h"

#include "support/dtype.h"

namespace fusewright::cpu {
namespace {

/// Takes a bit stream with `from` bits in each lane, and returns it with `to` bits in each lane.
/// Each new field lies within two neighbouring old ones.
Vector regroup(const Vector& fields, int from, int to) {
  llvm::SmallVector<int, 32> lows;
  llvm::SmallVector<int, 32> highs;
  llvm::SmallVector<int, 32> shifts;
  for (int bit = 0; bit < fields.lanes() * from; bit += to) {
    lows.push_back(bit / from);
    highs.push_back((bit + to - 1) / from);
    shifts.push_back(bit % from);
  }
  const Vector pairs = fields.shuffle(lows).to(u32) | (fields.shuffle(highs).to(u32) << from);
  return ((pairs >> fields.code().constants(u32, shifts)) & ((1 << to) - 1)).to(u8);
}

}  // namespace

Vector loadPackedElement(const Vector& tensor, const Vector& offset, DType dtype) {
  const int bits = bitsOf(dtype);
  const Vector first = offset * bits;
  const auto byte_with = [&](const Vector& bit) {
    return tensor.code().load(tensor.plusBytes(bit >> 3), u8).to(i64);
  };
  const Vector pair = byte_with(first) | (byte_with(first + (bits - 1)) << 8);
  return ((pair >> (first & 7)) & ((1 << bits) - 1)).to(u8);
}

Vector unpack(const Vector& bytes, DType dtype) {
  return regroup(bytes, 8, bitsOf(dtype));
}

Vector pack(const Vector& elements, DType dtype) {
  return regroup(elements, bitsOf(dtype), 8);
}

}  // namespace fusewright::cpu
