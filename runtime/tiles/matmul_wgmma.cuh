// The warp-specialized main loop for matmuls with wgmma and TMA, for sm_90a.
//
// Grid: persistent. Each SM has one block, and the clusters take the tasks of matmul_tasks.cuh in
// turns. A cluster of two has two tiles with the same columns, and so the same right operand. Each
// of its blocks loads half of that operand, and TMA multicasts it to both.
//
// Algebra, for each tile:
//
//     sums = sum over the steps k of left(k) right(k);   tile = round(sums + bias); epilogue(tile)
//
// A block has three roles, which work on up to three tiles at once:
//
//   Warpgroups  Role      Work
//   1 or 2      epilogue  The generated code, on the tile that the consumers finished last
//   1 or 2      consumer  The products of 64 rows each
//   1           producer  Its first warp loads the operands, and its second the biases
//
// If the rows of the left operand are gathered, all four warps of the producer copy them.
//
// So the tensor cores pause only while the consumers store their sums to shared memory. The
// epilogue has the block's first threads, since its reductions number their threads from 0.
//
// Barriers. Each Pipeline (pipeline.cuh) has the counts below. Threads that access a buffer
// themselves each arrive, since compute-sanitizer does not see that one lane arrives for its warp.
//
//   Pipeline  Buffers  Arrivals that fill a buffer    Arrivals that empty it
//   operands  stages   the producer, and TMA's bytes  the consumers' warps of the whole cluster
//                      and any threads that gather
//   biases    2        the threads that load them     the consumers' threads
//   product   1        the consumers' threads         the epilogue's threads
//
// Timeline, for each tile:
//
//   Producer
//     P1  for each step: acquire a stage; announce all its bytes; start this block's copies
//     P2  after the last tile: acquire every stage once more
//   Consumer
//     C1  for each step: wait for its stage; multiply; release the stage in every block of the
//         cluster
//     C2  wait for the biases; acquire the product; store the sums; commit it; release the biases
//   Epilogue
//     E1  load what all rows share; wait for the product
//     E2  compute and store the results; release the product
//
// The epilogue writes to shared memory only in E2. By then all its warps have left the tile before.
//
// A consumer waits for its wgmmas in each step, while the other's keep the tensor cores busy.
// Issuing the next step first would hold each stage for longer, and three stages are then too few.
//
// A stage is acquired only when both blocks have released it, so a multicast never overwrites what
// the other block still reads. The other block's bytes may land before this one has announced them.
// That is harmless, since the phase also needs this block's own arrival. P2 keeps a block alive
// until the other can no longer arrive on its barriers.
namespace fw {

struct TmaMatrix {
  const TensorMap* map;
  bool has_batches;

  /// Only a GatheredMatrix has rows to look up.
  FW_DEVICE int rowsOf(MatmulTask) const { return 0; }

  /// Loads the chunk that starts at this row or column, for every block of a cluster of Blocks.
  template <bool IsDepthMajor, int Blocks>
  FW_DEVICE void load(Chunk& to, MatmulTask task, i32 first, i32 step, MBarrier& mbarrier) const {
    const i32 depth = task.first_depth + step * Chunk::lines;
    const i32 at[] = {IsDepthMajor ? depth : first, IsDepthMajor ? first : depth,
                      has_batches ? task.batch : 0, 0, 0};
    if constexpr (Blocks == 1)
      tmaLoad(&to, *map, at, false, mbarrier);
    else
      tmaMulticast<Blocks>(&to, *map, at, mbarrier);
  }
};

/// The epilogue calls this before it reads its tile, which is the block's number `turn`.
struct AwaitConsumers {
  Pipeline<1>& product;
  u32 turn;

  FW_DEVICE void operator()() const { product.waitUntilFull(turn); }
};

template <class Shape>
class WgmmaMatmul {
 public:
  using Tasks = typename Shape::Tasks;

