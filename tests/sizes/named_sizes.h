// Two sizes that only a call would bind.
#pragma once

#include "fusewright/extent.h"

namespace fusewright {

inline const Extent n = Extent::named("n");
inline const Extent m = Extent::named("m");

}  // namespace fusewright
