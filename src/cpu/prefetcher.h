// Prefetches the memory of the next tile while the present one is computed. A core's hardware
// prefetcher stops at each page, cannot foresee a gather, and idles in the passes that load
// nothing.
#pragma once

#include "cpu/statements.h"

namespace fusewright::cpu {

class Prefetcher {
 public:
  Prefetcher(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions,
             llvm::ArrayRef<size_t> offsets);

  /// Emits, before a region's loops, the code that finds the next tile: the next step of the serial
  /// loop, or else the next block.
  void lookAhead(const Region& region, const Indices& present);
  /// Emits the prefetches inside the region's loops, for the present vector's place in the next
  /// tile.
  void write(const Region& region, const Indices& present);

 private:
  void consider(const Statement& access, const Region& access_region, llvm::ArrayRef<Region> sweep);
  bool findSources(const Statement& statement,
                   llvm::SmallSetVector<const Statement*, 4>& found) const;

  Code& code_;
  const Kernel& kernel_;
  /// The kernel's state one tile ahead, as far as addresses need it.
  Indices indices_;
  Variables variables_;
  StatementWriter writer_;

  struct Request {
    const Statement* access;
    bool is_transposed;
    /// The statements that compute the loaded indices in its address, in order.
    llvm::SmallSetVector<const Statement*, 4> sources;
  };
  /// The prefetches that each region issues.
  std::map<const Region*, std::vector<Request>> requests_;
};

}  // namespace fusewright::cpu
