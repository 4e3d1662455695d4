// Divides the operations of one iteration space among launches that pass on partial results.
#pragma once

#include <optional>
#include <vector>

#include "schedule/any_schedule.h"

namespace fusewright {

/// One launch of a split reduction or scan.
struct Stage {
  IterationSpace space;
  /// The schedule that split the rows. A stage that merges partial results has none yet.
  std::optional<AnySchedule> schedule;
};

/// Builds a stage from copies of the original space's operations, with all that they need.
class StageBuilder {
 public:
  StageBuilder(const IterationSpace& original, IterationSpace axes);

  int add(Operation operation) { return space_.add(std::move(operation)); }
  /// Makes the users of the original operation `id` use this stage's `replacement` instead.
  void replace(int id, int replacement) { ids_[id] = replacement; }
  /// Copies an original operation and its inputs, once, and returns its id in this stage.
  int copy(int id);
  /// Adds an operation whose inputs are the original space's.
  int adopt(Operation operation);

  int load(const Buffer& scratch, const IndexExpr& offset, const Operation& user,
           const Predicate& mask = {});
  void store(const Buffer& scratch, const IndexExpr& offset, int value, const Predicate& mask = {});

  const IterationSpace& space() const { return space_; }
  /// For a stage that merges partial results: the axis that runs over the blocks which stored them.
  const Atom& lastAxis() const { return *space_.axes.back().variable; }

  /// Ends a stage that merges partial results, and drops the axes that nothing in it varies with.
  Stage finish();
  /// Ends a stage that runs with the schedule that split the rows.
  Stage finish(Schedule schedule);

 private:
  int keepAddress(int access);
  int numberOf(const Buffer& scratch);

  const IterationSpace& original_;
  IterationSpace space_;
  /// For each original operation, its copy in this stage, or -1.
  std::vector<int> ids_;
  Substitution substitution_;
};

/// A buffer for partial results, which is large enough for every value of `offset`.
Buffer scratchFor(const IterationSpace& space, const IndexExpr& offset, DType dtype, BufferId id);

}  // namespace fusewright
