// Memory for outputs and intermediates.
#pragma once

#include <cstdint>
#include <memory>

namespace fusewright::cpu {

/// Allocates from a pool, which keeps up to 256 MB of recently released memory. Fresh pages from
/// the system cost a page fault each, which takes longer than most kernels need to fill them.
std::shared_ptr<void> allocatePooled(int64_t bytes);

}  // namespace fusewright::cpu
