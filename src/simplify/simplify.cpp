#include "simplify/simplify.h"

namespace fusewright {
namespace {

// Each pass exposes work only for those after it, so one round is enough.
constexpr Graph (*simplifications[])(const Graph&) = {
    foldConstants,                  //
    removeIdentities,               //
    removeRoundTrips,               //
    eliminateCommonSubexpressions,  //
    removeDeadCode,
};

}  // namespace

Graph simplify(const Graph& graph) {
  Graph result = graph;
  for (const auto pass : simplifications) result = pass(result);
  return result;
}

}  // namespace fusewright
