// Turns a choice among many loads into a choice among their addresses, and one load.
//
// In a cat of narrow pieces, a thread copies several rows of one piece. It would otherwise issue
// the masked loads of all pieces for each row, and on a GPU a masked load takes nearly as long as
// any.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

void chooseAddresses(Kernel& kernel);

}  // namespace fusewright
