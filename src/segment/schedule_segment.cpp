#include "segment/schedule_segment.h"

#include <bit>

#include "indexing/cat_pieces.h"
#include "indexing/placement.h"
#include "indexing/short_axes.h"
#include "indexing/short_reductions.h"
#include "schedule/cpu_tiles.h"
#include "schedule/narrow_pieces.h"
#include "schedule/register_tiles.h"

namespace fusewright {
namespace {

OrRefusal<ScheduledSpace> scheduleAsWritten(const BoundGraph& bound, const Segment& segment,
                                            const DeviceInfo& device) {
  ScheduledSpace scheduled;
  OrRefusal<IterationSpace> space = mapSegment(bound, segment, device.batch_invariant);
  auto* unmapped = std::get_if<Refusal>(&space);
  if (unmapped == nullptr) {
    scheduled.space = std::get<IterationSpace>(std::move(space));
    scheduled.runtime = analyze(scheduled.space);
  }
  if (segment.isBareProduct(bound.graph())) {
    ProductInfo& product =
        scheduled.runtime.product.emplace(describeProduct(bound, segment.nodes[0], device));
    if (unmapped != nullptr) product.why_no_main_loop = std::move(unmapped->detail);
  } else if (unmapped != nullptr) {
    return std::move(*unmapped);
  }
  OrRefusal<Choice> choice = chooseSchedule(scheduled.runtime, device);
  if (auto* refusal = std::get_if<Refusal>(&choice)) return std::move(*refusal);
  scheduled.choice = std::get<Choice>(std::move(choice));
  return scheduled;
}

std::optional<ScheduledSpace> scheduleSpace(IterationSpace space, const DeviceInfo& device) {
  RuntimeInfo runtime = analyze(space);
  OrRefusal<Choice> choice = chooseSchedule(runtime, device);
  if (std::holds_alternative<Refusal>(choice)) return std::nullopt;
  return ScheduledSpace{std::move(space), std::move(runtime), std::get<Choice>(std::move(choice))};
}

/// Whether some large access is contiguous along this axis, and another is not.
bool isShortSideOfTranspose(const RuntimeInfo& runtime, int axis) {
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return runtime.isLarge(access) && (access.axes & bit(axis)) != 0 && access.inner_axis >= 0 &&
           (access.inner_axis == axis) != (runtime.order[0] == axis);
  });
}

/// Whether the rows along the innermost axis lie one after another, with no gap.
bool hasContiguousRows(const AccessInfo& access, const RuntimeInfo& runtime) {
  const int axis = runtime.order[0];
  return access.strides[axis] == 1 && access.strides[runtime.order[1]] == runtime.extents[axis];
}

/// Whether a short innermost axis keeps a CPU from using whole vectors.
bool shortRowsBreakCpuVectors(const RuntimeInfo& runtime) {
  const int64_t extent = runtime.extents[runtime.order[0]];
  if (extent % 8 == 0) return false;
  // Shuffling very short rows is faster than gathering their broadcast operands.
  if (!runtime.reductions.empty() || extent <= 4) return true;
  // Without a reduction, a vector may span several rows.
  return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
    return runtime.isLarge(access) && !hasContiguousRows(access, runtime);
  });
}

/// The same for a GPU. An operand with one number for each row does not count, since loading it
/// lane by lane is faster than storing whole records.
bool shortRowsBreakGpuVectors(const RuntimeInfo& runtime) {
  const int axis = runtime.order[0];
  const int64_t extent = runtime.extents[axis];
  const auto along_rows = llvm::make_filter_range(runtime.accesses, [&](const AccessInfo& access) {
    return runtime.isLarge(access) && (access.axes & bit(axis)) != 0;
  });
  const auto fills_vectors = [&](const AccessInfo& access) {
    return extent * access.element_bytes % max_access_bytes == 0;
  };
  if (llvm::all_of(along_rows, fills_vectors)) return false;
  if (!runtime.reductions.empty()) return true;
  // A vector then holds whole rows, so each lane's column is a constant.
  if (std::has_single_bit<uint64_t>(extent)) return false;
  return !llvm::all_of(
      along_rows, [&](const AccessInfo& access) { return hasContiguousRows(access, runtime); });
}

bool gainsByUnrolling(const ScheduledSpace& written, const DeviceInfo& device) {
  const auto& [space, runtime, choice] = written;
  const int64_t points = space.points(space.allAxes());
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    // With fewer records than this, one thread for each would leave most of the chip idle.
    const int64_t records = points / axis.extent.value;
    if (!isShortExtent(axis.extent) || records < int64_t{device.sm_count} * small_block) continue;
    const bool is_inner = std::cmp_equal(runtime.order[0], number);
    if (isShortSideOfTranspose(runtime, static_cast<int>(number))) return true;
    if (piecesRepeatWork(space, axis)) return true;
    const auto breaks_vectors =
        device.isCpu() ? shortRowsBreakCpuVectors : shortRowsBreakGpuVectors;
    if (is_inner && breaks_vectors(runtime)) return true;
    if (runtime.reduced != axis.variable->dependencies || runtime.hasScan()) continue;
    // The threads or lanes of a short row spend more on merging their states than on its elements.
    const bool is_shared =
        reductionThreads(std::get<Schedule>(choice.schedule), runtime.reduced).count > 1;
    const bool has_pairs = llvm::none_of(
        runtime.accesses, [&](const AccessInfo& access) { return access.axes == space.allAxes(); });
    if (has_pairs || (!is_inner && is_shared)) return true;
    // Arithmetic bounds a CPU there, and a reduction that is spelled out needs the least.
    if (device.isCpu() && hasOverlappingWindows(runtime, static_cast<int>(number))) return true;
  }
  return false;
}