  /// `scales` is the BlockScales of matmul_scales.cuh, or nullptr.
  template <class Left, class Panels, class Scales, class Epilogue>
  FW_DEVICE static void run(const Tasks& tasks, const Left& left, const Panels& panels,
                            const Scales& scales, const Epilogue& epilogue) {
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    if (threadNumber() == 0) initBarriers();
    fenceAsyncProxy();
    barrier();
    if constexpr (Shape::multicast > 1) {
      joinCluster();
      awaitCluster();
    }

    // The shuffle tells the compiler that a warp does not diverge here.
    const int warp = wordFromLane(threadNumber() / 32, 0);
    if (warp < epilogue_warps) {
      takeRegisters<Shape::epilogue_registers>();
      runEpilogues(tasks, epilogue);
    } else if (warp < first_producer_warp) {
      takeRegisters<Shape::consumer_registers>();
      consume(tasks, panels, scales, warp - epilogue_warps);
    } else {
      takeRegisters<Shape::producer_registers>();
      const bool uses_tma = warp == first_producer_warp;
      if (uses_tma || Shape::gathers_rows) produceOperands(tasks, left, panels, uses_tma);
      if (warp == first_producer_warp + 1 && Shape::has_bias) produceBiases(tasks, panels);
    }
  }

 private:
  using Stage = MatmulStage<Shape>;
  static constexpr bool is_fp8 = sizeof(typename Shape::Left) == 1 && !Shape::multiplies_integers;
  static constexpr int epilogue_warps = Shape::epilogue_threads / 32;
  static constexpr int consumer_warps = Shape::rows / 16;
  static constexpr int first_producer_warp = epilogue_warps + consumer_warps;

  /// src/schedule/matmul_loops.cpp counts its bytes.
  struct Shared {
    Stage stages[Shape::stages];
    ProductTile<Shape> tile;
    f32 bias_buffers[2][Shape::columns];
    Pipeline<Shape::stages> operands;
    Pipeline<2> biases;
    Pipeline<1> product;
  };
  FW_DEVICE static Shared& shared() { return *reinterpret_cast<Shared*>(swizzledShared()); }

  FW_DEVICE static void initBarriers() {
    shared().operands.init(1 + (Shape::gathers_rows ? warpgroup_threads : 0),
                           consumer_warps * Shape::multicast);
    shared().biases.init(32, consumer_warps * 32);
    shared().product.init(consumer_warps * 32, Shape::epilogue_threads);
  }

  template <int Registers>
  FW_DEVICE static void takeRegisters() {
    if constexpr (Registers < Shape::launch_registers) lowerRegistersTo<Registers>();
    if constexpr (Registers > Shape::launch_registers) raiseRegistersTo<Registers>();
  }

  FW_DEVICE static u32 rank() { return u32(blockNumber()) % Shape::multicast; }

  /// Calls `work(task, turn)` for each of this block's tasks, where `turn` counts them.
  template <class Work>
  FW_DEVICE static void forEachTask(const Tasks& tasks, Work work) {
    const u32 clusters = u32(blockCount()) / Shape::multicast;
    const u32 count = tasks.count();
    u32 turn = 0;
    NO_UNROLL for (u32 number = u32(blockNumber()) / Shape::multicast; number < count;
                   number += clusters) {
      work(tasks.at(number, rank()), turn);
      ++turn;
    }
  }

  /// One thread starts all of a stage's TMA copies.
  template <class Left, class Panels>
  FW_DEVICE static void loadStage(Stage& stage, MBarrier& full, const Left& left,
                                  const Panels& panels, MatmulTask task, i32 step) {
    full.expectBytes(Shape::gathers_rows ? sizeof(stage.right) : sizeof(Stage));
    full.arrive();
    if constexpr (!Shape::gathers_rows) {
      UNROLL for (int chunk = 0; chunk < Stage::left_chunks; ++chunk) {
        const i32 row = task.first_row + chunk * Chunk::lines;
        left.template load<Shape::left_is_depth_major, 1>(stage.left[chunk], task, row, step, full);
      }
    }
    UNROLL for (int chunk = 0; chunk < Stage::right_chunks; ++chunk) {
      if (chunk % Shape::multicast != rank()) continue;
      const TmaMatrix& right = panels[panelOf<Shape>(chunk * Chunk::lines)].right;
      const i32 column = productColumnOf<Shape>(panels, task, chunk * Chunk::lines);
      right.load<Shape::right_is_depth_major, Shape::multicast>(stage.right[chunk], task, column,
                                                                step, full);
    }
  }

