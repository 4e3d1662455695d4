#include "simplify/size_guards.h"

#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"

namespace fusewright {

bool SizeGuards::isAtMost(const Extent& a, const Extent& b) {
  const bool answer = a.evaluate(example_) <= b.evaluate(example_);
  if (a.constant() && b.constant()) return answer;
  const SizeGuard guard = answer ? SizeGuard{a, b} : SizeGuard{b + 1, a};
  if (!llvm::is_contained(guards_, guard)) guards_.push_back(guard);
  return answer;
}

bool SizeGuards::canSpecialize(const Extent& extent) const {
  bool is_ranged = false;
  forEachSizeName(extent, [&](const std::string& name) { is_ranged |= ranged_.contains(name); });
  return !is_ranged;
}

void SizeGuards::specialize(const Extent& extent) {
  forEachSizeName(extent, [&](const std::string& name) { specialized_.insert(name); });
}

bool SizeGuards::holdFor(const Sizes& sizes) const {
  return llvm::all_of(guards_, [&](const SizeGuard& guard) {
    return guard.left.evaluate(sizes) <= guard.right.evaluate(sizes);
  });
}

}  // namespace fusewright
