// The producer of the wgmma skeleton: it finds the tiles that are not hidden, and loads them.
namespace fw {

/// A tile with its loaders.
template <class Index, class KeyLoader, class ValueLoader>
struct Prepared {
  KeyTile<Index> tile;
  KeyLoader keys;
  ValueLoader values;
};
template <class Index, class... Loaders>
Prepared(KeyTile<Index>, Loaders...) -> Prepared<Index, Loaders...>;

/// `ThreadsWrite` says that threads, and not only TMA, may write the keys or the values.
template <class T, class Index, class Shape, bool ThreadsWrite>
class Producer {
 public:
  template <class SourcePieces, class MaskPieces>
  FW_DEVICE void run(const Task<Index, Shape>& task, const SourcePieces& sources,
                     const MaskPieces& mask) {
    TileFinder<Shared::producer_threads, Index, Shape, MaskPieces> finder(task, mask, thread_);
    const KeyTile<Index> first = finder.next();
    sendQueries(task, first, sources.query);
    if (!first.exists()) return;
    // After the last tile it uses a stand-in, since no load could be moved ahead of a branch.
    const auto prepare = [&](KeyTile<Index> tile, KeyTile<Index> stand_in) {
      const KeyTile<Index> used = tile.exists() ? tile : stand_in;
      return Prepared{tile, loaderOf(rowsOf<Keys>(task, used), sources.key),
                      loaderOf(rowsOf<Values>(task, used), sources.value)};
    };
    auto now = prepare(first, first);
    if constexpr (Shape::converts) {
      // Rows are picked two tiles ahead. They are then in L2 in time, and the wait for the picks
      // overlaps a conversion.
      for (auto next = prepare(finder.next(), first); now.tile.exists();) {
        const KeyTile<Index> third = finder.next();
        startTile(now, next.tile, sources);
        const auto prepared = prepare(third, now.tile);
        finishTile();
        now = next;
        next = prepared;
      }
    } else {
      while (now.tile.exists()) {
        const KeyTile<Index> next = finder.next();
        startTile(now, next, sources);
        finishTile();
        now = prepare(next, now.tile);
      }
    }
  }

 private:
  using Shared = Stages<T, Index, Shape>;
  using Keys = typename Shared::Keys;
  using Values = typename Shared::Values;
  template <class Tile>
  using Rows = TileRows<Shared::producer_threads, Tile, Index>;

  template <class Tile>
  FW_DEVICE Rows<Tile> rowsOf(const Task<Index, Shape>& task, KeyTile<Index> tile) const {
    return {thread_, task.batch, tile.first_key, task.keys};
  }

  /// Fills all its pieces, and sends all but the last.
  template <class Loaders, class SourcePieces>
  FW_DEVICE void startTile(const Loaders& loaders, KeyTile<Index> next,
                           const SourcePieces& sources) {
    Keys& keys = shared_.keys[tiles_ % Shared::count];
    fill<Shared::low_chunks>(keys, shared_.key_channel, tiles_, loaders.keys, sources.key);
    if (thread_ == 0) shared_.next_tiles[tiles_ % Shared::count] = next;
    if (Shared::has_value_channel) send<ThreadsWrite>(shared_.key_channel.filling(tiles_));
    if constexpr (Shared::low_chunks > 0)
      fill<0, Shared::low_chunks>(keys, shared_.value_channel, tiles_, loaders.keys, sources.key);
    else if constexpr (!Shape::is_latent)
      fill(shared_.values(tiles_), shared_.value_channel, tiles_, loaders.values, sources.value);
  }
  FW_DEVICE void finishTile() { send<ThreadsWrite>(shared_.valueChannel().filling(tiles_++)); }

  template <class Source>
  FW_DEVICE void sendQueries(const Task<Index, Shape>& task, KeyTile<Index> first_tile,
                             const Source& source) {
    const u32 stage = tasks_ % Shape::query_stages;
    if (first_tile.exists()) {
      const Rows<typename Shared::Queries> rows{thread_, task.batch, task.first_row, task.rows};
      fill(shared_.queries[stage], shared_.query_channel, tasks_, loaderOf(rows, source), source);
    } else {
      shared_.query_channel.awaitRoom(tasks_);
    }
    if (thread_ == 0) shared_.first_tiles[stage] = first_tile;
    send<true>(shared_.query_channel.filling(tasks_++));
  }

  template <bool MayHaveCopied>
  FW_DEVICE static void send(Signal& filling) {
    if (MayHaveCopied) filling.arriveAfterCopies();
    filling.arrive();
  }

  /// The chunks from `From` up to `To`, or to the last.
  template <int From = 0, int To = 0, class Tile, class Ring, class Loader, class Source>
  FW_DEVICE static void fill(Tile& tile, Ring& channel, u32 item, const Loader& loader,
                             const Source& source) {
    channel.awaitRoom(item);
    loader.template load<From, (To > 0 ? To : Tile::chunks)>(tile, source, channel.filling(item));
  }

  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(Shared::producer_threads);
  /// Of the block, so far.
  u32 tasks_ = 0, tiles_ = 0;
};

}  // namespace fw
