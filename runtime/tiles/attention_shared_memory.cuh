// The buffers and mbarriers of attention's wgmma main loop. attention_wgmma.cuh has the timeline.
namespace fw {

/// A block's shared memory. `sharedBytes` in src/schedule/main_loops.cpp counts this layout.
template <class T, class Index, class Shape>
struct AttentionSharedMemory {
  static constexpr u32 stages = Shape::stages;
  static constexpr int consumers = Shape::rows / 64 * Shape::column_parts;
  static constexpr int producer_threads = Shape::producers * warpgroup_threads;
  using Queries = SwizzledTile<T, Shape::rows, Shape::depth>;
  using Keys = SwizzledTile<T, Shape::stream_tile, Shape::depth>;
  using Values =
      SwizzledTile<T, Shape::stream_tile, Shape::is_latent ? Shape::depth : Shape::width>;

  /// With two column parts, a latent tile comes in two halves. These first chunks are its low half,
  /// which goes through the value pipeline, and the rest go through the key pipeline. A producer
  /// that converts sends whole tiles instead, since it would wait for memory once for each half.
  static constexpr int low_chunks =
      Shape::column_parts > 1 && !Shape::converts ? (Shape::width + 127) / 128 : 0;
  static constexpr bool has_value_pipeline = !Shape::is_latent || low_chunks > 0;

  Queries queries[Shape::resident_stages];
  Keys keys[stages];
  /// A ring of Values. A latent cache has its values in `keys`.
  char value_bytes[Shape::is_latent ? 16 : stages * sizeof(Values)];

  // What thread i of the leader passes to thread i of the follower, through `weight_pipeline`.
  static constexpr int follower_threads = Shape::column_parts > 1 ? warpgroup_threads : 1;
  /// The first packet has the softmax's statistics, and the others have the weights.
  Packet<16> handed[Shape::column_parts > 1 ? 1 + Shape::stream_tile / 16 : 1][follower_threads];
  bool has_more_tiles[follower_threads];

  /// A tile is named along with the keys of the one before it.
  TileNames<Index, Shape> names;
  Pipeline<Shape::resident_stages> query_pipeline;
  Pipeline<1> weight_pipeline;
  Pipeline<stages> key_pipeline, value_pipeline;
  /// If the follower defers, this completes a phase whenever the leader has the scores of a tile
  /// that is not its task's first.
  MBarrier scored;
  BlockShare share;

  FW_DEVICE static AttentionSharedMemory& get() {
    return *reinterpret_cast<AttentionSharedMemory*>(swizzledShared());
  }
  FW_DEVICE Values& values(u32 item) {
    void* first = Shape::is_latent ? static_cast<void*>(keys) : value_bytes;
    return static_cast<Values*>(first)[item % stages];
  }
  /// The pipeline that brings the last part of a tile, and that the product P V releases.
  FW_DEVICE Pipeline<stages>& lastPipeline() {
    return has_value_pipeline ? value_pipeline : key_pipeline;
  }

  /// Sets the number of arrivals of each barrier. `threads_write` says that threads, and not only
  /// TMA, may write keys or values.
  FW_DEVICE void init(bool threads_write) {
    // Each producer warp arrives once. Where threads write, each of them also arrives when its
    // cp.async copies have landed. Threads always write the queries.
    constexpr int producer_warps = producer_threads / 32;
    const int to_fill = producer_warps + (threads_write ? producer_threads : 0);
    // Each warp that reads a buffer releases it once. Only the leader reads a high half.
    constexpr int consumer_warps = consumers * warpgroup_warps;
    query_pipeline.init(producer_warps + producer_threads, consumer_warps);
    // For the weights each thread arrives. compute-sanitizer orders only the plain accesses of a
    // thread that arrives itself, and would report a race for the others.
    weight_pipeline.init(warpgroup_threads, warpgroup_threads);
    key_pipeline.init(to_fill, low_chunks > 0 ? warpgroup_warps : consumer_warps);
    value_pipeline.init(to_fill, consumer_warps);
    scored.init(warpgroup_warps);
    names.none = {};
  }
};

}  // namespace fw
