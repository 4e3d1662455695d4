#include "simplify/simplify.h"

namespace fusewright {

Graph simplify(const Graph& graph) {
  // Each rewrite exposes work only for those after it, so one round is enough.
  const Graph folded = removeIdentities(foldConstants(graph));
  const Graph merged = eliminateCommonSubexpressions(removeRoundTrips(folded));
  return removeDeadCode(merged);
}

}  // namespace fusewright