  template <class Left, class Panels>
  FW_DEVICE static void produceOperands(const Tasks& tasks, const Left& left, const Panels& panels,
                                        bool uses_tma) {
    auto& operands = shared().operands;
    u32 item = 0;
    forEachTask(tasks, [&](MatmulTask task, u32) {
      const auto rows = left.rowsOf(task);
      NO_UNROLL for (i32 step = 0; step < task.steps; ++step, ++item) {
        operands.waitUntilEmpty(item);
        Stage& stage = shared().stages[item % Shape::stages];
        MBarrier& full = operands.fullBarrier(item);
        if (uses_tma && isElected()) loadStage(stage, full, left, panels, task, step);
        if constexpr (Shape::gathers_rows) {
          left.load(stage.left, rows, step);
          full.arriveAfterCpAsync();
        }
      }
    });
    if constexpr (Shape::gathers_rows) cpAsyncWaitAll();
    if constexpr (Shape::multicast > 1) {
      for (int stage = 0; stage < Shape::stages; ++stage) operands.waitUntilEmpty(item + stage);
    }
  }

  template <class Panels>
  FW_DEVICE static void produceBiases(const Tasks& tasks, const Panels& panels) {
    forEachTask(tasks, [&](MatmulTask task, u32 turn) {
      shared().biases.waitUntilEmpty(turn);
      loadBiases<Shape>(shared().bias_buffers[turn % 2], panels, task);
      shared().biases.fullBarrier(turn).arrive();
    });
  }

  /// The low half of the wgmma descriptor for one quarter of a stage's depth. Its upper part is the
  /// distance from one chunk to the next.
  template <bool IsDepthMajor>
  FW_DEVICE static u32 descriptorOf(const Chunk& first, int quarter) {
    constexpr u32 chunk = sizeof(Chunk) / 16;
    constexpr u32 quarter_step = IsDepthMajor ? 2 : chunk / 4;
    // In a cluster, the upper bits of a shared address are the block's rank.
    const u32 start = sharedAddressOf(&first) % (1 << 18) / 16;
    return start + (chunk << 16) + quarter * quarter_step;
  }

  using Sums = typename Shape::Sum[Shape::columns / 8][4];

  /// Issues one wgmma, for so many of the tile's columns from First on.
  template <int First, int Columns>
  FW_DEVICE static void issue(Sums& sums, const Stage& stage, int consumer, int quarter,
                              bool adds) {
    const Chunk& right = stage.right[First / Chunk::lines];
    const u32 a = descriptorOf<Shape::left_is_depth_major>(stage.left[consumer], quarter);
    const u32 b = descriptorOf<Shape::right_is_depth_major>(right, quarter);
    if constexpr (is_fp8) {
      wgmmaFp8<Shape::Left::is_e5m2, Shape::Right::is_e5m2>(sums + First / 8, a, b, adds,
                                                            WgmmaColumns<Columns>());
    } else if constexpr (Shape::multiplies_integers) {
      wgmmaBytes(sums + First / 8, a, b, adds, typename Shape::Left(), WgmmaColumns<Columns>());
    } else {
      wgmmaFromShared<!Shape::left_is_depth_major, !Shape::right_is_depth_major>(
          sums + First / 8, a, b, adds, typename Shape::Left(), WgmmaColumns<Columns>());
    }
  }

  /// Multiplies the rows of one consumer by one stage.
  FW_DEVICE static void multiply(Sums& sums, const Stage& stage, int consumer, bool adds) {
    // ptxas refuses a wgmma that needs more registers than a thread has at launch, whatever it
    // takes later. So a wide tile takes two.
    constexpr bool fits = Shape::columns / 2 + 26 <= Shape::launch_registers;
    constexpr int first = fits ? Shape::columns : 128;
    pinRegisters(sums);
    wgmmaFence();
    UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
      issue<0, first>(sums, stage, consumer, quarter, adds || quarter > 0);
      if constexpr (!fits)
        issue<first, Shape::columns - first>(sums, stage, consumer, quarter, adds || quarter > 0);
    }
    wgmmaCommit();
    wgmmaWait<0>();
    pinRegisters(sums);
  }

