// A load or a store of one vector.
#pragma once

#include "cpu/indices.h"

namespace fusewright::cpu {

/// Emits one load or store. It tests once whether the mask holds for all lanes, and then takes a
/// fast path that tests none of them. Values have the buffer's memoryType.
class Access {
 public:
  Access(Code& code, const Indices& indices, const Operation& operation, const Buffer& buffer,
         int lanes);

  /// The loaded vector, with zeros in the lanes where the mask fails.
  Vector load() const;
  void store(const Vector& value) const;
  /// See Statement::Kind::StoreRecords.
  void storeRecords(llvm::ArrayRef<Vector> fields) const;
  /// Combines the value into memory. Lanes that may share an element do so one after another.
  void accumulate(const Vector& value) const;

  /// The address that the access has at these indices, usually those of one lane.
  Vector address(const Indices& at) const;

 private:
  /// A short stretch of memory that holds the elements of all lanes, as for a slice with a small
  /// step or a flip. Whole-vector loads and a shuffle then replace a gather.
  struct Run {
    /// For each lane, its element's offset from the start of the run.
    llvm::SmallVector<int, 8> places;
    int length = 0;
    /// The lane whose element is at the start of the run.
    int first_lane = 0;
  };

  bool isContiguous() const;
  /// Whether the elements of neighbouring lanes are a constant distance apart.
  bool isStrided() const;
  Vector zero() const { return code_.constant(type_, 0, lanes_); }
  Vector mask() const { return indices_(operation_.mask).spread(lanes_); }
  Vector runStart() const { return address(indices_.inLane(run_.value().first_lane)); }

  Vector loadElement(const Indices& at) const;
  /// For when the mask holds in all lanes.
  Vector loadUnmasked() const;
  Vector loadRun() const;
  Vector loadStrided() const;
  /// For when the mask fails in some lanes.
  Vector loadMasked() const;
  /// The last resort, which goes lane by lane.
  Vector loadByLane() const;
  /// The same three cases for a store.
  void storeUnmasked(const Vector& value) const;
  void storeMasked(const Vector& value) const;
  void storeByLane(const Vector& value, const Vector& wanted) const;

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
