// The main loop of attention's backward pass for a CPU.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

void emitAttentionGradient(Code& code, const Kernel& kernel);

}  // namespace fusewright::cpu
