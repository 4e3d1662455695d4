#include "schedule/matmul_epilogue.h"

#include <numeric>

#include "llvm/Support/MathExtras.h"
#include "schedule/matmul_loops.h"
#include "schedule/registers.h"
#include "schedule/validity.h"

namespace fusewright {
namespace {

/// For the temporaries of arithmetic, and for the main loop's own counters.
constexpr int spare_registers = 20;
/// With more elements in each step of a thread, the code takes long to compile and gains nothing.
constexpr int max_step_elements = 64;
constexpr int max_step_vectors = 16;
/// A row's shuffles cost less if few threads share it. This many still store whole cache lines.
constexpr int reducing_row_threads = 8;
/// A transposed access moves a whole sector of 16-bit elements from so many rows.
constexpr int staged_rows = 16;

/// The widest vector that every large store along the columns can move at once. A wider one would
/// be stored element by element, with the threads far apart.
int vectorFor(const RuntimeInfo& runtime) {
  const AxisList& columns = runtime.matmul.value().column_axes;
  int vector = max_access_bytes / 2;
  for (const AccessInfo& access : runtime.accesses) {
    const bool runs_along_columns = !columns.empty() && access.strides[columns[0]] == 1;
    if (access.is_store && runtime.isLarge(access) && runs_along_columns)
      vector = std::min(vector, runtime.vectorWidth(access, columns));
  }
  return vector;
}

/// Spreads `count` points over the vector, at most `threads` threads, and the unroll.
AxisGroup spreadOver(llvm::ArrayRef<int> axes, int count, int vector, int threads) {
  AxisGroup group{.axes = AxisList(axes), .vector = std::gcd(vector, count)};
  group.threads = std::gcd(count / group.vector, threads);
  group.unroll = count / group.vector / group.threads;
  return group;
}

/// How many of the innermost column axes some reduction runs over, if a tile holds several such
/// runs. That is so for the blocks of a quantization, and for a norm of each head.
size_t innerReducedAxes(const RuntimeInfo& runtime, int columns) {
  const llvm::ArrayRef<int> axes = runtime.matmul.value().column_axes;
  for (size_t count = 1; count < axes.size(); ++count) {
    const llvm::ArrayRef<int> inner = axes.take_front(count);
    const auto is_along = [&](const ReductionInfo& r) { return r.along == axisSetOf(inner); };
    if (llvm::any_of(runtime.reductions, is_along) && columns % runtime.points(inner) == 0)
      return count;
  }
  return 0;
}

llvm::SmallVector<AxisGroup, 3> columnGroups(const RuntimeInfo& runtime, int columns, int threads) {
  const llvm::ArrayRef<int> axes = runtime.matmul.value().column_axes;
  const int vector = vectorFor(runtime);
  if (const size_t count = innerReducedAxes(runtime, columns); count > 0) {
    const auto length = static_cast<int>(runtime.points(axes.take_front(count)));
    const AxisGroup inner = spreadOver(axes.take_front(count), length, vector, warp_size);
    return {inner,
            spreadOver(axes.drop_front(count), columns / length, 1, warp_size / inner.threads)};
  }
  const bool reduces_rows = llvm::any_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return reduction.along == axisSetOf(axes);
  });
  if (!reduces_rows) return {spreadOver(axes, columns, vector, threads)};
  // Narrow vectors need more threads to fill a cache line.
  const int row_threads = reducing_row_threads * (max_access_bytes / 2) / vector;
  return {spreadOver(axes, columns, vector, std::min(row_threads, warp_size))};
}

/// The large accesses that run along the rows.
llvm::SmallVector<int, 4> transposedAccesses(const RuntimeInfo& runtime) {
  const Dependencies rows = axisSetOf(runtime.matmul.value().row_axes);
  const Dependencies columns = axisSetOf(runtime.matmul.value().column_axes);
  llvm::SmallVector<int, 4> found;
  for (const AccessInfo& access : runtime.accesses) {
    const bool runs_along_rows = access.inner_axis >= 0 && (rows & bit(access.inner_axis)) != 0;
    if (!access.is_on_chip && runtime.isLarge(access) && runs_along_rows &&
        (access.axes & columns) != 0 && canStage(access, runtime, rows))
      found.push_back(access.operation);
  }
  return found;
}

}  // namespace

bool loadsWholeTiles(const RuntimeInfo& runtime) {
  const MatmulInfo& matmul = runtime.matmul.value();
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return !access.is_store && !access.is_on_chip &&
           (access.axes & axisSetOf(matmul.row_axes)) != 0 &&
           (access.axes & axisSetOf(matmul.column_axes)) != 0;
  });
}

bool fitsRegisters(const Schedule& epilogue, const RuntimeInfo& runtime, int registers) {
  return estimateRegisters(epilogue, runtime) + spare_registers <= registers;
}

Schedule scheduleEpilogue(const RuntimeInfo& runtime, const TileSchedule& tiles, int threads,
                          int registers) {
  const MatmulInfo& matmul = runtime.matmul.value();
  Schedule schedule{.groups = columnGroups(runtime, epilogueColumns(tiles, matmul), threads),
                    .staged = transposedAccesses(runtime),
                    .in_stretches = true,
                    .index_bits = runtime.index_bits};
  int row_vectors = 1;
  for (const AxisGroup& group : schedule.groups) row_vectors *= group.unroll;
  const int row_threads = threads / schedule.threads();
  const size_t rows = schedule.groups.size();
  schedule.groups.push_back({.axes = matmul.row_axes, .threads = row_threads, .looped = true});
  schedule.groups.push_back({.axes = matmul.batch_axes});
  const auto unroll_rows = [&](int unroll) {
    schedule.groups[rows].unroll = unroll;
    schedule.groups[rows].fixed_steps = std::max(tiles.rows / (row_threads * unroll), 1);
  };

  if (!schedule.staged.empty()) {
    schedule.staged_group = static_cast<int>(rows);
    unroll_rows(std::max(staged_rows / row_threads, 1));
    return schedule;
  }
  // Each step waits once for its loads, so the steps are as few as the registers allow.
  const int most_vectors =
      std::min(max_step_elements / schedule.groups[0].vector, max_step_vectors);
  const int most_rows = std::min(most_vectors / row_vectors, tiles.rows / row_threads);
  for (auto unroll = static_cast<int>(llvm::bit_floor(std::max<unsigned>(most_rows, 1)));
       unroll >= 1; unroll /= 2) {
    unroll_rows(unroll);
    if (fitsRegisters(schedule, runtime, registers)) break;
  }
  return schedule;
}

}  // namespace fusewright
