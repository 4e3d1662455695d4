// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011).
namespace fw {

struct RandomSource {
  u64 seed;
  u64 offset;
  /// If set, the seed and the offset are there instead, so that a replayed graph can draw anew.
  const u64* in_memory;
};

/// Philox makes 128 bits for each counter `block`. Seen as an array of T, this returns their
/// element `slot`. The compiler shares the rounds between calls that differ only in the slot.
template <class T>
FW_DEVICE T randomBits(RandomSource source, int stream, u64 block, int slot) {
  const u64 seed = source.in_memory ? source.in_memory[0] : source.seed;
  const u64 offset = (source.in_memory ? source.in_memory[1] : source.offset) + stream;
  u32 a = u32(block), b = u32(block >> 32), c = u32(offset), d = u32(offset >> 32);
  u32 key_low = u32(seed), key_high = u32(seed >> 32);
  UNROLL for (int round = 0; round < 10; ++round) {
    const u64 first = u64(a) * 0xD2511F53u;
    const u64 second = u64(c) * 0xCD9E8D57u;
    a = u32(second >> 32) ^ b ^ key_low;
    b = u32(second);
    c = u32(first >> 32) ^ d ^ key_high;
    d = u32(first);
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
  const int first_bit = slot * 8 * int(sizeof(T));
  const u64 half = first_bit < 64 ? u64(b) << 32 | a : u64(d) << 32 | c;
  return T(half >> first_bit % 64);
}

}  // namespace fw
