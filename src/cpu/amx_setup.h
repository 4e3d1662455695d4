// What a process and a thread need before they may use AMX's tile registers.
#pragma once

namespace fusewright::cpu {

/// Every tile register is configured to this many rows of this many 32-bit words.
constexpr int amx_side = 16;
constexpr int amx_registers = 8;

/// Asks Linux to let this process use the tile registers. It refuses if the chip has none, in some
/// sandboxes, and if a thread's signal stack is too small to save them. A permission holds for
/// all threads, and for the children of a fork.
bool requestAmx();

/// The 64 bytes that ldtilecfg takes.
const void* amxConfiguration() noexcept;

}  // namespace fusewright::cpu
