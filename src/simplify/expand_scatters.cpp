// A scatter accumulates in one of the forms that `Form` lists. None lets the order of threads
// change a result. Some forms are made of simpler scatters, which choose their own forms in turn.
#include "simplify/expand_scatters.h"

#include "fusewright/sorting.h"
#include "ir/faults.h"
#include "ir/writes.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "ops/operands.h"
#include "simplify/expansion.h"
#include "simplify/fixed_point_sums.h"
#include "simplify/ordered_keys.h"
#include "simplify/sorted_scatter.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

enum class Form : uint8_t {
  /// A kernel combines each element into memory, on a CPU in row-major order. A GPU uses atomics,
  /// and so takes only what no order can change.
  Direct,
  /// The same, into private copies of the targets, which are reduced afterwards.
  Copied,
  /// Each target compares every index with its own, in a reduction.
  Compared,
  /// The indices are sorted, and each target gathers and reduces its own rows.
  Sorted,
  /// All terms of a sum are the same, so an integer scatter counts them.
  Counted,
  /// Integer scatters add floats: see fixed_point_sums.h.
  FixedPoint,
  /// The few targets that get anything are numbered, accumulated apart, and written back.
  Compacted,
};

// Moving a row of this many elements takes about as long as sorting its index.
constexpr int64_t least_sorted_row = 32;

// Many elements that meet in few targets go to private copies. A CPU's threads then have separate
// work, and a GPU's atomics seldom wait for each other. All the copies together stay in L2, and
// cost little beside the scatter.
constexpr int64_t max_cpu_copies = 32;
constexpr int64_t max_gpu_copies = 1024;
constexpr int64_t max_copied_elements = int64_t{1} << 18;
constexpr int64_t least_elements_per_copied = 16;

// A GPU makes about this many comparisons in the time of a launch, of moving an element, and of the
// atomics that add a float.
constexpr int64_t comparisons_per_launch = int64_t{1} << 23;
constexpr int64_t comparisons_per_move = 4;
constexpr int64_t comparisons_per_float_sum = 64;

// Targets are compacted if there are many, and at most one in so many gets anything.
constexpr int64_t least_compacted_elements = int64_t{1} << 20;
constexpr int64_t least_targets_per_compacted = 16;

struct Accumulation {
  Value x;
  int axis = 0;
  Value index;
  Value source;
  Combiner combiner = Combiner::Sum;
  /// For an index that is out of range.
  std::string message;
  /// Whether the call stores the result into the input that x is.
  bool is_update = false;
};

class ScatterExpander {
 public:
  ScatterExpander(Accumulation scatter, RewriteContext& context)
      : combiner_(scatter.combiner),
        axis_(scatter.axis),
        message_(std::move(scatter.message)),
        is_update_(scatter.is_update),
        x_(scatter.x),
        index_(scatter.index),
        source_(scatter.source),
        context_(context) {
    for (int axis = 0; axis < x_.rank(); ++axis) {
      if (axis != axis_) (isRepeatedAlong(index_, axis) ? columns_ : batch_).push_back(axis);
    }
  }

  Value run() const {
    if (isAtMost(productOf(index_.shape()), 0) || isAtMost(targets(), 0))
      return scattered(x_, axis_, index_, source_, std::nullopt);
    switch (isCpu() ? formOnCpu() : formOnGpu()) {
      case Form::Direct: return directly(x_, axis_, index_, source_);
      case Form::Copied: return withTotals(copiedTotals());
      case Form::Compared: return withTotals(comparedTotals());
      case Form::Sorted: return withTotals(sortedTotals());
      case Form::Counted: return withTotals(countedTotals());
      case Form::FixedPoint: return withTotals(fixedPointTotals());
      case Form::Compacted: return compacted();
    }
    FW_BUG("unknown form of scatter");
  }

 private:
  bool isCpu() const { return context_.target.is_cpu; }
  bool isAtMost(const Extent& a, const Extent& b) const { return context_.guards.isAtMost(a, b); }
  bool holdsFloats() const { return categoryOf(x_.dtype()) == Category::Float; }
  bool selects() const { return combiner_ == Combiner::Max || combiner_ == Combiner::Min; }
  bool rounds() const { return holdsFloats() && !selects(); }
  /// Whether the form must not depend on sizes.
  bool isInvariant() const { return context_.target.batch_invariant && rounds(); }
  Value identity() const { return Value(identityOf(combiner_, 0, x_.dtype())); }
  Extent extentOf(const Axes& axes) const { return productOf(extentsAlong(index_, axes)); }
  /// How many indices a list has, and how many targets they choose from.
  Extent count() const { return index_.shape()[axis_]; }
  Extent targets() const { return x_.shape()[axis_]; }

  /// The index may be shorter than x along the other axes, and reaches only this much of it.
  Shape reachedShape() const {
    Shape shape = index_.shape();
    shape[axis_] = targets();
    return shape;
  }

