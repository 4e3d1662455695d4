#include "lower/lanes.h"

#include "llvm/Support/MathExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// With wider gaps, most of each packet would be thrown away.
constexpr int max_covered_stride = 4;

/// The expression's value in lane 0, or nothing if it is not linear in the lane.
std::optional<IndexExpr> atFirstLane(const IndexExpr& expr, const Atom& lane) {
  IndexExpr rest = expr - IndexExpr(lane) * expr.factorOf(lane);
  if ((rest.dependencies() & lane.dependencies) != 0) return std::nullopt;
  return rest;
}

/// Gives the cover packets of at most `max_width` elements.
void choosePackets(CoveredLoad& load, const Buffer& buffer, int max_width) {
  Cover& cover = load.cover;
  cover.width = std::min(max_width, static_cast<int>(llvm::PowerOf2Ceil(cover.length)));
  cover.buffer_alignment = std::min(buffer.alignment / bytesOf(buffer.dtype), cover.width);
  cover.alignment = 1;
  for (int limit = 1; limit <= cover.buffer_alignment; limit *= 2)
    cover.alignment = std::max(cover.alignment, alignmentOf(load.start, limit));
}

bool hasWidePackets(const Cover& cover, const Buffer& buffer) {
  return cover.width > 1 && cover.width * bytesOf(buffer.dtype) >= 4;
}

}  // namespace

std::optional<CoveredLoad> findPlaces(const IndexExpr& index, const Atom& lane, int record_length) {
  const int max_stride =
      std::max(max_covered_stride, record_length > 1 ? 2 * record_length - 1 : 0);
  if ((index.dependencies() & lane.dependencies) == 0) return std::nullopt;
  CoveredLoad found;
  for (int64_t number = 0; number < lane.lanes(); ++number) {
    Substitution at;
    at.set(lane, number);
    const IndexExpr lane_index = at(index);
    if (number == 0) found.start = lane_index;
    const IndexExpr distance = lane_index - found.start;
    // A loaded index may differ from lane to lane, whatever the expression says.
    if ((lane_index.dependencies() & lane.dependencies) != 0) return std::nullopt;
    if (!distance.terms().empty() || distance.constant().varies() ||
        std::abs(distance.constant().value) > max_stride * lane.max.value)
      return std::nullopt;
    found.places.push_back(static_cast<int>(distance.constant().value));
  }
  const int lowest = *llvm::min_element(found.places);
  for (int& place : found.places) place -= lowest;
  found.start += lowest;
  found.cover.length = *llvm::max_element(found.places) + record_length;
  return found;
}

std::optional<Predicate> forAllLanes(const Predicate& mask, const Atom& lane) {
  Predicate whole;
  for (const IndexExpr& expr : mask.negatives()) {
    const std::optional<IndexExpr> first = atFirstLane(expr, lane);
    if (!first) return std::nullopt;
    const Quantity factor = expr.factorOf(lane);
    whole.requireNegative(factor.isNegative() ? *first : *first + factor * lane.max);
  }
  return whole;
}

Predicate forSomeLane(const Predicate& mask, const Atom& lane) {
  Predicate some;
  for (const IndexExpr& expr : mask.negatives()) {
    const Quantity factor = expr.factorOf(lane);
    if (const std::optional<IndexExpr> first = atFirstLane(expr, lane))
      some.requireLess(factor.isNegative() ? *first + factor * lane.max : *first, 0);
  }
  return some;
}

Predicate withoutLane(const Predicate& predicate, const Atom* lane) {
  if (lane == nullptr) return predicate;
  Predicate result;
  for (const IndexExpr& expr : predicate.negatives()) {
    const IndexExpr rest = expr - IndexExpr(*lane) * expr.factorOf(*lane);
    const bool linear = rest != expr && (rest.dependencies() & lane->dependencies) == 0;
    const IndexExpr coarse = linear ? expr / lane->lanes() : expr;
    result.requireLess((coarse.dependencies() & lane->dependencies) == 0 ? coarse : expr, 0);
  }
  return result;
}

int accessWidth(const Operation& access, const Buffer& buffer, const Atom* lane) {
  if (lane == nullptr || !forAllLanes(access.mask, *lane)) return 1;
  const int width = contiguousWidth(access.index, *lane, buffer.alignment / bytesOf(buffer.dtype));
  return buffer.packed && width < packingUnit(buffer.dtype) ? 1 : width;
}

std::optional<CoveredLoad> chooseCover(const Operation& load, const Buffer& buffer,
                                       const Atom* lane) {
  if (lane == nullptr || buffer.packed) return std::nullopt;
  const int bytes = bytesOf(buffer.dtype);
  const int lanes = lane->lanes();
  const int width = accessWidth(load, buffer, lane);
  const bool has_edge = (load.mask.dependencies() & lane->dependencies) != 0;
  if (!has_edge && (width == lanes || width * bytes == max_access_bytes)) return std::nullopt;
  std::optional<CoveredLoad> found = findPlaces(load.index, *lane);
  if (!found) return std::nullopt;

  choosePackets(*found, buffer, max_access_bytes / bytes);
  const Cover& cover = found->cover;
  const int loads = std::min(lanes, cover.length) / width;
  const bool helps = cover.packets() < loads || (has_edge && cover.packets() == loads);
  return helps && hasWidePackets(cover, buffer) ? found : std::nullopt;
}

std::optional<CoveredLoad> chooseRecordCover(const Operation& first, const Record& record,
                                             const Buffer& buffer, const Atom* lane) {
  const bool has_lanes = lane != nullptr && (first.index.dependencies() & lane->dependencies) != 0;
  std::optional<CoveredLoad> found = has_lanes ? findPlaces(first.index, *lane, record.length())
                                               : CoveredLoad{{record.length()}, first.index, {0}};
  if (!found) return std::nullopt;
  const Cover& cover = found->cover;
  choosePackets(*found, buffer, max_access_bytes / bytesOf(buffer.dtype));
  // Narrower packets that are aligned need no shifts.
  CoveredLoad aligned = *found;
  choosePackets(aligned, buffer, cover.alignment);
  if (!has_lanes ||
      (hasWidePackets(aligned.cover, buffer) && aligned.cover.packets() <= 2 * cover.packets()))
    found = aligned;
  // Alone, the vector of a field would as a rule lie in two packets.
  const int loads = static_cast<int>(record.fields.size()) * (has_lanes ? 2 : 1);
  return cover.packets() < loads && hasWidePackets(cover, buffer) ? found : std::nullopt;
}

}  // namespace fusewright
