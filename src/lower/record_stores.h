// Decides which stores of records a warp transposes, as runtime/records.cuh does.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

bool isStoredByWarp(const Kernel& kernel, const Statement& statement);
/// Whether any store is. Those need shared memory.
bool storesByWarp(const Kernel& kernel);

}  // namespace fusewright
