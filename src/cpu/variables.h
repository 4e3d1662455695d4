// Where a kernel's variables live: in registers, and between two regions in arrays.
#pragma once

#include "cpu/combiners.h"
#include "cpu/indices.h"
#include "cpu/regions.h"

namespace fusewright::cpu {

/// If the lanes run along a reduction's row, each lane has a partial state. Those are merged only
/// when the result is read.
class Variables {
 public:
  Variables(Code& code, const Kernel& kernel, const Indices& indices,
            llvm::ArrayRef<Region> regions);

  Vector get(int variable) const { return parts(variable)[0]; }
  Vectors parts(int variable) const;
  void set(int variable, llvm::ArrayRef<Vector> parts) const;
  const Combining& combining(int state) const { return homes_[state].combining.value(); }
  /// Whether the state's lanes hold partial states of one row.
  bool spreadsRow(int state) const;

  /// Loads a variable from its array, at the present steps of the loops.
  void fetch(int variable) const;
  /// Stores a variable to its array, at the present steps of the loops.
  void keep(int variable) const;
  /// The address of a variable's lanes: in its array if `in_array`, or else in its own slot.
  Vector addressOf(int variable, bool in_array) const {
    return in_array ? element(variable, 0).address : homes_[variable].parts[0].address;
  }

 private:
  /// Where one variable lives.
  struct Home {
    std::optional<Combining> combining;
    llvm::SmallVector<Slot, 3> parts;
    /// Set for a constant, for which some ops have shorter code.
    std::optional<Vector> constant;
    /// The address of an array for each part. Empty unless the variable varies over the tile, and
    /// is passed from one region to another.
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
