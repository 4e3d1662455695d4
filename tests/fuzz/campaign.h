// Runs random cases, and shrinks one that fails.
#pragma once

#include "fuzz/random_case.h"

namespace fusewright::fuzz {

struct Failure {
  Case test;
  std::string problem;
  /// Each kernel's schedule.
  std::vector<std::string> schedules;
};

struct Campaign {
  /// As in Case.
  bool general = false;
  std::function<Case(uint64_t seed, bool general)> make = randomCase;
  /// If set, a case is compiled and tried only if this accepts its plan.
  std::function<bool(const Plan&)> wants;
  /// Applied to every plan before it is loaded.
  std::function<void(Plan&)> sabotage;
  /// Sees the plan of every case that is tried.
  std::function<void(const Plan&)> observe;

  /// What `make` gives for the seed, without the nodes, inputs and sizes that no output uses.
  Case caseOf(uint64_t seed) const;
  /// The first of these that fails.
  std::optional<Failure> firstFailure(llvm::ArrayRef<Case> cases) const;
  /// Of the cases with seeds in [first, first + count).
  std::optional<Failure> firstFailure(uint64_t first, int count) const;
  /// A failure from which no single step of simplifying leads to another.
  Failure shrink(Failure failure) const;
};

/// A .fuse file, with the problem, the strides and the schedules as comments.
std::string report(const Failure& failure);

}  // namespace fusewright::fuzz
