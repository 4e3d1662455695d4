// Merges, or scans, the states that the threads of a block hold for a row.
namespace fw {

/// Of a block's `Threads`, `Count` that are `Stride` apart share a row. All are powers of two.
template <int Threads, int Stride, int Count>
struct RowThreads {
  static constexpr int warp_size = 32;
  /// The distance between threads that hold different warps' shares of one row.
  static constexpr int share_stride = Stride > warp_size ? Stride : warp_size;
  static constexpr int shares = Stride * Count > share_stride ? Stride* Count / share_stride : 1;
  /// How many lanes of a warp are in one row.
  static constexpr int lanes = Count / shares;
  static constexpr int rows = Threads / Count;
  static constexpr int slots = rows * shares;

  template <class State>
  FW_DEVICE static void reduceLanes(State& state) {
    mergeLanes<lanes>(state);
  }

  template <class State>
  FW_DEVICE static void publish(const State& state, State (&to)[slots]) {
    if (lane() == 0) to[share() * rows + row()] = state;
  }

  /// Needs a barrier after `publish`.
  template <class State>
  FW_DEVICE static void collect(State& state, const State (&from)[slots]) {
    mergeParts<shares>(state, [&](int part) { return from[part * rows + row()]; });
  }

  /// `state` becomes `carry` merged with the states of the row's earlier threads, and `carry` takes
  /// in those of all its threads. For a row that lies in one warp.
  template <class State>
  FW_DEVICE static void scanInWarp(State& state, State& carry) {
    const State so_far = scanLanes(state);
    state.merge(carry);
    carry.merge(fromLane(so_far, lanes - 1));
  }

  /// The same for a longer row, in two halves with a barrier between them.
  template <class State>
  FW_DEVICE static void publishScan(State& state, State (&to)[slots]) {
    const State so_far = scanLanes(state);
    if (lane() == lanes - 1) to[share() * rows + row()] = so_far;
  }
  template <class State>
  FW_DEVICE static void collectScan(State& state, State& carry, const State (&from)[slots]) {
    UNROLL for (unsigned i = 0; i < shares; ++i) {
      if (i == share()) state.merge(carry);
      carry.merge(from[i * rows + row()]);
    }
  }

 protected:
  /// The row's lanes share the reading.
  template <int Parts, class State, class Read>
  FW_DEVICE static void mergeParts(State& state, Read read) {
    constexpr int readers = lanes < Parts ? lanes : Parts;
    state = read(lane() % readers);
    UNROLL for (int i = readers; i < Parts; i += readers) state.merge(read(lane() % readers + i));
    mergeLanes<readers>(state);
  }

  FW_DEVICE static unsigned share() { return unsigned(threadNumber()) / share_stride % shares; }
  FW_DEVICE static unsigned lane() { return unsigned(threadNumber()) / Stride % lanes; }
  FW_DEVICE static unsigned row() {
    const unsigned thread = threadNumber();
    return thread / (Stride * Count) * Stride + thread % Stride;
  }

  /// From another of this row's lanes in the warp.
  template <class State>
  FW_DEVICE static State fromLane(State state, int other) {
    const int source = threadNumber() % warp_size + (other - int(lane())) * Stride;
    return lanes == 1 ? state
                      : shuffle(state, [&](u32 word) { return wordFromLane(word, source); });
  }

  /// Leaves the merge of the earlier lanes in `state`, and returns the one that includes this lane.
  template <class State>
  FW_DEVICE static State scanLanes(State& state) {
    State so_far = state;
    UNROLL for (unsigned distance = 1; distance < lanes; distance *= 2) {
      const State earlier = fromLane(so_far, (lane() - distance) % lanes);
      if (lane() >= distance) so_far.merge(earlier);
    }
    state = fromLane(so_far, (lane() - 1) % lanes);
    if (lane() == 0) state = State::identity();
    return so_far;
  }

  /// Each run of `Many` of a row's lanes.
  template <int Many>
  struct Lanes {
    /// For a state whose merge commutes, bit for bit.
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
    if (Many > 1) state.template mergeLanes<Lanes<Many>>();
  }
};

}  // namespace fw
