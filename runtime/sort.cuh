// Sorts a row of integers with a bitonic network. The row lies in `Count` neighbouring threads of a
// block of `Threads`, and each holds `Lanes` neighbouring keys. All three are powers of two.
//
// Each round merges pairs of sorted runs. Its first stage compares each key of the lower run with
// its mirror image in the upper one, which leaves the lesser keys in the lower run. Each later
// stage compares keys that are half as far apart as in the one before. Only the first `Kept` keys
// of the result are wanted, so a round merges only that many of each run, and drops the greater
// half.
namespace fw {

constexpr int sort_exchange_bytes = 8192;

template <int Threads, int Count, int Kept>
struct BitonicRow {
  template <class Key, int Lanes>
  FW_DEVICE static void sort(Key (&keys)[Lanes]) {
    UNROLL for (int run = 1; run < Lanes; run *= 2) {
      const int merged = run < Kept ? run : Kept;
      orderPairs(keys, run | (merged - 1));
      finishInThread(keys, merged);
    }
    // From here on, runs are counted in threads. The loop stays rolled, which keeps the code short.
    constexpr int live = Lanes < Kept ? Lanes : Kept;
    constexpr int kept_threads = Kept / live;
    NO_UNROLL for (int run = 1; run < Count; run *= 2) {
      const int merged = run < kept_threads ? run : kept_threads;
      exchange<live, true>(keys, run | (merged - 1), run);
      finishAcrossThreads<live>(keys, merged);
    }
    // This lets the compiler drop all that only these places needed.
    UNROLL for (int lane = live; lane < Lanes; ++lane) keys[lane] = 0;
  }

 private:
  /// Orders each key and the one whose lane differs from its own in the bits of `mask`.
  template <class Key, int Lanes>
  FW_DEVICE static void orderPairs(Key (&keys)[Lanes], int mask) {
    UNROLL for (int lane = 0; lane < Lanes; ++lane) {
      const int other = lane ^ mask;
      if (other < lane) continue;
      const Key a = keys[lane];
      const Key b = keys[other];
      keys[lane] = b < a ? b : a;
      keys[other] = b < a ? a : b;
    }
  }

  /// Sorts each bitonic run of `length` lanes.
  template <class Key, int Lanes>
  FW_DEVICE static void finishInThread(Key (&keys)[Lanes], int length) {
    UNROLL for (int distance = Lanes / 2; distance > 0; distance /= 2) {
      if (distance < length) orderPairs(keys, distance);
    }
  }

  /// Sorts each bitonic run that lies in the first `Live` lanes of `threads` threads.
  template <int Live, class Key, int Lanes>
  FW_DEVICE static void finishAcrossThreads(Key (&keys)[Lanes], int threads) {
    NO_UNROLL for (int distance = threads / 2; distance > 0; distance /= 2)
        exchange<Live, false>(keys, distance, distance);
    finishInThread(keys, Live);
  }

  /// Compares the first `Live` keys with those of the thread whose number differs in the bits of
  /// `mask`. The thread without the bit `upper` keeps the lesser of each pair.
  template <int Live, bool Mirrored, class Key, int Lanes>
  FW_DEVICE static void exchange(Key (&keys)[Lanes], int mask, int upper) {
    constexpr int warp_size = 32;
    Key others[Live];
    UNROLL for (int lane = 0; lane < Live; ++lane) others[lane] =
        keys[Mirrored ? Live - 1 - lane : lane];
    if constexpr (Count > warp_size) {
      if (mask >= warp_size) swapBetweenWarps(others, mask);
    }
    if (mask < warp_size) {
      UNROLL for (Key& key : others) key =
          shuffle(key, [&](u32 word) { return wordFromPartner(word, mask); });
    }
    const bool keeps_lesser = (threadNumber() & upper) == 0;
    UNROLL for (int lane = 0; lane < Live; ++lane) {
      if ((others[lane] < keys[lane]) == keeps_lesser) keys[lane] = others[lane];
    }
  }

  /// One buffer serves every exchange of a sort.
  template <class Key>
  FW_DEVICE static Key* slots() {
    __shared__ Key buffer[sort_exchange_bytes / sizeof(Key)];
    return buffer;
  }

  /// The keys pass through shared memory in as many batches as its size takes.
  template <class Key, int Live>
  FW_DEVICE static void swapBetweenWarps(Key (&keys)[Live], int mask) {
    constexpr int room = sort_exchange_bytes / sizeof(Key) / Threads;
    constexpr int batch = room < Live ? room : Live;
    const int thread = threadNumber();
    UNROLL for (int first = 0; first < Live; first += batch) {
      UNROLL for (int i = 0; i < batch; ++i) slots<Key>()[i * Threads + thread] = keys[first + i];
      barrier();
      UNROLL for (int i = 0; i < batch; ++i) keys[first + i] =
          slots<Key>()[i * Threads + (thread ^ mask)];
      barrier();
    }
  }
};

}  // namespace fw
