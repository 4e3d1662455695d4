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

}  // namespace

std::optional<CoveredLoad> findPlaces(const IndexExpr& index, const Atom& lane) {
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
        std::abs(distance.constant().value) > max_covered_stride * lane.max.value)
      return std::nullopt;
    found.cover.places.push_back(static_cast<int>(distance.constant().value));
  }
  const int lowest = *llvm::min_element(found.cover.places);
  for (int& place : found.cover.places) place -= lowest;
  found.start += lowest;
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

  Cover& cover = found->cover;
  cover.width =
      std::min(max_access_bytes / bytes, static_cast<int>(llvm::PowerOf2Ceil(cover.length())));
  cover.buffer_alignment = std::min(buffer.alignment / bytes, cover.width);
  for (int limit = 1; limit <= cover.buffer_alignment; limit *= 2)
    cover.alignment = std::max(cover.alignment, alignmentOf(found->start, limit));
  const int loads = std::min(lanes, cover.length()) / width;
  const bool helps = cover.packets() < loads || (has_edge && cover.packets() == loads);
  return helps && cover.width > 1 && cover.width * bytes >= 4 ? found : std::nullopt;
}

}  // namespace fusewright
