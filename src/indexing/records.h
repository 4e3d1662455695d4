// Accesses that lie side by side in memory, and so can share wide instructions.
#pragma once

#include <vector>

#include "indexing/iteration_space.h"

namespace fusewright {

/// In elements.
constexpr int max_record_length = 32;

/// The loads, or the stores, of one buffer whose addresses differ by small constants. They may be
/// the coordinates of a point, or the taps of a stencil.
struct Record {
  struct Field {
    int operation = 0;
    /// How far its address is from that of the first field.
    int offset = 0;
  };
  /// At least two, in the order of their offsets.
  llvm::SmallVector<Field, 4> fields;

  int length() const { return fields.back().offset + 1; }
  int offsetOf(int operation) const;
};

class Records {
 public:
  Records() = default;
  explicit Records(const IterationSpace& space);

  /// The record that an access belongs to, or null.
  const Record* of(int operation) const;

 private:
  std::vector<Record> records_;
  llvm::SmallDenseMap<int, size_t> numbers_;
};

/// The access of the record's first field, under just the conditions that all fields' masks have.
Operation commonAccess(const IterationSpace& space, const Record& record);

}  // namespace fusewright
