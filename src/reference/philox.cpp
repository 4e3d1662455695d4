#include "reference/philox.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "llvm/Support/MathExtras.h"
#include "support/dtype.h"

namespace fusewright {

using llvm::Hi_32;
using llvm::Lo_32;

PhiloxBlock philox(PhiloxBlock counter, std::array<uint32_t, 2> key) {
  constexpr int rounds = 10;
  constexpr std::array<uint64_t, 2> multipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<uint32_t, 2> key_steps = {0x9E3779B9, 0xBB67AE85};
  for (int round = 0; round < rounds; ++round) {
    const uint64_t first = multipliers[0] * counter[0];
    const uint64_t second = multipliers[1] * counter[2];
    counter = {Hi_32(second) ^ counter[1] ^ key[0], Lo_32(second),
               Hi_32(first) ^ counter[3] ^ key[1], Lo_32(first)};
    key = {key[0] + key_steps[0], key[1] + key_steps[1]};
  }
  return counter;
}

void evaluateRandomBits(RandomState random, int stream, const Tensor& result) {
  static_assert(std::endian::native == std::endian::little);
  const uint64_t offset = random.offset + stream;
  const size_t bytes = result.numel() * bytesOf(result.dtype());
  for (size_t done = 0; done < bytes; done += sizeof(PhiloxBlock)) {
    const uint64_t position = done / sizeof(PhiloxBlock);
    const PhiloxBlock block =
        philox({Lo_32(position), Hi_32(position), Lo_32(offset), Hi_32(offset)},
               {Lo_32(random.seed), Hi_32(random.seed)});
    std::memcpy(static_cast<std::byte*>(result.data()) + done, block.data(),
                std::min(sizeof block, bytes - done));
  }
}

}  // namespace fusewright
