// Finds the layers that a model repeats, so that a page can show each once.
#pragma once

#include "explain/report.h"

namespace fusewright {

/// The segments from `first` on repeat every `length` segments, and so occur `count` times.
struct Fold {
  int first = 0;
  int length = 0;
  int count = 0;

  int end() const { return first + length * count; }
};

/// Two segments are alike if they have the same ops, types and schedules. A small report has no
/// folds.
class Folds {
 public:
  explicit Folds(const Report& report);

  /// The fold that holds the segment, or null.
  const Fold* around(int segment) const;
  /// The segment that stands for this one: its counterpart in the first of the repeats.
  int shownAs(int segment) const;
  bool isShown(int segment) const { return shownAs(segment) == segment; }

 private:
  /// They are in order, and do not overlap.
  std::vector<Fold> folds_;
};

}  // namespace fusewright
