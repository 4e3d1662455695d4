// What a mask or an address means for a whole vector.
#pragma once

#include "indexing/records.h"
#include "lower/kernel.h"

namespace fusewright {

/// Holds where `mask` does for every lane; nothing if the mask is not linear in the lane.
std::optional<Predicate> forAllLanes(const Predicate& mask, const Atom& lane);
/// Holds at least where `mask` does for some lane.
Predicate forSomeLane(const Predicate& mask, const Atom& lane);
/// `8 * a + lane < 8 * b` is `a < b`, which lets a whole vector share one test.
Predicate withoutLane(const Predicate& predicate, const Atom* lane);

/// How many lanes one instruction of the access can move, where the mask holds for all of them.
int accessWidth(const Operation& access, const Buffer& buffer, const Atom* lane);

struct CoveredLoad {
  Cover cover;
  /// The offset of its lowest element.
  IndexExpr start;
  /// For each lane, how far its element is from the lowest.
  llvm::SmallVector<int, 8> places;
};

/// Finds where each lane's element lies. Of the cover, it fills in only the length. It fails unless
/// the lanes keep fixed, short distances, as in a slice, a flip or a repeat. `index` may be that of
/// the first field of records with so many elements.
std::optional<CoveredLoad> findPlaces(const IndexExpr& index, const Atom& lane,
                                      int record_length = 1);

/// A cover is the set of aligned packets around a misaligned vector. This returns one if it takes
/// fewer instructions or branches than loading the elements directly does.
std::optional<CoveredLoad> chooseCover(const Operation& load, const Buffer& buffer,
                                       const Atom* lane);

/// One cover for all fields of a record, if that takes fewer instructions than loading each.
/// `first` is the load of its first field.
std::optional<CoveredLoad> chooseRecordCover(const Operation& first, const Record& record,
                                             const Buffer& buffer, const Atom* lane);

}  // namespace fusewright
