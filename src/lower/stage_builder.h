// Shares the operations of one iteration space among launches that pass on partial results.
#pragma once

#include <optional>
#include <vector>

#include "schedule/any_schedule.h"

namespace fusewright {

struct Stage {
  IterationSpace space;
  /// The split schedule. A stage that runs along the splits has none, and needs its own.
  std::optional<AnySchedule> schedule;
};

/// Builds a stage from copies of the original space's operations, with all that they need.
class StageBuilder {
 public:
  StageBuilder(const IterationSpace& original, IterationSpace axes);

  int add(Operation operation) { return space_.add(std::move(operation)); }
  void replace(int id, int replacement) { ids_[id] = replacement; }
  int copy(int id);
  /// Adds an operation whose inputs are the original space's.
  int adopt(Operation operation);

  int load(const Buffer& scratch, const IndexExpr& offset, const Operation& user,
           const Predicate& mask = {});
  void store(const Buffer& scratch, const IndexExpr& offset, int value, const Predicate& mask = {});

  const IterationSpace& space() const { return space_; }
  /// The last axis of a stage that runs along the splits.
  const Atom& lastAxis() const { return *space_.axes.back().variable; }

  /// Leaves out the axes that nothing varies with.
  Stage finish();
  Stage finish(Schedule schedule);

 private:
  int keepAddress(int access);
  int numberOf(const Buffer& scratch);

  const IterationSpace& original_;
  IterationSpace space_;
  std::vector<int> ids_;
  Substitution substitution_;
};

/// Memory for the partial results of the space, at all that `offset` can be.
Buffer scratchFor(const IterationSpace& space, const IndexExpr& offset, DType dtype, BufferId id);

}  // namespace fusewright
