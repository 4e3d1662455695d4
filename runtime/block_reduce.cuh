// Merges the states that the threads of a block hold for a row.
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
    if (lane() == 0) to[unsigned(threadNumber()) / share_stride % shares * rows + row()] = state;
  }

  /// Needs a barrier after `publish`.
  template <class State>
  FW_DEVICE static void collect(State& state, const State (&from)[slots]) {
    constexpr int readers = lanes < shares ? lanes : shares;
    const State* first = from + lane() % readers * rows + row();
    state = *first;
    UNROLL for (int share = readers; share < shares; share += readers)
        state.merge(first[share * rows]);
    mergeLanes<readers>(state);
  }

 private:
  FW_DEVICE static unsigned lane() { return unsigned(threadNumber()) / Stride % lanes; }
  FW_DEVICE static unsigned row() {
    const unsigned thread = threadNumber();
    return thread / (Stride * Count) * Stride + thread % Stride;
  }

  template <class State, class Exchange>
  FW_DEVICE static State shuffle(State state, Exchange exchange) {
    u32 words[(sizeof(State) + 3) / 4] = {};
    memcpy(words, &state, sizeof(State));
    UNROLL for (u32& word : words) word = exchange(word);
    memcpy(&state, words, sizeof(State));
    return state;
  }

  template <int Lanes, class State>
  FW_DEVICE static void mergeLanes(State& state) {
    UNROLL for (int distance = Stride; distance < Stride * Lanes; distance *= 2)
        state.merge(shuffle(state, [&](u32 word) { return wordFromPartner(word, distance); }));
    // a.merge(b) and b.merge(a) may round differently, and every user of a value must see one.
    const int first = threadNumber() % warp_size - lane() * Stride;
    if (Lanes > 1) state = shuffle(state, [&](u32 word) { return wordFromLane(word, first); });
  }
};

}  // namespace fw
