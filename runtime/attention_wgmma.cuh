// The skeleton of attention with wgmma, for sm_90a.
//
// A block has groups of four warps. The first one or two are its producer, and each other is a
// consumer.
namespace fw {

/// A block that gets several tasks loads one while it finishes another.
template <class T, class Index, class Shape, class Dealer>
class WgmmaAttention {
 public:
  FW_DEVICE explicit WgmmaAttention(const Tasks<Index, Shape>& tasks) : tasks_(tasks) {}

  template <class Query, class Key, class Value, class MaskPieces, class LogitPieces, class Store>
  FW_DEVICE void run(const Sources<Query, Key, Value>& sources, const MaskPieces& mask,
                     const LogitPieces& logits, const Store& store) const {
    using Shared = Stages<T, Index, Shape>;
    constexpr bool by_threads = !is_all_tma<Key> || !(Shape::is_latent || is_all_tma<Value>);
    // In a block of three groups, each starts with 168 registers. In one of two, each has all it
    // can use.
    static_assert(Shape::producers + Shared::consumers <= 3);
    constexpr bool trades_registers = Shape::producers + Shared::consumers == 3;
    // To convert much, a producer must have many loads in flight.
    constexpr bool converts_much = Shape::converts && Shape::parts > 1;
    constexpr int producer_registers = Shape::producers > 1 ? 136
                                       : converts_much      ? 120
                                       : by_threads         ? 88
                                                            : 56;
    constexpr int consumer_registers =
        (3 * 168 - Shape::producers * producer_registers) / Shared::consumers;
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    static_assert(sizeof(Shared::queries) + sizeof(Shared::keys) + sizeof(Shared::value_bytes) >=
                  dealer_scratch_bytes);
    if (threadNumber() == 0) Shared::get().open(by_threads);
    Dealer dealer(tasks_, mask.hides_all, &Shared::get(), Shared::get().stretch);
    Task<Index, Shape> task;
    // The tiles take the place of the dealer's scratch.
    shareWithEngines();
    barrier();
    const int group = wordFromLane(threadNumber() / group_threads, 0);
    if (group < Shape::producers) {
      if constexpr (trades_registers) lowerRegistersTo<producer_registers>();
      Producer<T, Index, Shape, by_threads> producer;
      NO_UNROLL while (dealer.next(task, false)) producer.run(task, sources, mask);
      awaitCopies();
    } else {
      if constexpr (trades_registers) raiseRegistersTo<consumer_registers>();
      Consumer<T, Index, Shape, by_threads> consumer(group - Shape::producers);
      NO_UNROLL while (dealer.next(task, true)) consumer.run(task, logits, store);
    }
  }

 private:
  Tasks<Index, Shape> tasks_;
};

}  // namespace fw
