#include "cpu/amx_setup.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace fusewright::cpu {
namespace {

/// The layout is fixed by the instruction set.
struct alignas(64) TileConfiguration {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  std::array<uint8_t, 14> reserved{};
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfiguration) == 64);

constexpr TileConfiguration square_tiles = [] {
  TileConfiguration configuration;
  std::fill_n(configuration.row_bytes.begin(), amx_registers, 4 * amx_side);
  std::fill_n(configuration.rows.begin(), amx_registers, amx_side);
  return configuration;
}();

}  // namespace

bool requestAmx() {
#ifdef __x86_64__
  // These are ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  constexpr int request_permission = 0x1023;
  constexpr long tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

const void* amxConfiguration() noexcept {
  return &square_tiles;
}

}  // namespace fusewright::cpu
