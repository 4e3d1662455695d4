#include "segment/group_order.h"

#include <numeric>

#include "llvm/ADT/STLExtras.h"

namespace fusewright {
namespace {

// Bounds each search, which keeps segmentation linear.
constexpr size_t max_between = 64;

}  // namespace

GroupOrder::GroupOrder(int count)
    : parents_(count), ranks_(count), successors_(count), predecessors_(count) {
  std::iota(parents_.begin(), parents_.end(), 0);
  std::iota(ranks_.begin(), ranks_.end(), 0);
}

void GroupOrder::addEdge(int from, int to) {
  successors_[from].push_back(to);
  predecessors_[to].push_back(from);
}

int GroupOrder::find(int group) {
  while (parents_[group] != group) {
    // Path halving.
    parents_[group] = parents_[parents_[group]];
    group = parents_[group];
  }
  return group;
}

/// The groups that `from` reaches along `edges`, and whose ranks lie between those of `from` and
/// `to`. Gives nothing if one of them leads to `to`, or if there are too many.
std::optional<llvm::SmallVector<int, 8>> GroupOrder::reach(const Edges& edges, int from, int to) {
  const auto [low, high] = std::minmax(ranks_[from], ranks_[to]);
  llvm::SmallVector<int, 8> found{from};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const int edge : edges[found[next]]) {
      const int group = find(edge);
      if (group == to && next > 0) return std::nullopt;
      if (ranks_[group] <= low || ranks_[group] >= high || llvm::is_contained(found, group))
        continue;
      if (found.size() > max_between) return std::nullopt;
      found.push_back(group);
    }
  }
  found.erase(found.begin());
  return found;
}

std::optional<GroupOrder::Between> GroupOrder::findBetween(int early, int late) {
  auto after = reach(successors_, early, late);
  if (!after) return std::nullopt;
  auto before = reach(predecessors_, late, early);
  if (!before) return std::nullopt;
  return Between{std::move(*before), std::move(*after)};
}

void GroupOrder::joinEdges(Edges& edges, int early, int late) {
  llvm::SmallVector<int, 4>& joined = edges[late];
  joined.append(std::exchange(edges[early], {}));
  for (int& group : joined) group = find(group);
  llvm::sort(joined);
  joined.erase(std::unique(joined.begin(), joined.end()), joined.end());
  llvm::erase(joined, late);
}

void GroupOrder::merge(int early, int late, Between between) {
  llvm::SmallVector<int, 16> free_ranks{ranks_[early], ranks_[late]};
  for (const int group : llvm::concat<int>(between.before, between.after))
    free_ranks.push_back(ranks_[group]);
  llvm::sort(free_ranks);

  // Those before only move earlier and those after only later, so their other edges stay in order.
  const auto by_rank = [&](int a, int b) { return ranks_[a] < ranks_[b]; };
  llvm::sort(between.before, by_rank);
  llvm::sort(between.after, by_rank);
  const int* rank = free_ranks.begin();
  for (const int group : between.before) ranks_[group] = *rank++;
  ranks_[late] = *rank;
  rank += 2;
  for (const int group : between.after) ranks_[group] = *rank++;

  parents_[early] = late;
  joinEdges(successors_, early, late);
  joinEdges(predecessors_, early, late);
}

}  // namespace fusewright
