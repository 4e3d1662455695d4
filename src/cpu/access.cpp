#include "cpu/access.h"

#include <bit>

#include "cpu/casts.h"
#include "cpu/combiners.h"
#include "cpu/gather.h"
#include "cpu/packed.h"
#include "llvm/ADT/Sequence.h"
#include "lower/lanes.h"

namespace fusewright::cpu {

using Odds = Code::Odds;

Access::Access(Code& code, const Indices& indices, const Operation& operation, const Buffer& buffer,
               int lanes)
    : code_(code),
      indices_(indices),
      operation_(operation),
      buffer_(buffer),
      type_(memoryType(buffer.dtype)),
      lanes_(lanes),
      base_(indices.parameter(Parameter::Kind::Pointer, operation.buffer)) {
  if (lanes == 1) return;
  const Atom& lane = *indices.lane();
  if (const std::optional<CoveredLoad> found = findPlaces(operation.index, lane)) {
    const auto& places = found->places;
    run_ = {places, found->cover.length, static_cast<int>(llvm::find(places, 0) - places.begin())};
  }
  const int unit = packingUnit(buffer.dtype);
  if (buffer.packed && contiguousWidth(operation.index, lane, unit) < unit) run_.reset();
}

bool Access::isContiguous() const {
  return run_ && llvm::equal(run_->places, llvm::seq(lanes_));
}

bool Access::isStrided() const {
  const std::optional<Quantity> stride = strideAlong(operation_.index, *indices_.lane());
  return stride && !stride->dynamic;
}

Vector Access::address(const Indices& at) const {
  const Vector offset = at(operation_.index).to(i64);
  return base_.plusBytes(buffer_.packed ? (offset * bitsOf(buffer_.dtype)) >> 3
                                        : offset * type_.bytes());
}

Vector Access::load() const {
  const Predicate& wanted = operation_.mask;
  const bool lanes_differ = indices_.hasLanes(wanted.dependencies());
  if (!run_ && !buffer_.packed && indices_.hasLanes(operation_.index.dependencies())) {
    const auto gathered = [&] { return gather(indices_, operation_, buffer_, base_); };
    if (!isStrided()) return gathered();
    return code_.choose(
        indices_.inAllLanes(wanted), Odds::Mostly, [&] { return loadStrided(); }, gathered);
  }
  // The mask of a piece of a cat fails wherever another piece is wanted, so it is not rare.
  const Odds odds = operation_.branch.always() ? Odds::Mostly : Odds::Even;
  const auto load_some_lanes = [&] {
    if (!lanes_differ) return zero();
    return code_.choose(
        indices_.inNoLane(wanted), Odds::Even, [&] { return zero(); },
        [&] { return loadMasked(); });
  };
  return code_.choose(
      indices_.inAllLanes(wanted), odds, [&] { return loadUnmasked(); }, load_some_lanes);
}

Vector Access::loadElement(const Indices& at) const {
  if (buffer_.packed) return loadPackedElement(base_, at(operation_.index), buffer_.dtype);
  return code_.load(address(at), type_);
}

Vector Access::loadUnmasked() const {
  if (!indices_.hasLanes(operation_.index.dependencies()))
    return loadElement(indices_).spread(lanes_);
  return run_ ? loadRun() : loadByLane();
}

Vector Access::loadRun() const {
  const Vector start = runStart();
  if (buffer_.packed)
    return unpack(code_.load(start, u8, static_cast<int>(buffer_.bytes(lanes_))), buffer_.dtype);
  // The run is loaded in chunks of equal width. The last overlaps the one before it, so that none
  // passes the end of the run.
  const Run& run = run_.value();
  const int width = std::min(lanes_, static_cast<int>(std::bit_floor<unsigned>(run.length)));
  Vectors chunks;
  for (int first = 0; first < run.length; first += width) {
    const int place = std::min(first, run.length - width);
    chunks.push_back(code_.load(start.plusBytes(place * type_.bytes()), type_, width));
  }
  const int overlap = static_cast<int>(chunks.size()) * width - run.length;
  llvm::SmallVector<int, 8> places = run.places;
  for (int& place : places) place += place >= run.length - width ? overlap : 0;
  return join(chunks).shuffle(places);
}

Vector Access::loadStrided() const {
  const Vector start = address(indices_.inLane(0));
  const int64_t stride = operation_.index.factorOf(*indices_.lane()).value * type_.bytes();
  Vectors elements;
  for (const int lane : llvm::seq(lanes_))
    elements.push_back(code_.load(start.plusBytes(lane * stride), type_));
  return vectorOf(elements);
}

Vector Access::loadMasked() const {
  if (!run_ || buffer_.packed) return loadByLane();
  if (isContiguous() && type_.bytes() >= code_.target().least_masked_bytes && type_.bytes() <= 8)
    return code_.loadMasked(runStart(), type_, mask());
  // Lanes that are not wanted may be read all the same, as long as they lie in the buffer.
  const Vector first = indices_.inLane(run_->first_lane)(operation_.index);
  const Vector is_inside = (first >= indices_.number(buffer_.first)) &
                           (first + run_->length <= indices_.number(buffer_.end));
  return code_.choose(
      is_inside, Odds::Mostly, [&] { return select(mask(), loadRun(), 0); },
      [&] { return loadByLane(); });
}

Vector Access::loadByLane() const {
  const Slot result = code_.local(type_, lanes_);
  result.set(0);
  code_.forEachLane(mask(), [&](const Vector& lane) {
    code_.store(result.address.plusBytes(lane * type_.bytes()), loadElement(indices_.inLane(lane)));
  });
  return result.get();
}

void Access::store(const Vector& value) const {
  const Predicate& wanted = operation_.mask;
  const Vector all = value.spread(lanes_);
  const auto store_some_lanes = [&] {
    if (indices_.hasLanes(wanted.dependencies())) storeMasked(all);
  };
  code_.branch(
      indices_.inAllLanes(wanted), Odds::Mostly, [&] { storeUnmasked(all); }, store_some_lanes);
}

void Access::storeRecords(llvm::ArrayRef<Vector> fields) const {
  Vectors vectors;
  for (const Vector& field : fields) vectors.push_back(field.spread(lanes_));
  const auto store_all = [&] {
    llvm::SmallVector<int, 64> sources;
    for (int lane = 0; lane < lanes_; ++lane) {
      for (int field = 0; field < std::ssize(fields); ++field)
        sources.push_back(field * lanes_ + lane);
    }
    code_.store(address(indices_.inLane(0)), join(vectors).shuffle(sources));
  };
  const auto store_some_lanes = [&] {
    if (!indices_.hasLanes(operation_.mask.dependencies())) return;
    code_.forEachLane(mask(), [&](const Vector& lane) {
      const Vector record = address(indices_.inLane(lane));
      for (const auto& [field, vector] : llvm::enumerate(vectors))
        code_.store(record.plusBytes(field * type_.bytes()), vector.lane(lane));
    });
  };
  code_.branch(indices_.inAllLanes(operation_.mask), Odds::Mostly, store_all, store_some_lanes);
}

void Access::accumulate(const Vector& value) const {
  const Combining how({.dtype = buffer_.dtype, .combiner = operation_.combiner}, false);
  const auto combine_into = [&](const Vector& target, const Vector& term) {
    code_.store(target, how.add({code_.load(target, type_, term.lanes())}, {term})[0]);
  };
  const Vector all = value.spread(lanes_);
  const Vector is_whole = indices_.inAllLanes(operation_.mask);
  if (lanes_ == 1)
    return code_.branch(is_whole, Odds::Mostly, [&] { combine_into(address(indices_), all); });

  // Single lanes are read most cheaply from memory.
  const Vector all_offsets = indices_(operation_.index).spread(lanes_);
  const Slot terms = code_.local(type_, lanes_);
  const Slot offsets = code_.local(all_offsets.type(), lanes_);
  const auto spill = [&] {
    terms.set(all);
    offsets.set(all_offsets);
  };
  const auto combine_lane = [&](const Vector& lane) {
    combine_into(base_.plusBytes(offsets.lane(lane).to(i64) * type_.bytes()), terms.lane(lane));
  };
  const auto combine_all_lanes = [&] {
    if (isContiguous()) return combine_into(runStart(), all);
    spill();
    for (const int lane : llvm::seq(lanes_)) combine_lane(code_.constant(i64, lane));
  };
  const auto combine_some_lanes = [&] {
    spill();
    code_.forEachLane(mask(), combine_lane);
  };
  code_.branch(is_whole, Odds::Mostly, combine_all_lanes, combine_some_lanes);
}

void Access::storeUnmasked(const Vector& value) const {
  FW_INVARIANT(!buffer_.packed || run_, "a store would split a byte");
  if (buffer_.packed) return code_.store(runStart(), pack(value, buffer_.dtype));
  if (lanes_ == 1) return code_.store(address(indices_), value);
  if (!run_ || !std::ranges::is_permutation(run_->places, llvm::to_vector(llvm::seq(lanes_))))
    return code_.scatter(address(indices_).spread(lanes_), value);
  llvm::SmallVector<int, 8> sources(lanes_);
  for (int lane = 0; lane < lanes_; ++lane) sources[run_->places[lane]] = lane;
  code_.store(runStart(), value.shuffle(sources));
}

/// If the chip has masked stores only for wider elements, this stores the words whose elements are
/// all wanted, and then the remaining elements one by one.
void Access::storeMasked(const Vector& value) const {
  FW_INVARIANT(!buffer_.packed, "a store would split a byte");
  const std::optional<int> tail = indices_.lanesOfTail(operation_.mask);
  // Only AVX-512 makes a masked store as cheap as a plain one.
  if (tail && isContiguous() && code_.target().least_masked_bytes > 1) {
    return code_.branch(indices_.inLane(0)(operation_.mask), Odds::Even,
                        [&] { code_.store(runStart(), value.slice(0, *tail)); });
  }
  const int word_bytes = std::max(type_.bytes(), code_.target().least_masked_bytes);
  const int per_word = word_bytes / type_.bytes();
  const Vector wanted = mask();
  if (!isContiguous() || word_bytes > 8 || lanes_ <= per_word) return storeByLane(value, wanted);
  if (per_word == 1) return code_.storeMasked(runStart(), value, wanted);

  const Type word = Type::unsignedOf(8 * word_bytes);
  const Vector ones = wanted.as(Type::signedOf(1)).to(Type::signedOf(type_.bits));
  const Vector whole_words = ones.as(word) == -1;
  code_.storeMasked(runStart(), value.as(word), whole_words);
  const Vector stored = whole_words.as(Type::signedOf(1)).to(word).as(ones.type());
  storeByLane(value, (ones & ~stored) < 0);
}

void Access::storeByLane(const Vector& value, const Vector& wanted) const {
  code_.forEachLane(wanted, [&](const Vector& lane) {
    code_.store(address(indices_.inLane(lane)), value.lane(lane));
  });
}

}  // namespace fusewright::cpu
