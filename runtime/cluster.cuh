// Merges the states that the blocks of a cluster hold for a row.
namespace fw {

template <int Threads, int Stride, int Count, int Blocks>
struct ClusterRows : RowThreads<Threads, Stride, Count> {
  using Block = RowThreads<Threads, Stride, Count>;

  /// Where a block gets the states of all, for one of the states that each thread holds.
  template <class State>
  struct Inbox {
    u32 words[Blocks * Block::rows][(sizeof(State) + 3) / 4];
  };

  /// The threads of a row agree on the state, and share the sending.
  template <class State>
  FW_DEVICE static void send(const State& state, Inbox<State>& inbox, Mailbox& mailbox) {
    u32 words[(sizeof(State) + 3) / 4] = {};
    memcpy(words, &state, sizeof(State));
    u32* slot = inbox.words[unsigned(blockNumber()) % Blocks * Block::rows + Block::row()];
    for (unsigned rank = Block::share() * Block::lanes + Block::lane(); rank < Blocks;
         rank += Count) {
      UNROLL for (unsigned i = 0; i < sizeof(words) / 4; ++i)
          mailbox.send(words[i], slot + i, rank);
    }
  }

  template <class State>
  FW_DEVICE static void receive(State& state, const Inbox<State>& inbox) {
    Block::template mergeParts<Blocks>(state, [&](int rank) {
      State theirs;
      memcpy(&theirs, inbox.words[rank * Block::rows + Block::row()], sizeof(State));
      return theirs;
    });
  }
};

}  // namespace fw