  FW_DEVICE static void clear(Sums& sums) {
    UNROLL for (int i = 0; i < Shape::columns / 2; ++i) sums[i / 4][i % 4] = 0;
  }
  FW_DEVICE static void addSums(Sums& sums, const Sums& more) {
    UNROLL for (int i = 0; i < Shape::columns / 2; ++i) sums[i / 4][i % 4] += more[i / 4][i % 4];
  }

  FW_DEVICE static void releaseStage(u32 item) {
    MBarrier& empty = shared().operands.emptyBarrier(item);
    if constexpr (Shape::multicast > 1)
      empty.arriveForWarpInCluster(Shape::multicast);
    else
      empty.arriveForWarp();
  }

  /// Step C1, for one stage.
  FW_DEVICE static void consumeStage(Sums& sums, u32 item, int consumer, bool has_rows, bool adds) {
    shared().operands.waitUntilFull(item);
    if constexpr (Shape::gathers_rows) fenceAsyncProxy();
    if (has_rows) multiply(sums, shared().stages[item % Shape::stages], consumer, adds);
    releaseStage(item);
  }

  /// `warp` counts among the consumers' warps.
  template <class Panels, class Scales>
  FW_DEVICE static void consume(const Tasks& tasks, const Panels& panels, const Scales& scales,
                                int warp) {
    Sums sums = {};
    // Tensor cores add 8-bit floats with only about 14 bits. So each step starts from zero in
    // these, and ordinary additions collect the steps.
    Sums step_sums = {};
    u32 item = 0;
    const int consumer = warp / warpgroup_warps;
    forEachTask(tasks, [&](MatmulTask task, u32 turn) {
      if (is_fp8 || (Tasks::is_ragged && task.steps == 0)) clear(sums);
      // The epilogue does not use the rows that the tile lacks.
      const bool has_rows = !Tasks::is_ragged || consumer * Chunk::lines < task.rows;
      if constexpr (Shape::has_scales) {
        // The scales are loaded a step ahead, since ptxas would wait for them between two wgmmas.
        auto ahead = scales.template load<1>(panels, task, warp * 16, 0);
        NO_UNROLL for (i32 step = 0; step < task.steps; ++step, ++item) {
          auto factors = ahead.factors();
          pinRegisters(factors.at);
          ahead =
              scales.template load<1>(panels, task, warp * 16, minimum(step + 1, task.steps - 1));
          consumeStage(step_sums, item, consumer, has_rows, false);
          factors.addScaled(sums, step_sums, 0, 0);
        }
      } else {
        NO_UNROLL for (i32 step = 0; step < task.steps; ++step, ++item) {
          consumeStage(is_fp8 ? step_sums : sums, item, consumer, has_rows, !is_fp8 && step > 0);
          if constexpr (is_fp8) addSums(sums, step_sums);
        }
      }
      if constexpr (Shape::has_bias) shared().biases.waitUntilFull(turn);
      shared().product.waitUntilEmpty(turn);
      shared().tile.store(sums, shared().bias_buffers[turn % 2], warp * 16, 0);
      shared().product.fullBarrier(turn).arrive();
      if constexpr (Shape::has_bias) shared().biases.emptyBarrier(turn).arrive();
    });
  }

  template <class Epilogue>
  FW_DEVICE static void runEpilogues(const Tasks& tasks, const Epilogue& epilogue) {
    forEachTask(tasks, [&](MatmulTask task, u32 turn) {
      const AwaitConsumers awaitTile{shared().product, turn};
      if (task.rows > 0)
        epilogue(task, shared().tile.elements[0], awaitTile);
      else
        awaitTile();
      shared().product.emptyBarrier(turn).arrive();
    });
  }
};

}  // namespace fw
