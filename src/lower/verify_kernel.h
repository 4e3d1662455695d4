// Checks the rules of the Kernel IR, so that a faulty lowering is named before a back end sees it.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

/// Throws InternalError, naming the statement and the rule that it breaks. In any kernel:
///
/// - Each variable is defined once, before its uses.
/// - Operands, results and buffers have the dtypes and the kinds that their statement needs.
/// - Each global buffer has a pointer parameter, which is writable if the kernel stores through it.
///
/// Where the statements are the whole kernel, and not pieces of a written main loop, also:
///
/// - A statement runs in all the loops that its inputs vary with.
/// - Serial loops do not nest, and no variable that is defined in one is used after it.
/// - What one thread writes to shared memory, another reads only after a barrier.
void verify(const Kernel& kernel);

}  // namespace fusewright
