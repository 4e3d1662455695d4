// Attention's warp-specialized main loop with wgmma and TMA, for sm_90a.
//
// Grid: a tile scheduler gives each block one task or several (tile_schedulers.cuh). A block has up
// to three warpgroups. The first one or two are the producer, which loads, and each other one is a
// consumer, which computes 64 queries. The producer runs ahead, also into the block's next task.
//
// Algebra, for each tile t of keys K and values V that the mask does not hide:
//
//     S = Q K^T;   P = weights of logits(S);   O = O * correction + P V      (online_softmax.cuh)
//
// Timeline. Q, K and V each pass through a Pipeline (pipeline.cuh). "Acquire" is the producer's
// wait for an empty buffer, and "commit" its arrival on the full barrier, which completes once the
// copies have landed too. "Wait for" and "release" are a consumer's two operations. A buffer is
// empty again when all the consumers that read it have released it.
//
//   Producer
//     P1  once a task: acquire Q; load it; name the first tile; commit Q
//     P2  acquire K(t); load it; name tile t + 1, or say that there is none; commit K(t)
//     P3  acquire V(t); load it
//     P4  commit V(t)
//   Consumer
//     C1  once a task: wait for Q, and read which tile is first
//     C2  wait for K(t); issue S(t)
//     C3  issue O += P(t - 1) V(t - 1)
//     C4  wait until S(t) is done; release K(t), and after the last tile Q
//     C5  softmax of S(t), while the product of C3 runs; wait for V(t)
//     C6  wait until the product of C3 is done; release V(t - 1); rescale O
//     C7  after the last tile: O += P(t) V(t); release V(t); run the epilogue
//
// Two consumers do not synchronize with each other. The products of one fill the tensor cores
// during the softmax of the other. In a latent cache V is the first columns of K, and there is no V
// pipeline: P3 falls away, K(t) is committed in P4, and it is released in C6 instead of C4.
//
// With two column parts. The O of a wide latent cache does not fit one warpgroup's registers, so
// two consumers share the same 64 queries. The *leader* computes S and P, and O's high columns. The
// *follower* gets P through shared memory, and computes O's low columns. Few such tiles fit shared
// memory, so each comes in two halves that are released separately: `high` in P2, and `low` in P3.
//
//   Leader, once it has S(t)
//     L1  softmax of S(t)
//     L2  acquire the weight buffer; write P(t) and the statistics; commit it; rescale O
//     L3  issue O += P(t) high(t)
//     L4  wait for high(t + 1), and issue its part of S(t + 1); when L3 is done, release high(t)
//     L5  wait for low(t + 1), and finish S(t + 1); release low(t + 1)
//     L6  arrive on `scored`
//   Follower
//     F1  wait for low(t) and for the weight buffer; read P(t); rescale O
//     F2  wait for `scored`, unless t is the last tile
//     F3  release the weight buffer
//     F4  O += P(t) low(t); release low(t)
//
// L6 and F2 *defer* the follower's product until the leader's next softmax, when the tensor cores
// would be idle. F3 must not come before F2. The leader could otherwise pass L2 and L6 once more,
// and `scored` would be two phases ahead of the follower, which its parity cannot tell from none.
// A producer that converts its tiles sends them whole, through the K pipeline. Both consumers then
// release a tile after their product with it, and nothing is deferred.
namespace fw {

template <class T, class Index, class Shape, class TileScheduler>
class WgmmaAttention {
 public:
  FW_DEVICE explicit WgmmaAttention(const Tasks<Index, Shape>& tasks) : tasks_(tasks) {}

  template <class Query, class Key, class Value, class MaskPieces, class LogitPieces,
            class Epilogue>
  FW_DEVICE void run(const Query& query, const Key& key, const Value& value, const MaskPieces& mask,
                     const LogitPieces& logits, const Epilogue& epilogue) const {
    constexpr bool threads_write =
        !is_always_tma<Key> || !(Shape::is_latent || is_always_tma<Value>);
    constexpr int producer_registers = producerRegisters(threads_write);
    constexpr int consumer_registers =
        (3 * launch_registers - Shape::producers * producer_registers) / Shared::consumers;
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    static_assert(sizeof(Shared::queries) + sizeof(Shared::keys) + sizeof(Shared::value_bytes) >=
                  scheduler_scratch_bytes);

    if (threadNumber() == 0) Shared::get().init(threads_write);
    // The scheduler's scratch is the memory of the tiles. The fence orders its writes, and the
    // barriers' initialization, before TMA's.
    TileScheduler scheduler(tasks_, mask.hides_all, &Shared::get(), Shared::get().share);
    Task<Index, Shape> task;
    fenceAsyncProxy();
    barrier();

    // The shuffle tells the compiler that a warp does not diverge here.
    const int warpgroup = wordFromLane(threadNumber() / warpgroup_threads, 0);
    if (warpgroup < Shape::producers) {
      if constexpr (reallocates_registers) lowerRegistersTo<producer_registers>();
      AttentionProducer<T, Index, Shape, threads_write> producer;
      NO_UNROLL while (scheduler.next(task, false)) producer.run(task, query, key, value, mask);
      cpAsyncWaitAll();
    } else {
      if constexpr (reallocates_registers) raiseRegistersTo<consumer_registers>();
      AttentionConsumer<T, Index, Shape, threads_write> consumer(warpgroup - Shape::producers);
      NO_UNROLL while (scheduler.next(task, true)) consumer.run(task, logits, epilogue);
    }
  }

 private:
  using Shared = AttentionSharedMemory<T, Index, Shape>;

  // Three warpgroups start with 168 registers a thread, and the producer then gives some of its
  // registers to the consumers. Two warpgroups start with all that a thread can have.
  static_assert(Shape::producers + Shared::consumers <= 3);
  static constexpr bool reallocates_registers = Shape::producers + Shared::consumers == 3;
  static constexpr int launch_registers = 168;

  /// The more a producer converts, the more loads it must keep in flight.
  FW_DEVICE static constexpr int producerRegisters(bool threads_write) {
    if (Shape::producers > 1) return 136;
    if (Shape::converts && Shape::column_parts > 1) return 120;
    return threads_write ? 88 : 56;
  }

  Tasks<Index, Shape> tasks_;
};

}  // namespace fw