  /// Whether each index is shared by many elements that lie together.
  bool hasLongRows() const {
    Axes row = columns_;
    llvm::erase_if(row, [&](int axis) { return axis < axis_; });
    return isAtMost(context_.target.threshold(least_sorted_row, 4), extentOf(row));
  }

  Form directForm() const { return privateCopies() > 1 ? Form::Copied : Form::Direct; }

  Form formOnCpu() const {
    // The direct form has the one order that depends on no size.
    if (combiner_ == Combiner::Prod || isInvariant()) return Form::Direct;
    // A direct update of an input touches only the rows that change.
    if (!is_update_ && hasLongRows()) return Form::Sorted;
    if (isAtMost(max_cpu_copies, extentOf(batch_))) return Form::Direct;
    return directForm();
  }

  Form formOnGpu() const {
    if (isInvariant()) return Form::Sorted;
    const bool has_atomics = !rounds() && combiner_ != Combiner::Prod;
    if (is_update_ && has_atomics) return directForm();
    if (is_update_ && isSparse()) return Form::Compacted;
    const bool is_plain = has_atomics || hasLongRows();
    if (takesFewComparisons(is_plain ? comparisons_per_move : comparisons_per_float_sum))
      return Form::Compared;
    if (has_atomics) return directForm();
    if (combiner_ == Combiner::Prod || !isAtMost(count(), max_fixed_point_terms))
      return Form::Sorted;
    if (isRepeatedAlong(source_, axis_)) return Form::Counted;
    if (hasLongRows()) return Form::Sorted;
    if (isSparse()) return Form::Compacted;
    return x_.dtype() == DType::F32 ? Form::FixedPoint : Form::Sorted;
  }

  bool isSparse() const {
    const RewriteTarget target = context_.target;
    return isAtMost(target.threshold(least_compacted_elements, 0), productOf(x_.shape())) &&
           isAtMost(target.threshold(least_targets_per_compacted, 2) * count(), targets());
  }

  /// `per_term` comparisons take as long as another form does for an element of the source.
  bool takesFewComparisons(int64_t per_term) const {
    if (context_.target.specializes_always) return false;
    if (isAtMost(targets(), per_term) || isAtMost(count(), comparisons_per_move)) return true;
    const Extent terms = productOf(index_.shape());
    return isAtMost(terms, comparisons_per_launch) &&
           isAtMost(terms * targets(), comparisons_per_launch);
  }

  int64_t privateCopies() const {
    const auto fit = [&](int64_t copies) {
      return isAtMost(copies * productOf(x_.shape()), max_copied_elements) &&
             isAtMost(copies * targets() * least_elements_per_copied, count());
    };
    // Few choices make few guards.
    for (int64_t copies = isCpu() ? max_cpu_copies : max_gpu_copies; copies >= 8; copies /= 4) {
      if (fit(copies)) return copies;
    }
    return 1;
  }

  Value scattered(const Value& x, int axis, const Value& index, const Value& source,
                  std::optional<Combiner> combiner) const {
    const Node node{.kind = NodeKind::Scatter,
                    .dtype = x.dtype(),
                    .shape = x.shape(),
                    .combiner = combiner.value_or(Combiner::Sum),
                    .axes = {axis},
                    .accumulates = combiner.has_value(),
                    .message = message_};
    return GraphBuilder::of(x).add(node, {x, index, source});
  }

  /// For each element of the source, the element of `x` that its index picks.
  Value gathered(const Value& x) const {
    const Node node{.kind = NodeKind::Gather,
                    .dtype = x.dtype(),
                    .shape = index_.shape(),
                    .axes = {axis_},
                    .message = message_};
    return GraphBuilder::of(x).add(node, {x, index_});
  }

  Value identities(const Shape& shape, Combiner combiner, DType dtype) const {
    const Value identity(identityOf(combiner, 0, dtype));
    return broadcast(castToTensor(GraphBuilder::of(x_), identity, dtype), shape);
  }

  /// Another scatter along the same axis, into `length` targets that start as the identity.
  Value totalsOf(const Value& index, const Value& source, Combiner combiner,
                 const Extent& length) const {
    Shape shape = index.shape();
    shape[axis_] = length;
    const Value start = identities(shape, combiner, source.dtype());
    return ScatterExpander({start, axis_, index, source, combiner, message_}, context_).run();
  }

  /// The index without the copies that its columns have.
  Value distinctIndex() const {
    Value index = index_;
    for (const int axis : columns_) index = narrow(index, axis, 0, 1);
    return index;
  }

  /// A GPU has atomic maxima only of integers, so floats go as their keys. NaN has the greatest
  /// key and must win either way, so a minimum is the maximum of the negations.
  Value directly(const Value& x, int axis, const Value& index, const Value& source) const {
    if (isCpu() || !holdsFloats()) return scattered(x, axis, index, source, combiner_);
    const auto oriented = [&](const Value& y) { return combiner_ == Combiner::Min ? -y : y; };
    const Value keys =
        scattered(keysOf(oriented(x)), axis, index, keysOf(oriented(source)), Combiner::Max);
    return oriented(numbersOf(keys, x.dtype()));
  }

