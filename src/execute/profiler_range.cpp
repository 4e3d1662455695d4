#include "execute/profiler_range.h"

#include <nvtx3/nvToolsExt.h>

namespace fusewright {

ProfilerRange::ProfilerRange(const std::string& name) {
  nvtxRangePushA(name.c_str());
}

ProfilerRange::~ProfilerRange() {
  nvtxRangePop();
}

}  // namespace fusewright
