// Scattered sums of f32 that no order of their terms can change, so that atomics may add them.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/size_guards.h"

namespace fusewright {

/// The two directions of one scatter's index.
struct IndexedAccess {
  /// For each target, the combination of the integers that go to it.
  llvm::function_ref<Value(const Value& source, Combiner)> scatter;
  /// For each element of the source, the element of its target.
  llvm::function_ref<Value(const Value& targets)> gather;
};

constexpr int64_t max_fixed_point_terms = int64_t{1} << 30;

/// The sum of the terms that each target gets, which are at most `count`.
Value sumsInFixedPoint(const Value& terms, const Extent& count, IndexedAccess access,
                       SizeGuards& guards);

}  // namespace fusewright
