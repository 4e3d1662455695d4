// Asks for the memory of the next tile while the present one is computed. A core's own prefetcher
// stops at each page, never sees a gather coming, and idles in the passes that load nothing.
#pragma once

#include "cpu/statements.h"

namespace fusewright::cpu {

class Prefetcher {
 public:
  Prefetcher(Code& code, const Kernel& kernel, llvm::ArrayRef<Region> regions);

  /// Works out where the next step, or else the next block, will be.
  void lookAhead(const Region& region, const Indices& present);
  /// For each vector of the region.
  void write(const Region& region, const Indices& present);

 private:
  void consider(const Statement& access, const Region& own, llvm::ArrayRef<Region> sweep);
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
    /// What computes the indices that it loads.
    llvm::SmallSetVector<const Statement*, 4> sources;
  };
  std::map<const Region*, std::vector<Request>> requests_;
};

}  // namespace fusewright::cpu
