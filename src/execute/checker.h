// Check mode. It compares each segment's results with the reference evaluator's, on the inputs that
// the segment really got. Segments come from the rewritten graph, so it finally compares that graph
// with the one that the user wrote.
#pragma once

#include <map>

#include "execute/call_state.h"
#include "plan/launch_plan.h"
#include "reference/compare.h"

namespace fusewright {

class Checker {
 public:
  /// The call must have taken its arguments, and must not have run anything yet.
  Checker(const CallState& call, const Plan& plan);

  /// Call `before` and `after` around each action, while all its buffers are alive.
  void before(const Action& action);
  /// Throws InternalError for the first result that differs.
  void after(const Action& action);
  /// Call this after the last action. Throws InternalError if a rewrite has changed a result.
  void checkRewrites() const;

 private:
  struct Expected {
    Tensor value;
    Leeway leeway;
    /// Evaluates the value again with products rounded another way, to see how much that matters.
    std::function<Tensor(const ProductVariant&)> evaluate;
  };

  bool isOpaque(const Action& action) const;
  void recordOpaqueResults(const Segment& call);
  void expect(const Segment& segment);
  void compare(NodeId id, const std::string& writer);
  Tensor onHost(NodeId id) const;

  const CallState& call_;
  const Plan& plan_;
  /// Copies of the arguments, taken before any was written in place.
  std::vector<Argument> arguments_;
  RandomState random_;
  /// The results of each opaque call, by its number. Such a call has effects, so it cannot be run
  /// again for the comparison.
  std::map<int, std::vector<Tensor>> opaque_results_;
  std::map<NodeId, Expected> expected_;
};

}  // namespace fusewright
