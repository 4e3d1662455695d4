#include "segment/schedule_segment.h"

#include <bit>

#include "indexing/cat_pieces.h"
#include "indexing/placement.h"
#include "indexing/short_reductions.h"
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

/// Whether the rows along the innermost axis, which is short, would break the vectors.
bool hasRaggedVectors(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const int axis = runtime.order[0];
  const int64_t extent = runtime.extents[axis];
  const auto any_large = [&](auto holds) {
    return llvm::any_of(runtime.accesses, [&](const AccessInfo& access) {
      return runtime.isLarge(access) && holds(access);
    });
  };
  const bool fills_vectors =
      device.isCpu() ? extent % 8 == 0 : !any_large([&](const AccessInfo& access) {
        return (access.axes & bit(axis)) != 0 &&
               extent * access.element_bytes % max_access_bytes != 0;
      });
  if (fills_vectors) return false;
  if (!runtime.reductions.empty()) return true;

  // Without a reduction, a vector may span several rows. A GPU knows each lane's place in its row
  // if rows divide the vector. A CPU shuffles very short rows faster than it gathers their
  // operands.
  if (device.isCpu() ? extent <= 4 : std::has_single_bit<uint64_t>(extent)) return device.isCpu();
  return any_large([&](const AccessInfo& access) {
    // A GPU loads one number for each row faster than it stores whole records.
    if (!device.isCpu() && (access.axes & bit(axis)) == 0) return false;
    return access.strides[axis] != 1 || access.strides[runtime.order[1]] != extent;
  });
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
    if (is_inner && hasRaggedVectors(runtime, device)) return true;
    if (runtime.reduced != axis.variable->dependencies || runtime.hasScan()) continue;
    // The threads or lanes of a short row spend more on merging their states than on its elements.
    const bool is_shared =
        reductionThreads(std::get<Schedule>(choice.schedule), runtime.reduced).count > 1;
    const bool has_pairs = llvm::none_of(
        runtime.accesses, [&](const AccessInfo& access) { return access.axes == space.allAxes(); });
    if (has_pairs || (!is_inner && is_shared)) return true;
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
  const bool has_short_reduction =
      llvm::any_of(segment.nodes, [&](NodeId id) { return isShortReduction(bound, id); });
  // The order of a batch-invariant sum must not depend on the number of rows.
  const auto sums = [&](NodeId id) { return isCollective(bound, id); };
  if (device.batch_invariant && llvm::any_of(segment.nodes, sums)) return false;
  const auto* scheduled = std::get_if<ScheduledSpace>(&written);
  if (scheduled == nullptr) return has_short_reduction;
  return device.specializes_always || gainsByUnrolling(*scheduled, device);
}

/// Planes whose distance is a power of two share their sets of a CPU's caches, which have few ways.
bool hasTooManyStreams(const RuntimeInfo& runtime, const DeviceInfo& device) {
  constexpr int max_cpu_streams = 10;
  double streams = 0;
  for (const AccessInfo& access : runtime.accesses)
    streams += runtime.isLarge(access) && !access.indirect ? 1.0 / access.fields : 0;
  return device.isCpu() && !device.specializes_always && streams > max_cpu_streams;
}

/// Each point of a whole cat tests which operand it lies in, and a vector may lie in several.
bool gainsByCutting(const RuntimeInfo& runtime, const CatAxis& cat, const DeviceInfo& device) {
  // A smaller piece takes less time than its launch.
  const int64_t min_piece_bytes = device.isCpu() ? int64_t{16} << 10 : int64_t{4} << 20;
  if (runtime.bytes < cat.pieces() * min_piece_bytes) return false;
  const auto is_ragged = [](Quantity edge) { return edge.value % 8 != 0; };
  const bool splits_vectors = cat.axis == runtime.order[0] && llvm::any_of(cat.edges, is_ragged);
  // A GPU's tests hide behind its loads, as long as a whole vector shares them.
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
  std::optional<IterationSpace> space = mapUnrolled(bound, segment);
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
