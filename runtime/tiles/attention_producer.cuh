// The producer of attention's wgmma main loop. It finds the tiles that the mask does not hide, and
// loads them. Its steps P1 to P4 are those of the timeline in attention_wgmma.cuh.
namespace fw {

/// A tile whose rows have been located, so that its loads can start.
template <class Index, class KeyLoader, class ValueLoader>
struct LocatedTile {
  StreamTile<Index> tile;
  KeyLoader keys;
  ValueLoader values;
};
template <class Index, class... Loaders>
LocatedTile(StreamTile<Index>, Loaders...) -> LocatedTile<Index, Loaders...>;

/// `ThreadsWrite` says that threads, and not only TMA, may write the keys or the values.
template <class T, class Index, class Shape, bool ThreadsWrite>
class AttentionProducer {
 public:
  template <class Query, class Key, class Value, class MaskPieces>
  FW_DEVICE void run(const Task<Index, Shape>& task, const Query& query, const Key& key,
                     const Value& value, const MaskPieces& mask) {
    TileFinder<Shared::producer_threads, Index, Shape, MaskPieces> finder(task, mask, thread_);
    const StreamTile<Index> first = finder.next();
    sendQueries(task, first, query);
    if (!first.exists()) return;
    // Past the last tile, this locates a stand-in that is never loaded. A branch in its place would
    // keep the compiler from issuing the loads of the gather indices early.
    const auto locate = [&](StreamTile<Index> tile, StreamTile<Index> stand_in) {
      const StreamTile<Index> used = tile.exists() ? tile : stand_in;
      return LocatedTile{tile, loaderOf(rowsOf<Keys>(task, used), key),
                         loaderOf(rowsOf<Values>(task, used), value)};
    };
    auto current = locate(first, first);
    if constexpr (Shape::converts) {
      // Rows are located, and prefetched, two tiles ahead. They are then in L2 in time, and the
      // wait for their gather indices overlaps the conversion of the current tile.
      for (auto next = locate(finder.next(), first); current.tile.exists();) {
        const StreamTile<Index> third = finder.next();
        startTile(current, next.tile, key, value);
        const auto located = locate(third, current.tile);
        finishTile();
        current = next;
        next = located;
      }
    } else {
      while (current.tile.exists()) {
        const StreamTile<Index> next = finder.next();
        startTile(current, next, key, value);
        finishTile();
        current = locate(next, current.tile);
      }
    }
  }

 private:
  using Shared = AttentionSharedMemory<T, Index, Shape>;
  using Keys = typename Shared::Keys;
  using Values = typename Shared::Values;
  /// This holds the keys back until the values' buffer is free, which a third stage makes up for.
  static constexpr bool loads_both_at_once =
      Shape::converts && !Shape::is_latent && Shape::stages > 2;
  template <class Tile>
  using Rows = TileRows<Shared::producer_threads, Tile, Index>;

  template <class Tile>
  FW_DEVICE Rows<Tile> rowsOf(const Task<Index, Shape>& task, StreamTile<Index> tile) const {
    return {thread_, task.batch, tile.start, task.stream_length};
  }

  /// Step P1. A task without tiles loads no queries, but its consumers must still learn of it.
  template <class Query>
  FW_DEVICE void sendQueries(const Task<Index, Shape>& task, StreamTile<Index> first_tile,
                             const Query& query) {
    const u32 stage = tasks_ % Shape::resident_stages;
    if (first_tile.exists()) {
      const Rows<typename Shared::Queries> rows{thread_, task.batch, task.first_row, task.rows};
      fill(shared_.queries[stage], shared_.query_pipeline, tasks_, loaderOf(rows, query), query);
    } else {
      shared_.query_pipeline.waitUntilEmpty(tasks_);
    }
    if (thread_ == 0) shared_.names.first[stage] = first_tile;
    shared_.query_pipeline.template commitLoads<true>(tasks_++);
  }

  /// Steps P2 and P3.
  template <class Located, class Key, class Value>
  FW_DEVICE void startTile(const Located& located, StreamTile<Index> next, const Key& key,
                           const Value& value) {
    Keys& keys = shared_.keys[tiles_ % Shared::stages];
    if constexpr (loads_both_at_once) return startBoth(located, next, key, value);
    fill<Shared::low_chunks>(keys, shared_.key_pipeline, tiles_, located.keys, key);
    if (thread_ == 0) shared_.names.next[tiles_ % Shared::stages] = next;
    if (Shared::has_value_pipeline) shared_.key_pipeline.template commitLoads<ThreadsWrite>(tiles_);
    if constexpr (Shared::low_chunks > 0)
      fill<0, Shared::low_chunks>(keys, shared_.value_pipeline, tiles_, located.keys, key);
    else if constexpr (!Shape::is_latent)
      fill(shared_.values(tiles_), shared_.value_pipeline, tiles_, located.values, value);
  }

  /// The same with no barrier between the keys and the values, whose loads then wait together.
  template <class Located, class Key, class Value>
  FW_DEVICE void startBoth(const Located& located, StreamTile<Index> next, const Key& key,
                           const Value& value) {
    shared_.value_pipeline.waitUntilEmpty(tiles_);
    fill(shared_.keys[tiles_ % Shared::stages], shared_.key_pipeline, tiles_, located.keys, key);
    located.values.template load<0, Values::chunks>(shared_.values(tiles_), value,
                                                    shared_.value_pipeline.fullBarrier(tiles_));
    if (thread_ == 0) shared_.names.next[tiles_ % Shared::stages] = next;
    shared_.key_pipeline.template commitLoads<ThreadsWrite>(tiles_);
  }

  /// Step P4.
  FW_DEVICE void finishTile() {
    shared_.lastPipeline().template commitLoads<ThreadsWrite>(tiles_++);
  }

  /// Waits for the buffer, and starts to load its chunks from `From` up to `To`. A `To` of 0 stands
  /// for the end of the tile.
  template <int From = 0, int To = 0, class Tile, class Ring, class Loader, class Operand>
  FW_DEVICE static void fill(Tile& tile, Ring& pipeline, u32 item, const Loader& loader,
                             const Operand& operand) {
    constexpr int end = To > 0 ? To : Tile::chunks;
    pipeline.waitUntilEmpty(item);
    loader.template load<From, end>(tile, operand, pipeline.fullBarrier(item));
  }

  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(Shared::producer_threads);
  /// The items of the pipelines: how many tasks and tiles the block has had so far.
  u32 tasks_ = 0, tiles_ = 0;
};

}  // namespace fw
