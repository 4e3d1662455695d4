// Reduces or scans a row across the threads of a block: with shuffles within each warp, and then
// through shared memory. A warp's part of a row is called its share.
namespace fw {

enum class Merging {
  /// As each kind of state does it best. The bits depend on how the row lies in warps and blocks.
  Quickest,
  /// In a balanced binary tree: each state with its neighbour, then each pair with the next, and so
  /// on. Any aligned power of two of the row's threads is a subtree, whether it is a warp or a
  /// block.
  InPairs,
};

/// A block has `Threads` threads, of which `Count` that are `Stride` apart have the same row. All
/// three are powers of two.
template <int Threads, int Stride, int Count, Merging Order = Merging::Quickest>
struct RowThreads {
  static constexpr int warp_size = 32;
  /// The distance between threads that hold different warps' shares of one row.
  static constexpr int share_stride = Stride > warp_size ? Stride : warp_size;
  /// How many warps have a share of one row.
  static constexpr int shares = Stride * Count > share_stride ? Stride* Count / share_stride : 1;
  /// How many lanes of a warp are in one row.
  static constexpr int lanes = Count / shares;
  static constexpr int rows = Threads / Count;
  /// Shared memory has a slot for each share of each row.
  static constexpr int slots = rows * shares;

  /// Merges the states of a row's lanes within each warp.
  template <class State>
  FW_DEVICE static void reduceLanes(State& state) {
    mergeLanes<lanes>(state);
  }

  /// Writes each warp's state to its slot.
  template <class State>
  FW_DEVICE static void publish(const State& state, State (&to)[slots]) {
    if (lane() == 0) to[share() * rows + row()] = state;
  }

  /// Merges the slots of the thread's row. A barrier must come between `publish` and this.
  template <class State>
  FW_DEVICE static void collect(State& state, const State (&from)[slots]) {
    mergeParts<shares>(state, [&](int part) { return from[part * rows + row()]; });
  }

  /// An exclusive scan, for a row that lies in one warp. `state` becomes `carry` merged with the
  /// states of the row's earlier threads, and the states of all its threads are merged into
  /// `carry`.
  template <class State>
  FW_DEVICE static void scanInWarp(State& state, State& carry) {
    const State inclusive = scanLanes(state);
    state.merge(carry);
    carry.merge(fromLane(inclusive, lanes - 1));
  }

  /// For a row of several warps, publishScan, a barrier and collectScan do what scanInWarp does.
  template <class State>
  FW_DEVICE static void publishScan(State& state, State (&to)[slots]) {
    const State inclusive = scanLanes(state);
    if (lane() == lanes - 1) to[share() * rows + row()] = inclusive;
  }
  template <class State>
  FW_DEVICE static void collectScan(State& state, State& carry, const State (&from)[slots]) {
    UNROLL for (unsigned i = 0; i < shares; ++i) {
      if (i == share()) state.merge(carry);
      carry.merge(from[i * rows + row()]);
    }
  }

 protected:
  /// Sets `state` to the merge of `read(0)` to `read(Parts - 1)`. Each of the row's lanes reads
  /// some of the parts, and shuffles merge the rest.
  template <int Parts, class State, class Read>
  FW_DEVICE static void mergeParts(State& state, Read read) {
    constexpr int readers = lanes < Parts ? lanes : Parts;
    if constexpr (Order == Merging::InPairs) {
      constexpr int each = Parts / readers;
      state = mergeNeighbours<each, State>(lane() % readers * each, read);
    } else {
      state = read(lane() % readers);
      UNROLL for (int i = readers; i < Parts; i += readers) state.merge(read(lane() % readers + i));
    }
    mergeLanes<readers>(state);
  }

  /// Merges `Parts` parts from `first` on, in pairs.
  template <int Parts, class State, class Read>
  FW_DEVICE static State mergeNeighbours(int first, Read read) {
    if constexpr (Parts == 1) {
      return read(first);
    } else {
      State state = mergeNeighbours<Parts / 2, State>(first, read);
      state.merge(mergeNeighbours<Parts / 2, State>(first + Parts / 2, read));
      return state;
    }
  }

  FW_DEVICE static unsigned share() { return unsigned(threadNumber()) / share_stride % shares; }
  FW_DEVICE static unsigned lane() { return unsigned(threadNumber()) / Stride % lanes; }
  FW_DEVICE static unsigned row() {
    const unsigned thread = threadNumber();
    return thread / (Stride * Count) * Stride + thread % Stride;
  }

  /// The state of another of this row's lanes in the warp.
  template <class State>
  FW_DEVICE static State fromLane(State state, int other) {
    const int source = threadNumber() % warp_size + (other - int(lane())) * Stride;
    return lanes == 1 ? state
                      : shuffle(state, [&](u32 word) { return wordFromLane(word, source); });
  }

  /// A Kogge-Stone scan of the row's lanes. It leaves the exclusive prefix in `state`, and returns
  /// the inclusive one.
  template <class State>
  FW_DEVICE static State scanLanes(State& state) {
    State inclusive = state;
    UNROLL for (unsigned distance = 1; distance < lanes; distance *= 2) {
      const State earlier = fromLane(inclusive, (lane() - distance) % lanes);
      if (lane() >= distance) inclusive.merge(earlier);
    }
    state = fromLane(inclusive, (lane() - 1) % lanes);
    if (lane() == 0) state = State::identity();
    return inclusive;
  }

  /// The shuffles that a state's `mergeLanes` may use, within each group of `Many` of a row's
  /// lanes.
  template <int Many>
  struct Lanes {
    /// A butterfly reduction. All lanes get the same bits only if the state's merge commutes
    /// exactly.
    template <class State>
    FW_DEVICE static State merged(State state) {
      UNROLL for (int distance = Stride; distance < Stride * Many; distance *= 2)
          state.merge(shuffle(state, [&](u32 word) { return wordFromPartner(word, distance); }));
      return state;
    }
    template <class T>
    FW_DEVICE static T first(T value) {
      return fromLane(value, 0);
    }
  };

  template <int Many, class State>
  FW_DEVICE static void mergeLanes(State& state) {
    if constexpr (Order == Merging::InPairs) {
      UNROLL for (int distance = Stride; distance < Stride * Many; distance *= 2) {
        const State other =
            shuffle(state, [&](u32 word) { return wordFromPartner(word, distance); });
        // Both lanes merge the later state into the earlier, since a merge need not commute.
        const bool is_later = (threadNumber() & distance) != 0;
        const State later = is_later ? state : other;
        state = is_later ? other : state;
        state.merge(later);
      }
    } else if (Many > 1) {
      state.template mergeLanes<Lanes<Many>>();
    }
  }
};

}  // namespace fw
