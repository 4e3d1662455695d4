// Memory for outputs and intermediates.
#pragma once

#include <cstdint>
#include <memory>

namespace fusewright::cpu {

/// Up to 256 MB of what was released lately stays with the process and is used again. Fresh pages
/// from the system cost a fault each, which takes longer than most kernels do to fill them.
std::shared_ptr<void> allocatePooled(int64_t bytes);

}  // namespace fusewright::cpu
