// A kernel's parameters, and its indices and masks at the present steps of its loops.
#pragma once

#include <functional>
#include <map>

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

class Indices {
 public:
  /// `read` returns the value of one of the kernel's variables, for indices that were loaded from
  /// memory. `offsets` says where the kernel's parameters lie, if it shares its launch.
  Indices(Code& code, const Kernel& kernel, std::function<Vector(int)> read,
          llvm::ArrayRef<size_t> offsets = {});

  /// The address of a parameter in the block of arguments that KernelArgumentHolder packs.
  Vector addressOf(Parameter::Kind kind, Quantity number = 0) const;
  /// The value of a pointer or a size, which is loaded once.
  Vector parameter(Parameter::Kind kind, Quantity number = 0) const;
  Vector number(Quantity quantity) const;

  /// The variable of the loop over lanes, or null.
  const Atom* lane() const { return lane_; }
  int lanes() const { return lane_ != nullptr ? lane_->lanes() : 1; }
  bool hasLanes(Dependencies loops) const { return (loops & kernel_->lanes) != 0; }
  void set(const Atom& variable, const Vector& value) { variables_[&variable] = value; }
  Vector get(const Atom& variable) const { return variables_.at(&variable); }
  /// A copy in which the lane has this one value, so that all its expressions are scalars.
  Indices inLane(const Vector& number) const;

  /// Evaluates the expression. The result is a scalar i64 if it is the same in all lanes, and
  /// otherwise a vector of the kernel's index type.
  Vector operator()(const IndexExpr& expr) const;
  Vector operator()(const Predicate& predicate) const;
  /// A scalar that says whether the predicate holds in every lane.
  Vector inAllLanes(const Predicate& predicate) const;
  /// If the predicate holds in only some lanes of a vector, and those are always the same number of
  /// first lanes, as at the end of a row: that number.
  std::optional<int> lanesOfTail(const Predicate& predicate) const;
  /// A scalar that holds only if the predicate holds in no lane.
  Vector inNoLane(const Predicate& predicate) const;

 private:
  /// A parameter's offset among the arguments, and what has been loaded from there.
  struct Placed {
    int64_t offset = 0;
    Vectors values;
  };

  void placeParameters(llvm::ArrayRef<size_t> offsets);
  const Placed& placed(Parameter::Kind kind, Quantity number) const;
  /// The divisions of one expression that have been emitted. Nested divisions share their
  /// dividends, so without this an inner one could be emitted exponentially often.
  using Divisions = std::map<const Atom*, Vector>;

  Vector valueOf(const IndexExpr& expr, Divisions& written) const;
  Vector valueOf(const Atom& atom, Divisions& written) const;
  Vector divide(const Atom& division, const Vector& dividend) const;
  Vector quotient(const Vector& dividend, Quantity denominator) const;

  Code* code_;
  const Kernel* kernel_;
  std::function<Vector(int)> read_;
  const Atom* lane_ = nullptr;
  /// Set by inLane.
  std::optional<Vector> only_lane_;
  /// One for each of the kernel's parameters.
  std::vector<Placed> parameters_;
  std::map<const Atom*, Vector> variables_;
};

/// What a step of the loop adds to the expression, if that is fixed.
std::optional<Quantity> strideAlong(const IndexExpr& expr, const Atom& loop);

}  // namespace fusewright::cpu
