// The mbarriers with which producer warps hand buffers in shared memory to consumer warps.
namespace fw {

constexpr int warpgroup_threads = 128;
constexpr int warpgroup_warps = 4;

/// The barriers of a ring of Stages buffers. Each side counts the items for itself, from 0, and
/// item i goes through buffer i % Stages:
///
///     producer: waitUntilEmpty(i); fill the buffer; arrive on fullBarrier(i)
///     consumer: waitUntilFull(i);  use the buffer;  arrive on emptyBarrier(i), which releases it
template <int Stages>
struct Pipeline {
  MBarrier full[Stages], empty[Stages];

  /// Takes the numbers of arrivals that make a buffer full, and empty again.
  FW_DEVICE void init(int arrivals_to_fill, int arrivals_to_empty) {
    for (MBarrier& mbarrier : full) mbarrier.init(arrivals_to_fill);
    for (MBarrier& mbarrier : empty) mbarrier.init(arrivals_to_empty);
  }
  FW_DEVICE MBarrier& fullBarrier(u32 item) { return full[item % Stages]; }
  FW_DEVICE MBarrier& emptyBarrier(u32 item) { return empty[item % Stages]; }
  /// Waits for the release of the item that had the buffer one round earlier. In the first round,
  /// that is the parity of the phase before a new barrier's first, which counts as complete.
  FW_DEVICE void waitUntilEmpty(u32 item) { emptyBarrier(item).wait(item / Stages + 1); }
  FW_DEVICE void waitUntilFull(u32 item) { fullBarrier(item).wait(item / Stages); }
  /// The arrivals of a warp that has started to load the item.
  template <bool MayHaveUsedCpAsync>
  FW_DEVICE void commitLoads(u32 item) {
    if (MayHaveUsedCpAsync) fullBarrier(item).arriveAfterCpAsync();
    fullBarrier(item).arriveForWarp();
  }
};

}  // namespace fw
