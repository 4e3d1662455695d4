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
// The loop has four variants. In a latent cache, V is the first columns of K. If its O does not fit
// one warpgroup's registers, O is cut into two column parts, each with its own consumer: a
// *leader* and a *follower*.
//
//   Variant       Column parts  The K pipeline carries  The V pipeline carries
//   Separate      1             K                       V
//   Latent        1             the whole tile          nothing
//   Halves        2             the tile's high half    the tile's low half
//   Whole tiles   2             the whole tile          nothing
//
// Barriers. A Pipeline (pipeline.cuh) is a ring of buffers, each with a full and an empty mbarrier.
// The writer *acquires* a buffer by waiting on its empty barrier, and *commits* it by arriving on
// its full barrier. A reader *waits for* the full barrier, and *releases* the buffer by arriving on
// the empty one. AttentionSharedMemory::init sets these counts, in which a warp arrives once:
//
//   Pipeline  Buffers          Arrivals that fill a buffer       Arrivals that empty it
//   Q         resident_stages  the producer's warps and threads  all consumers' warps
//   K         stages           the producer's warps (see below)  all consumers' warps, but with
//                                                                halves only the leader's 4
//   V         stages           the same as for K                 all consumers' warps
//   Weights   1                the leader's 128 threads          the follower's 128 threads
//
// A full barrier also waits for the copies. It counts TMA's bytes, and a producer thread arrives
// when its cp.async copies have landed. So the threads count for K and V too, unless only TMA ever
// loads them. The only other mbarrier is `scored`, on which the leader's 4 warps arrive.
//
// Timeline. Only the producer searches the mask for tiles. It *names* each tile to the consumers by
// writing its position to shared memory, under the same barriers as the buffer that it has just
// acquired. Below, t + 1 is the next tile that is not hidden. With one column part:
//
//   Producer
//     P1  once a task: acquire Q; load it; name the first tile; commit Q
//     P2  acquire K(t); load it; name tile t + 1, or say that there is none; commit K(t)
//     P3  acquire V(t); load it. A producer that converts its tiles, and has three stages or more,
//         does this before it commits K(t)
//     P4  commit V(t). A producer that converts its tiles first locates the rows of tile t + 2
//   Consumer
//     C1  once a task: wait for Q, and read which tile is first. If there is none, release Q
//     C2  wait for K(t); issue S(t)
//     C3  unless t is the first tile, issue O += P(t - 1) V(t - 1)
//     C4  read which tile is next; wait until S(t) is done; release K(t), and after the last tile Q
//     C5  softmax of S(t), while the product of C3 runs; wait for V(t)
//     C6  unless t is the first tile: wait for the product of C3; release V(t - 1); rescale O
//     C7  after the last tile: O += P(t) V(t); release V(t); run the epilogue
//
// Two consumers never wait for each other, though the slower one holds up the producer. The
// products of one fill the tensor cores during the softmax of the other. Where the V pipeline
// carries nothing, P3 falls away and K(t) is committed in P4. It is then released where V(t) would
// be, instead of in C4.
//
// With two column parts, both consumers have the same 64 queries. The leader computes S and P,
// and O's high columns. The follower gets P through the weight buffer, and computes O's low
// columns. Few such tiles fit shared memory, so each comes in two halves that are released
// separately: `high` in place of K in P2, and `low` in place of V in P3. Both consumers do C1, and
// the follower, which does not read the queries, releases Q there.
//
//   Leader, which gets the first tile's S as in L4 and L5
//     L1  softmax of S(t)
//     L2  acquire the weight buffer; write P(t), the statistics and whether t is the last tile;
//         commit it; rescale O
//     L3  issue O += P(t) high(t). After the last tile, wait for that, release high(t) and stop
//     L4  wait for high(t + 1), and issue its part of S(t + 1); when L3 is done, release high(t)
//     L5  wait for low(t + 1), and finish S(t + 1); release low(t + 1), and after the last tile Q
//     L6  if the follower defers, arrive on `scored`
//   Follower
//     F1  wait for low(t) and for the weight buffer; read P(t); rescale O
//     F2  if it defers, and t is not the last tile, wait for `scored`
//     F3  release the weight buffer
//     F4  O += P(t) low(t); release low(t)
//
// L6 and F2 *defer* the follower's product until the leader's next softmax, when the tensor cores
// would be idle. The follower defers only with halves, and only if the batch has more than 32 rows.
// A producer that converts its tiles sends them whole. Each consumer then releases a tile after its
// product with it, and the leader does so before it waits for the next tile.
//
// Why no buffer is overwritten in use. A reader releases a buffer only when the wgmmas that read it
// are done, and the writer acquires it only when all its readers have released it. Each side waits
// on one barrier of a pair before it arrives on the other, so neither gets two phases ahead, which
// a barrier's parity could not tell from none. `scored` has no such partner, and so F3 must not
// come before F2. The leader could otherwise pass L2 and L6 once more before the follower's wait.
//
// Why nothing deadlocks. All warps go through the same tasks and tiles in the same order, except
// that an idle task (tasks.cuh) touches no barrier. The producer commits all of a tile before it
// acquires a buffer for the next. Releasing tile t may have to wait for tile t + 1 (in C2, C5, L4,
// and through L5 in F2), but never for a later one. So two stages are enough, and `whyInvalid`
// allows no fewer. Q needs only one, since its release waits for nothing of the next task.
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
