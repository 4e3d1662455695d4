// Lets a graph rewrite depend on the values of named sizes, and records what it has assumed.
//
// A rewrite cannot read a named size. It asks a question, such as "is this head size at most 576?",
// and gets the answer for one example call. The answer is recorded as a guard, and the rewritten
// graph is valid for exactly those calls that meet all of its guards.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "fusewright/extent.h"

namespace fusewright {

/// The assumption that `left <= right`.
struct SizeGuard {
  Extent left;
  Extent right;

  bool operator==(const SizeGuard&) const = default;
};

class SizeGuards {
 public:
  /// `example` has the sizes that answer the questions. `ranged` names the sizes that a bundle is
  /// compiled for a whole range of, where a kernel for each value would be too many.
  explicit SizeGuards(Sizes example = {}, std::set<std::string> ranged = {})
      : example_(std::move(example)), ranged_(std::move(ranged)) {}

  /// Returns whether `a <= b` in the example call, and records that answer as a guard.
  bool isAtMost(const Extent& a, const Extent& b);

  /// Whether kernels may be compiled anew for each value of `extent`.
  bool canSpecialize(const Extent& extent) const;
  /// Records that a kernel needs `extent` as a compile-time constant.
  void specialize(const Extent& extent);

  /// Whether a call with these sizes would have given the same answers.
  bool holdFor(const Sizes& sizes) const;

  const std::vector<SizeGuard>& guards() const { return guards_; }
  /// The named sizes that need a plan for each of their values.
  const std::set<std::string>& specializedSizes() const { return specialized_; }

 private:
  Sizes example_;
  std::set<std::string> ranged_;
  std::vector<SizeGuard> guards_;
  std::set<std::string> specialized_;
};

}  // namespace fusewright
