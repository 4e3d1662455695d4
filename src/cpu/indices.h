// A kernel's parameters, and its indices and masks at the present steps of its loops.
#pragma once

#include <functional>
#include <map>

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

class Indices {
 public:
  /// `read` gives a variable, for the indices that are loaded.
  Indices(Code& code, const Kernel& kernel, std::function<Vector(int)> read);

  /// Where KernelArgumentHolder puts a parameter.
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
  /// A copy that sees only this lane.
  Indices inLane(const Vector& number) const;

  /// An i64 if it is the same in all lanes, and otherwise a vector of the kernel's index type.
  Vector operator()(const IndexExpr& expr) const;
  Vector operator()(const Predicate& predicate) const;
  Vector inAllLanes(const Predicate& predicate) const;

 private:
  struct Placed {
    int64_t offset = 0;
    Vectors values;
  };

  void placeParameters();
  const Placed& placed(Parameter::Kind kind, Quantity number) const;
  /// The divisions of one expression that are already written. Nested ones share their dividends,
  /// so the paths to an inner one may be exponentially many.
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
  /// For each of the kernel's.
  std::vector<Placed> parameters_;
  std::map<const Atom*, Vector> variables_;
};

/// What a step of the loop adds to the expression, if that is fixed.
std::optional<Quantity> strideAlong(const IndexExpr& expr, const Atom& loop);

}  // namespace fusewright::cpu
