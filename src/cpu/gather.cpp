// A gather takes a load for each lane. But an index that is computed, as that of a resize or of a
// reflection is, usually stays close to that of the lane before. The lanes of each register then
// lie in a *window* that is as long as the register, and one load and one permutation fetch them.
#include "cpu/gather.h"

#include "cpu/casts.h"
#include "llvm/ADT/Sequence.h"

namespace fusewright::cpu {
namespace {

/// Whether the lanes differ only in indices that need no check, which are as a rule computed.
bool hasComputedLanes(const IndexExpr& varying) {
  return llvm::all_of(varying.terms(), [](const IndexExpr::Term& term) {
    return term.atom->source >= 0 && term.atom->min == 0 && term.factor == 1;
  });
}

class Gatherer {
 public:
  Gatherer(const Indices& indices, const Operation& load, const Buffer& buffer, const Vector& base)
      : code_(base.code()),
        indices_(indices),
        load_(load),
        buffer_(buffer),
        base_(base),
        type_(memoryType(buffer.dtype)),
        window_(code_.target().vector_bytes / u32.bytes()) {
    for (const auto& [atom, factor] : load.index.terms()) {
      if (indices.hasLanes(atom->dependencies)) varying_ += IndexExpr(*atom) * factor;
    }
  }

  Vector run() const {
    const bool may_have_windows = type_.bytes() <= u32.bytes() && indices_.lanes() >= window_ &&
                                  window_ >= 8 && hasComputedLanes(varying_);
    const Vector value = may_have_windows ? tryWindows() : byLane();
    return load_.mask.always() ? value : select(indices_(load_.mask), value, 0);
  }

 private:
  /// A lane that is not wanted reads the buffer's first element, so that no lane needs a branch.
  Vector byLane() const {
    if (!load_.mask.always())
      return elementsAt(base_, select(indices_(load_.mask), indices_(load_.index), 0));
    const Vector row = base_.plusBytes(indices_(load_.index - varying_) * type_.bytes());
    return elementsAt(row, indices_(varying_));
  }

  Vector elementsAt(const Vector& start, const Vector& offsets) const {
    if (code_.target().gathers_fast)
      return code_.gather(start.plusBytes(offsets.to(i64) * type_.bytes()), type_);
    // Loading each offset from memory takes fewer instructions than extracting it from a register.
    const Slot spilled = code_.local(offsets.type(), offsets.lanes());
    spilled.set(offsets);
    Vectors elements;
    for (const int lane : llvm::seq(offsets.lanes())) {
      const Vector offset = spilled.lane(code_.constant(i64, lane)).to(i64);
      elements.push_back(code_.load(start.plusBytes(offset * type_.bytes()), type_));
    }
    return vectorOf(elements);
  }

  Vector tryWindows() const {
    const Vector offsets = indices_(varying_);
    llvm::SmallVector<int, 32> firsts;
    for (const int lane : llvm::seq(offsets.lanes())) firsts.push_back(lane - lane % window_);
    const Vector places =
        (offsets - offsets.shuffle(firsts)).as(Type::unsignedOf(offsets.type().bits));
    Vector fits = ~anyLane(places >= window_);
    const Vector row = indices_(load_.index - varying_);
    Vectors starts;
    for (int first = 0; first < offsets.lanes(); first += window_) {
      starts.push_back(row + offsets.lane(first).to(i64));
      fits = fits & (starts.back() >= indices_.number(buffer_.first)) &
             (starts.back() + window_ <= indices_.number(buffer_.end));
    }
    return code_.choose(
        fits, Code::Odds::Even, [&] { return fromWindows(starts, places.to(u32)); },
        [&] { return byLane(); });
  }

  Vector fromWindows(llvm::ArrayRef<Vector> starts, const Vector& places) const {
    const Type bits = Type::unsignedOf(type_.bits);
    Vectors registers;
    for (const auto& [number, start] : llvm::enumerate(starts)) {
      const Vector window = code_.load(base_.plusBytes(start * type_.bytes()), bits, window_);
      const Vector own_places = places.slice(static_cast<int>(number) * window_, window_);
      registers.push_back(permute(window.to(u32), own_places));
    }
    return join(registers).to(bits).as(type_);
  }

  Code& code_;
  const Indices& indices_;
  const Operation& load_;
  const Buffer& buffer_;
  Vector base_;
  Type type_;
  /// In elements.
  int window_;
  /// The terms of the offset that differ among the lanes.
  IndexExpr varying_;
};

}  // namespace

Vector gather(const Indices& indices, const Operation& load, const Buffer& buffer,
              const Vector& base) {
  return Gatherer(indices, load, buffer, base).run();
}

}  // namespace fusewright::cpu
