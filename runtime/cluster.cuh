// Reduces a row across the blocks of a cluster, through distributed shared memory. Each block sends
// its state to every block's inbox, waits on its mailbox, and merges its inbox in the order of the
// ranks. So all blocks get the same bits.
namespace fw {

template <int Threads, int Stride, int Count, int Blocks, Merging Order = Merging::Quickest>
struct ClusterRows : RowThreads<Threads, Stride, Count, Order> {
  using Block = RowThreads<Threads, Stride, Count, Order>;

  /// Shared memory that receives one state from each block of the cluster, for each row.
  template <class State>
  struct Inbox {
    u32 words[Blocks * Block::rows][(sizeof(State) + 3) / 4];
  };

  /// All of a row's threads hold the same state, so each sends it to some of the blocks.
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
      State received;
      memcpy(&received, inbox.words[rank * Block::rows + Block::row()], sizeof(State));
      return received;
    });
  }
};

}  // namespace fw
