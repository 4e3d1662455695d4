// The states of reductions and scans, lane by lane. runtime/combiners.cuh explains the formulas.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// A state is a vector for each of its parts.
class Combining {
 public:
  /// The parts of a state that `is_wide` are f64, though its elements are f32.
  Combining(const Variable& state, bool is_wide);

  llvm::ArrayRef<Type> partTypes() const { return types_; }
  Vectors identity(Code& code) const;
  Vectors survey(const Vectors& state, const Vector& x) const;
  Vectors center(const Vectors& state) const;
  Vectors add(const Vectors& state, const Vectors& element) const;
  Vectors merge(const Vectors& state, Vectors other) const;
  /// One lane, from all.
  Vectors mergeLanes(Vectors state) const;
  /// For a scan: each lane of `x`, merged with those before it.
  Vector scanLanes(Vector x) const;
  /// Whether a scan must use `scanOneByOne` instead.
  bool scansSequentially() const;
  /// The running value at each lane of `x`, starting from the scalar `before`.
  Vectors scanOneByOne(const Vector& before, const Vector& x) const;

 private:
  Vector combine(const Vector& a, const Vector& b) const;
  Vectors pickExtreme(const Vectors& state, const Vectors& other) const;
  Vector weight(const Vector& x, const Vector& max) const;

  Combiner combiner_;
  DType dtype_;
  llvm::SmallVector<Type, 3> types_;
};

}  // namespace fusewright::cpu
