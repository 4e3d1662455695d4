// Where a kernel's variables live: in registers, and between two regions in arrays.
#pragma once

#include "cpu/combiners.h"
#include "cpu/indices.h"
#include "cpu/regions.h"

namespace fusewright::cpu {

/// A state whose row runs along the lanes has a state for each of them, until something reads it.
class Variables {
 public:
  Variables(Code& code, const Kernel& kernel, const Indices& indices,
            llvm::ArrayRef<Region> regions);

  Vector get(int variable) const { return parts(variable)[0]; }
  Vectors parts(int variable) const;
  void set(int variable, llvm::ArrayRef<Vector> parts) const;
  const Combining& combining(int state) const { return homes_[state].combining.value(); }
  /// Whether the state's lanes are shares of one row.
  bool spreadsRow(int state) const;

  /// Between its registers and its array's element at the present steps of the loops.
  void fetch(int variable) const;
  void keep(int variable) const;

 private:
  struct Home {
    std::optional<Combining> combining;
    llvm::SmallVector<Slot, 3> parts;
    /// Ops can choose better code if they see it.
    std::optional<Vector> constant;
    /// For each part; none if no loop of the tile separates its uses.
    Vectors arrays;
  };

  void addHomes();
  void addArrays(llvm::ArrayRef<Region> regions);
  Slot element(int variable, size_t part) const;

  Code& code_;
  const Kernel& kernel_;
  const Indices& indices_;
  std::vector<Home> homes_;
};

}  // namespace fusewright::cpu
