// CUDA's events. The calling thread needs a current context.
#pragma once

#include "cuda/driver.h"

namespace fusewright {

using Event = std::shared_ptr<CUevent_st>;

Event recordEvent(CUstream stream, CUevent_flags flags = CU_EVENT_DEFAULT);
/// Waits for `end`.
double microsecondsBetween(const Event& start, const Event& end);

}  // namespace fusewright
