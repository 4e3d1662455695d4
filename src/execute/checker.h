// Check mode: holds each segment, on the inputs that it really got, to the reference evaluator.
#pragma once

#include <map>

#include "execute/call_state.h"
#include "execute/recipe.h"
#include "reference/compare.h"

namespace fusewright {

class Checker {
 public:
  Checker(const CallState& call, const Plan& plan) : call_(call), plan_(plan) {}

  /// These go around each launch or product, while all its buffers are alive.
  void before(const Action& action);
  /// Throws InternalError for the first result that differs.
  void after(const Action& action);

 private:
  struct Expected {
    Tensor value;
    Leeway leeway;
  };

  void expect(const Segment& segment);
  void compare(NodeId id, const std::string& writer);
  Tensor onHost(NodeId id) const;
  RandomState randomState() const;

  const CallState& call_;
  const Plan& plan_;
  std::map<NodeId, Expected> expected_;
};

}  // namespace fusewright