  /// On a CPU each copy takes one stretch of the source. On a GPU neighbours go to different ones.
  Value copiedTotals() const {
    const int64_t copies = privateCopies();
    const Extent share = (count() + copies - 1) / copies;
    const auto dealt = [&](const Value& y, const Value& filler) {
      return unflatten(pad(y, axis_, 0, share * copies - count(), filler), axis_,
                       isCpu() ? Shape{copies, share} : Shape{share, copies});
    };
    const int copy_axis = isCpu() ? axis_ : axis_ + 1;
    Shape shape = reachedShape();
    shape.insert(shape.begin() + copy_axis, copies);
    const Value totals =
        directly(identities(shape, combiner_, x_.dtype()), isCpu() ? axis_ + 1 : axis_,
                 dealt(index_, 0), dealt(source_, identity()));
    return reduce(totals, combiner_, 0, {copy_axis});
  }

  Value comparedTotals() const {
    const Value index = checkedTargets(distinctIndex(), targets(), message_, context_.guards);
    const Value numbers = cast(GraphBuilder::of(x_).addIota(targets()), index.dtype());
    const Value hits = unsqueeze(index, axis_) == withTrailingAxes(numbers, x_.rank() - axis_);
    return reduce(where(hits, unsqueeze(source_, axis_), identity()), combiner_, 0, {axis_ + 1});
  }

  Value sortedTotals() const {
    Axes order = batch_;
    order.push_back(axis_);
    llvm::append_range(order, columns_);
    const Shape lists{extentOf(batch_), count()};
    const Value rows = reshape(permute(source_, order), {lists[0], lists[1], extentOf(columns_)});
    const Value totals = totalsBySorting(rows, reshape(permute(distinctIndex(), order), lists),
                                         targets(), combiner_, message_, context_);
    Shape shape = extentsAlong(index_, order);
    shape[batch_.size()] = targets();
    Axes inverse(order.size());
    for (const auto& [place, axis] : llvm::enumerate(order))
      inverse[axis] = static_cast<int>(place);
    return permute(reshape(totals, shape), inverse);
  }

  Value countedTotals() const {
    const Value index = distinctIndex();
    const Value ones = identities(index.shape(), Combiner::Prod, DType::I32);
    const Value counts = totalsOf(index, ones, Combiner::Sum, targets());
    // The term may be infinite.
    return where(counts > 0, cast(counts, x_.dtype()) * narrow(source_, axis_, 0, 1), 0);
  }

  Value fixedPointTotals() const {
    const auto scatter = [&](const Value& source, Combiner combiner) {
      return totalsOf(index_, source, combiner, targets());
    };
    const auto gather = [&](const Value& x) { return gathered(x); };
    return sumsInFixedPoint(source_, count(), {scatter, gather}, context_.guards);
  }

  /// A target's number is its first place among the sorted indices. All elements with that index
  /// write the same result.
  Value compacted() const {
    const Value index = checkedTargets(distinctIndex(), targets(), message_, context_.guards);
    const Value lists = transpose(index, axis_, -1);
    const Value numbers =
        broadcast(transpose(searchsorted(sort(lists).first, lists), axis_, -1), index_.shape());
    const Value totals = gather(totalsOf(numbers, source_, combiner_, count()), axis_, numbers);
    return scattered(x_, axis_, index_, combined(gathered(x_), totals), std::nullopt);
  }

  Value withTotals(const Value& totals) const {
    Value reached = x_;
    for (const int axis : llvm::concat<const int>(batch_, columns_))
      reached = narrow(reached, axis, 0, index_.shape()[axis]);
    const Value result = combined(reached, totals);
    return reached.shape() == x_.shape() ? result : overwrite(x_, reached, result);
  }

  Value combined(const Value& x, const Value& totals) const {
    switch (combiner_) {
      case Combiner::Prod: return x * totals;
      case Combiner::Max: return maximum(x, totals);
      case Combiner::Min: return minimum(x, totals);
      // Adding +0 would change a -0 that receives nothing, and subtracting it does not.
      default: return x - (0 - totals);
    }
  }

  Combiner combiner_;
  int axis_;
  std::string message_;
  bool is_update_;
  Value x_;
  Value index_;
  Value source_;
  RewriteContext& context_;
  /// The other axes: those along which the index repeats, and those along which it does not.
  Axes columns_;
  Axes batch_;
};

}  // namespace

Graph expandScatters(const Graph& graph, RewriteContext& context) {
  return expandNodes(
      graph, [](const Node& node) { return node.accumulates; },
      [&](NodeId id, llvm::ArrayRef<Value> operands) {
        const Accumulation scatter{.x = operands[0],
                                   .axis = graph[id].axes[0],
                                   .index = operands[1],
                                   .source = operands[2],
                                   .combiner = graph[id].combiner,
                                   .message = faultMessage(graph, id),
                                   .is_update = continuesUpdate(graph, id)};
        return ScatterExpander(scatter, context).run();
      });
}

}  // namespace fusewright
