// Reuses small blocks of memory within one call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace fusewright::python {

using Allocator = std::function<std::shared_ptr<void>(int64_t bytes)>;

/// An array library takes about as long to allocate as a launch does. The result keeps the last
/// small blocks that were released, while it lives, so all their uses must be on one stream.
Allocator withSpareBlocks(Allocator allocate);

}  // namespace fusewright::python
