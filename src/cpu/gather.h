// A load whose lanes have unrelated addresses.
#pragma once

#include "cpu/indices.h"

namespace fusewright::cpu {

/// The lanes where the mask fails are zero. `base` points to the buffer, which is not packed.
Vector gather(const Indices& indices, const Operation& load, const Buffer& buffer,
              const Vector& base);

}  // namespace fusewright::cpu
