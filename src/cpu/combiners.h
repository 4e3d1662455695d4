// The states of reductions and scans, lane by lane. runtime/combiners.cuh explains the formulas.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// Emits the operations on the state of one reduction or scan. A state is one vector for each of
/// its parts, such as Welford's mean, deviations and count.
class Combining {
 public:
  /// With `is_wide`, the state is kept in f64 though its elements are f32.
  Combining(const Variable& state, bool is_wide);

  llvm::ArrayRef<Type> partTypes() const { return types_; }
  Vectors identity(Code& code) const;
  /// The first of two passes over a batch of elements, which finds their mean or their maximum.
  Vectors survey(const Vectors& state, const Vector& x) const;
  /// Ends that pass. `add` then takes the same elements again.
  Vectors center(const Vectors& state) const;
  Vectors add(const Vectors& state, const Vectors& element) const;
  Vectors merge(const Vectors& state, Vectors other) const;
  /// Merges the states of all lanes into one scalar state.
  Vectors mergeLanes(Vectors state) const;
  /// An inclusive scan across the lanes of `x`.
  Vector scanLanes(Vector x) const;
  /// Whether a scan must use `scanOneByOne` instead.
  bool scansSequentially() const;
  /// The running value at each lane of `x`, starting from the scalar `before`.
  Vectors scanOneByOne(const Vector& before, const Vector& x) const;

 private:
  Vector combine(const Vector& a, const Vector& b) const;
  Vectors pickExtreme(const Vectors& state, const Vectors& other) const;
  /// exp(x - max), for the online softmax.
  Vector weight(const Vector& x, const Vector& max) const;

  Combiner combiner_;
  DType dtype_;
  llvm::SmallVector<Type, 3> types_;
};

}  // namespace fusewright::cpu
