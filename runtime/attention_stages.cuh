// The shared memory through which the wgmma skeleton's producer and consumers pass their tiles.
namespace fw {

/// Hands a ring of buffers from a group that fills them to groups that use them. All count the
/// items.
template <int Stages>
struct Channel {
  Signal filled[Stages], freed[Stages];

  /// These count the arrivals for an item.
  FW_DEVICE void open(int to_fill, int to_free) {
    for (Signal& signal : filled) signal.open(to_fill);
    for (Signal& signal : freed) signal.open(to_free);
  }
  FW_DEVICE Signal& filling(u32 item) { return filled[item % Stages]; }
  FW_DEVICE Signal& freeing(u32 item) { return freed[item % Stages]; }
  FW_DEVICE void awaitRoom(u32 item) { freeing(item).await(item / Stages + 1); }
  FW_DEVICE void await(u32 item) { filling(item).await(item / Stages); }
};

/// A block's shared memory, as src/schedule/attention.cpp counts it.
template <class T, class Index, class Shape>
struct Stages {
  static constexpr u32 count = Shape::stages;
  static constexpr int consumers = Shape::rows / 64 * Shape::parts;
  static constexpr int producer_threads = Shape::producers * group_threads;
  using Queries = SwizzledTile<T, Shape::rows, Shape::depth>;
  using Keys = SwizzledTile<T, Shape::keys, Shape::depth>;
  using Values = SwizzledTile<T, Shape::keys, Shape::is_latent ? Shape::depth : Shape::width>;

  /// The chunks of a tile's low piece, which comes by the values' channel. A producer that converts
  /// takes a whole tile, since it would wait for memory once for each piece.
  static constexpr int low_chunks =
      Shape::parts > 1 && !Shape::converts ? (Shape::width + 127) / 128 : 0;
  static constexpr bool has_value_channel = !Shape::is_latent || low_chunks > 0;

  Queries queries[Shape::query_stages];
  Keys keys[count];
  char value_bytes[Shape::is_latent ? 16 : count * sizeof(Values)];
  /// What each thread of the lead tells its twin: its statistics, its weights, and if more follow.
  static constexpr int twins = Shape::parts > 1 ? group_threads : 1;
  Packet<16> handed[Shape::parts > 1 ? 1 + Shape::keys / 16 : 1][twins];
  bool has_more[twins];
  /// The queries come with a task's first tile, and each tile of keys with the next.
  KeyTile<Index> first_tiles[Shape::query_stages], next_tiles[count], no_tile;
  Channel<Shape::query_stages> query_channel;
  Channel<1> weight_channel;
  Channel<count> key_channel, value_channel;
  /// The lead has the scores of a tile that is not its task's first.
  Signal scored;
  Stretch stretch;

  FW_DEVICE static Stages& get() { return *reinterpret_cast<Stages*>(swizzledShared()); }
  FW_DEVICE Values& values(u32 item) {
    void* first = Shape::is_latent ? static_cast<void*>(keys) : value_bytes;
    return static_cast<Values*>(first)[item % count];
  }
  /// The one by which a tile's last piece comes.
  FW_DEVICE Channel<count>& valueChannel() {
    return has_value_channel ? value_channel : key_channel;
  }
  /// Mostly one lane arrives for its warp. For the weights each does, since compute-sanitizer
  /// orders only the plain accesses of the lane that arrives.
  FW_DEVICE void open(bool threads_write) {
    const int to_load = producer_threads / 32 + (threads_write ? producer_threads : 0);
    query_channel.open(producer_threads / 32 + producer_threads, consumers * group_warps);
    weight_channel.open(group_threads, group_threads);
    key_channel.open(to_load, (low_chunks > 0 ? 1 : consumers) * group_warps);
    value_channel.open(to_load, consumers * group_warps);
    scored.open(group_warps);
    no_tile = {};
  }
};

}  // namespace fw
