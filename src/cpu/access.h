// A load or a store of one vector.
#pragma once

#include "cpu/indices.h"

namespace fusewright::cpu {

/// Where its mask holds for all lanes, it takes a path that tests none of them. Its values have the
/// buffer's memoryType.
class Access {
 public:
  Access(Code& code, const Indices& indices, const Operation& operation, const Buffer& buffer,
         int lanes);

  /// Zero where the mask fails.
  Vector load() const;
  void store(const Vector& value) const;

  /// Of the element in the one lane that `at` sees.
  Vector address(const Indices& at) const;

 private:
  /// The run of memory that holds the lanes, if they lie at fixed, short distances.
  struct Run {
    /// For each lane.
    llvm::SmallVector<int, 8> places;
    int length = 0;
    /// The lane at its start.
    int first_lane = 0;
  };

  bool isContiguous() const;
  Vector zero() const { return code_.constant(type_, 0, lanes_); }
  Vector mask() const { return indices_(operation_.mask).spread(lanes_); }
  Vector runStart() const { return address(indices_.inLane(run_.value().first_lane)); }

  Vector loadElement(const Indices& at) const;
  Vector loadWhole() const;
  Vector loadRun() const;
  Vector loadPart() const;
  Vector loadEach() const;
  void storeWhole(const Vector& value) const;
  void storePart(const Vector& value) const;
  void storeEach(const Vector& value, const Vector& wanted) const;

  Code& code_;
  const Indices& indices_;
  const Operation& operation_;
  const Buffer& buffer_;
  Type type_;
  int lanes_;
  Vector base_;
  std::optional<Run> run_;
};

}  // namespace fusewright::cpu