bool shouldTryUnrolling(const BoundGraph& bound, const Segment& segment,
                        const OrRefusal<ScheduledSpace>& written, const DeviceInfo& device) {
  const Graph& graph = bound.graph();
  const auto is_product = [&](NodeId id) {
    return graph[id].isProduct() || graph[id].isContraction();
  };
  if (llvm::any_of(segment.nodes, is_product)) return false;
  // The order of a batch-invariant sum must not depend on the number of rows.
  const auto is_collective = [&](NodeId id) { return isCollective(bound, id); };
  if (device.batch_invariant && llvm::any_of(segment.nodes, is_collective)) return false;
  const auto* scheduled = std::get_if<ScheduledSpace>(&written);
  if (scheduled == nullptr)
    return llvm::any_of(segment.nodes, [&](NodeId id) { return isShortReduction(bound, id); });
  if (!std::holds_alternative<Schedule>(scheduled->choice.schedule)) return false;
  return device.specializes_always || gainsByUnrolling(*scheduled, device);
}

/// Streams that are a power of two apart map to the same cache sets. With more streams than a CPU's
/// caches have ways, they evict each other.
bool hasTooManyStreams(const RuntimeInfo& runtime, const DeviceInfo& device) {
  constexpr int max_cpu_streams = 10;
  const double streams = runtime.countRecords(
      [&](const AccessInfo& access) { return runtime.isLarge(access) && !access.indirect; });
  return device.isCpu() && !device.specializes_always && streams > max_cpu_streams;
}

/// Each point of a whole cat tests which operand it lies in, and a vector may lie in several.
bool gainsByCutting(const RuntimeInfo& runtime, const CatAxis& cat, const DeviceInfo& device) {
  // A smaller piece takes less time than its launch.
  const int64_t min_piece_bytes = device.isCpu() ? int64_t{16} << 10 : int64_t{4} << 20;
  if (runtime.bytes < cat.pieces() * min_piece_bytes) return false;
  if (copyNarrowPieces(runtime, device)) return false;
  const auto is_unaligned = [](Quantity edge) { return edge.value % 8 != 0; };
  const bool splits_vectors = cat.axis == runtime.order[0] && llvm::any_of(cat.edges, is_unaligned);
  // If no vector straddles two pieces, a GPU tests once for each vector, which costs little.
  if (!device.isCpu() && !splits_vectors) return false;
  constexpr int max_tested_pieces = 4;
  if (cat.pieces() > max_tested_pieces) return true;
  // A vector that holds an edge computes both operands, and a CPU's masks are slow too.
  constexpr int64_t edgeless_run = 256;
  return splits_vectors && cat.edges.back().value < edgeless_run &&
         (device.isCpu() || isBoundByInstructions(runtime, device));
}

}  // namespace

OrRefusal<ScheduledSpace> scheduleSegment(const BoundGraph& bound, const Segment& segment,
                                          const DeviceInfo& device) {
  OrRefusal<ScheduledSpace> written = scheduleAsWritten(bound, segment, device);
  if (!shouldTryUnrolling(bound, segment, written, device)) return written;
  // A CPU interleaves the fields of short records in registers, but stores long ones one by one.
  std::optional<IterationSpace> space =
      mapUnrolled(bound, segment, /*keeps_vector_axes=*/device.isCpu());
  if (!space) return written;
  std::optional<ScheduledSpace> unrolled = scheduleSpace(std::move(*space), device);
  if (!unrolled || hasTooManyStreams(unrolled->runtime, device)) return written;
  return std::move(*unrolled);
}

std::vector<ScheduledSpace> schedulePieces(const BoundGraph& bound, ScheduledSpace whole,
                                           const DeviceInfo& device) {
  std::vector<ScheduledSpace> pieces;
  const std::optional<CatAxis> cat = findCatAxis(whole.space);
  if (cat && (device.specializes_always || gainsByCutting(whole.runtime, *cat, device))) {
    for (IterationSpace& space : cutIntoPieces(bound, whole.space, *cat)) {
      if (std::optional<ScheduledSpace> piece = scheduleSpace(std::move(space), device))
        pieces.push_back(std::move(*piece));
    }
    if (std::ssize(pieces) == cat->pieces()) return pieces;
  }
  pieces.clear();
  pieces.push_back(std::move(whole));
  return pieces;
}

}  // namespace fusewright
