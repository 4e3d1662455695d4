// The skeleton of an attention kernel: a blocked online softmax between register-tiled products.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

void emitAttention(Code& code, const Kernel& kernel);

}  // namespace fusewright::cpu
