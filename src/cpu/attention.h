// Attention's main loop for a CPU: a blocked online softmax between register-tiled products.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

void emitAttention(Code& code, const Kernel& kernel);

}  // namespace fusewright::cpu
