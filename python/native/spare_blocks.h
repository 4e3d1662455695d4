// Reuses small blocks of memory within one call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace fusewright::python {

using Allocator = std::function<std::shared_ptr<void>(int64_t bytes)>;

/// An array library takes about as long to allocate as a launch does. So while this object lives,
/// it keeps the last small blocks that were released, and hands them out again. That is safe only
/// if all their uses are on one stream.
class SpareBlocks {
 public:
  explicit SpareBlocks(Allocator fresh) : fresh_(std::move(fresh)) {}

  std::shared_ptr<void> allocate(int64_t bytes);

 private:
  class Spares;

  Allocator fresh_;
  bool is_first_ = true;
  std::shared_ptr<Spares> spares_;
};

}  // namespace fusewright::python
