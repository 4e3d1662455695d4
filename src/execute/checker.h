// Check mode. It holds each segment, on the inputs that it really got, to the reference evaluator.
// Segments are cut from the rewritten graph, so it then holds that to the graph as written.
#pragma once

#include <map>

#include "execute/call_state.h"
#include "plan/launch_plan.h"
#include "reference/compare.h"

namespace fusewright {

class Checker {
 public:
  /// The call has its arguments, and has run nothing yet.
  Checker(const CallState& call, const Plan& plan);

  /// These go around each action, while all its buffers are alive.
  void before(const Action& action);
  /// Throws InternalError for the first result that differs.
  void after(const Action& action);
  /// After the last action. Throws InternalError if a rewrite has changed a result.
  void checkRewrites() const;

 private:
  struct Expected {
    Tensor value;
    Leeway leeway;
    /// Evaluates the value again.
    std::function<Tensor(const ProductVariant&)> evaluate;
  };

  bool isOpaque(const Action& action) const;
  void recordOpaqueResults(const Segment& call);
  void expect(const Segment& segment);
  void compare(NodeId id, const std::string& writer);
  Tensor onHost(NodeId id) const;

  const CallState& call_;
  const Plan& plan_;
  /// Copies, from before any was written in place.
  std::vector<Argument> arguments_;
  RandomState random_;
  /// By the number of the call. An opaque call has effects, so it cannot run again.
  std::map<int, std::vector<Tensor>> opaque_results_;
  std::map<NodeId, Expected> expected_;
};

}  // namespace fusewright
