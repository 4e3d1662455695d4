// Expresses the axes of an iteration space in terms of blocks, threads and loops. Those are the
// *digits* of each group's flat index, as schedule/schedule.h lists them.
#pragma once

#include "lower/coverage.h"
#include "lower/kernel.h"

namespace fusewright {

/// An assignment of the points of a block's tile to its threads.
struct ThreadLayout {
  /// For each group, the place within its tile.
  llvm::SmallVector<IndexExpr, 3> in_tile;
  /// The loop over a vector's elements, if there is one.
  const Atom* lane = nullptr;
  /// It is false for threads that get no point.
  Predicate active;
  Substitution substitution;
};

class Digits {
 public:
  /// Adds the schedule's loops, and the launch's dimensions, to `kernel`.
  Digits(const IterationSpace& space, const Schedule& schedule, Kernel& kernel);
  /// For a piece of a tile kernel, whose main loop says where it runs. `places` has the number of
  /// the vector for the first group, and that of the point for each other. No group has threads.
  Digits(const IterationSpace& space, const Schedule& schedule, llvm::ArrayRef<IndexExpr> places,
         Kernel& kernel);

  /// The layout in which the threads compute, as the schedule says.
  ThreadLayout& computing() { return computing_; }
  /// A layout for copying the part of the tile that spans `axes` to or from shared memory. Each
  /// access moves `width` neighbours along the staged group. There is none if `width` does not
  /// divide it.
  std::optional<ThreadLayout> copying(Dependencies axes, int width);

  // These rewrite an index or a condition over the axes as one over the kernel's variables.
  IndexExpr map(const IndexExpr& expr, ThreadLayout& layout);
  Predicate map(const Predicate& predicate, ThreadLayout& layout);

  /// Holds where none of these axes runs past its end.
  Predicate inBounds(Dependencies axes, const ThreadLayout& layout) const;
  /// Holds for one of the threads that differ only in groups without these axes.
  Predicate firstThreadFor(Dependencies axes) const;
  /// Holds for exactly one thread for each element that the store writes.
  Predicate ownedOnce(const Operation& store, ThreadLayout& layout);

  /// The place in a shared tile of the part that spans `axes`.
  IndexExpr tileOffset(Dependencies axes, int element_bytes, const ThreadLayout& layout) const;
  int64_t tileElements(Dependencies axes, int element_bytes) const;

  /// The loops of the groups inside these axes.
  Dependencies loopsAlong(Dependencies axes) const;
  /// Those of them that go over a thread's neighbouring points: the lanes, and the steps of a run.
  Dependencies runsAlong(Dependencies axes) const;

 private:
  struct Group {
    Coverage coverage;
    const Atom* flat = nullptr;
    /// The block's cluster along the group, and its place in that.
    IndexExpr cluster;
    IndexExpr rank;
    IndexExpr thread;
    /// Where the block's present tile starts.
    IndexExpr start;
    /// The points from here on are not the block's.
    IndexExpr end;
    /// In a fixed order, a tile is not contiguous. It has a slab of `slab` points for each step of
    /// its unroll, and between two of those lie the `gap` points of the other blocks' slabs.
    int slab = 1;
    int64_t gap = 0;
    Dependencies loops = 0;
    Dependencies runs = 0;
    /// How the stores of partial results name the cluster, if the space has any.
    const Atom* split = nullptr;
    /// Whether its last tile may reach past the end of its axes.
    bool may_overrun = true;

    /// The flat index of a place in the block's present tile.
    IndexExpr at(const IndexExpr& in_tile) const;
  };

  IndexExpr addLoop(const std::string& name, Quantity count);
  void flattenGroups();
  std::optional<TileRows> tileRowsOf(const AxisGroup& scheduled) const;
  void mapBlocks();
  void interleave(Group& group, const AxisGroup& scheduled);
  void mapThreads();
  IndexExpr addLanes(const std::string& name, int count);
  IndexExpr skew();
  void substitute(ThreadLayout& layout) const;
  /// The groups that `axes` touch: the staged one first, and the schedule's first one last.
  llvm::SmallVector<int, 3> tileOrder(Dependencies axes) const;

  const IterationSpace& space_;
  const Schedule& schedule_;
  Kernel& kernel_;
  llvm::SmallVector<Group, 3> groups_;
  Substitution to_flat_;
  ThreadLayout computing_;
};

}  // namespace fusewright
