#include "cpu/random.h"

#include <bit>

#include "cpu/casts.h"
#include "llvm/ADT/Sequence.h"

namespace fusewright::cpu {
namespace {

constexpr uint64_t low_word = 0xffffffff;

/// Returns the low and the high 64 bits of each 128-bit block. The four 32-bit words stay in 64-bit
/// lanes, since that is where vector units have a widening multiply.
std::array<Vector, 2> philox(const RandomSource& source, int stream, const Vector& blocks) {
  const Vector offset = source.offset + stream;
  Vector a = blocks;
  Vector b = blocks >> 32;
  Vector c = offset;
  Vector d = offset >> 32;
  for (uint64_t round = 0; round < 10; ++round) {
    const Vector first = (a & low_word) * 0xD2511F53U;
    const Vector second = (c & low_word) * 0xCD9E8D57U;
    a = (second >> 32) ^ (b ^ (source.seed + round * 0x9E3779B9U));
    b = second;
    c = (first >> 32) ^ (d ^ ((source.seed >> 32) + round * 0xBB67AE85U));
    d = first;
  }
  return {(a & low_word) | (b << 32), (c & low_word) | (d << 32)};
}

/// Draws for lanes at consecutive positions, of which several share each 128-bit block.
Vector drawRun(const RandomSource& source, const Indices& indices, const Operation& random) {
  Code& code = source.seed.code();
  const Type type = memoryType(random.dtype);
  const int per_block = 16 / type.bytes();
  const int lanes = indices.lanes();
  const int alignment = alignmentOf(random.index - IndexExpr(*indices.lane()), per_block);
  const int count = static_cast<int>(
      std::bit_ceil<unsigned>((lanes + 2 * per_block - alignment - 1) / per_block));
  // The first lane's position may be negative inside a pad, though later lanes' are not.
  const Vector first = indices.inLane(0)(random.index);
  const Vector blocks = (first >> llvm::Log2_32(per_block)).as(u64) +
                        code.constants(u64, llvm::to_vector(llvm::seq(count)));

  llvm::SmallVector<int, 32> places;
  for (int block = 0; block < count; ++block) places.append({block, count + block});
  const Vector drawn = join(philox(source, random.stream, blocks)).shuffle(places).as(type);
  if (alignment == per_block) return drawn.slice(0, lanes);
  const Slot all = code.local(type, drawn.lanes());
  all.set(drawn);
  return code.load(all.address.plusBytes((first & (per_block - 1)) * type.bytes()), type, lanes);
}

}  // namespace

RandomSource loadRandomSource(Code& code, const Indices& indices) {
  const Vector given = indices.addressOf(Parameter::Kind::Random);
  const Vector in_memory = code.load(given.plusBytes(16), pointer);
  const Vector state = select(in_memory.to(u64) != 0, in_memory, given);
  return {code.load(state, u64), code.load(state.plusBytes(8), u64)};
}

Vector randomBits(const RandomSource& source, const Indices& indices, const Operation& random) {
  if (indices.lane() != nullptr && strideAlong(random.index, *indices.lane()) == 1)
    return drawRun(source, indices, random);
  const Type type = memoryType(random.dtype);
  const int per_block = 16 / type.bytes();
  const Vector position = indices(random.index).to(u64);
  const auto [low, high] = philox(source, random.stream, position / per_block);
  const Vector bit = position % per_block * type.bits;
  return (select(bit < 64, low, high) >> (bit & 63)).to(type);
}

}  // namespace fusewright::cpu
