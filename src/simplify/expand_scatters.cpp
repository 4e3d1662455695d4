// A scatter accumulates in one of two ways.
//
// - Directly: a kernel combines each element into memory, on a CPU in row-major order.
//   A GPU uses atomics, and so takes only what no order can change.
// - By sorting: each target gathers and reduces its own rows. The result is written once, by any
//   number of threads, and fuses with the ops after it.
#include "simplify/expand_scatters.h"

#include "ir/faults.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "ops/operands.h"
#include "simplify/expansion.h"
#include "simplify/ordered_keys.h"
#include "simplify/sorted_scatter.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// On a CPU, moving a row of this many elements takes about as long as sorting its index.
constexpr int64_t least_sorted_row = 32;

// Many elements that meet in few targets go to private copies of those, which are reduced
// afterwards. A CPU's threads then have separate work, and a GPU's atomics seldom wait for each
// other. All the copies together stay in L2, and cost little beside the scatter.
constexpr int64_t max_cpu_copies = 32;
constexpr int64_t max_gpu_copies = 1024;
constexpr int64_t max_copied_elements = int64_t{1} << 18;
constexpr int64_t least_elements_per_copied = 16;

/// Whether the node is made from an input that the call updates, by views and writes alone.
bool continuesUpdate(const Graph& graph, NodeId id) {
  while (graph[id].isView() || graph[id].isWrite()) id = graph[id].operands[0];
  return llvm::any_of(graph.outputs, [&](const Output& output) {
    return output.kind == Output::Kind::InPlace && graph.inputs[output.input].node == id;
  });
}

class ScatterExpander {
 public:
  ScatterExpander(const Graph& graph, NodeId id, llvm::ArrayRef<Value> operands,
                  RewriteContext& context)
      : combiner_(graph[id].combiner),
        axis_(graph[id].axes[0]),
        message_(faultMessage(graph, id)),
        is_update_(continuesUpdate(graph, id)),
        x_(operands[0]),
        index_(operands[1]),
        source_(operands[2]),
        context_(context) {
    for (int axis = 0; axis < x_.rank(); ++axis) {
      if (axis != axis_) (isRepeatedAlong(index_, axis) ? columns_ : batch_).push_back(axis);
    }
  }

  Value run() const {
    SizeGuards& guards = context_.guards;
    if (guards.isAtMost(productOf(index_.shape()), 0) || guards.isAtMost(x_.shape()[axis_], 0))
      return scattered(x_, axis_, index_, source_, std::nullopt);
    const bool sorts = prefersSorting();
    const int64_t copies = sorts ? 1 : privateCopies();
    if (!sorts && copies == 1) return directly(x_, axis_, index_, source_);

    // The index may be shorter than x along the other axes.
    Value reached = x_;
    for (const int axis : llvm::concat<const int>(batch_, columns_))
      reached = narrow(reached, axis, 0, index_.shape()[axis]);
    const Value result = combined(reached, sorts ? sortedTotals() : copiedTotals(copies));
    return reached.shape() == x_.shape() ? result : overwrite(x_, reached, result);
  }

 private:
  bool isCpu() const { return context_.target.is_cpu; }
  bool holdsFloats() const { return categoryOf(x_.dtype()) == Category::Float; }
  bool selects() const { return combiner_ == Combiner::Max || combiner_ == Combiner::Min; }
  /// A CPU's direct scatter has the one order that depends on no size.
  bool keepsCpuOrder() const {
    return combiner_ == Combiner::Prod ||
           (context_.target.batch_invariant && holdsFloats() && !selects());
  }
  Value identity() const { return Value(identityOf(combiner_, 0, x_.dtype())); }
  Extent extentOf(const Axes& axes) const { return productOf(extentsAlong(index_, axes)); }

  bool prefersSorting() const {
    if (!isCpu()) return combiner_ == Combiner::Prod || (holdsFloats() && !selects());
    // A direct update of an input touches only the rows that change.
    if (is_update_ || keepsCpuOrder()) return false;
    // Along the axes before the scattered one, the elements of a row lie far apart.
    Axes row = columns_;
    llvm::erase_if(row, [&](int axis) { return axis < axis_; });
    return context_.guards.isAtMost(least_sorted_row, extentOf(row));
  }

  int64_t privateCopies() const {
    SizeGuards& guards = context_.guards;
    const int64_t most = isCpu() ? max_cpu_copies : max_gpu_copies;
    if (isCpu() && (keepsCpuOrder() || guards.isAtMost(most, extentOf(batch_)))) return 1;
    const auto fit = [&](int64_t copies) {
      return guards.isAtMost(copies * productOf(x_.shape()), max_copied_elements) &&
             guards.isAtMost(copies * x_.shape()[axis_] * least_elements_per_copied,
                             index_.shape()[axis_]);
    };
    // Few choices make few guards.
    for (int64_t copies = most; copies >= 8; copies /= 4) {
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
  Value copiedTotals(int64_t copies) const {
    const Extent length = index_.shape()[axis_];
    const Extent share = (length + copies - 1) / copies;
    const auto dealt = [&](const Value& y, const Value& filler) {
      return unflatten(pad(y, axis_, 0, share * copies - length, filler), axis_,
                       isCpu() ? Shape{copies, share} : Shape{share, copies});
    };
    const int copy_axis = isCpu() ? axis_ : axis_ + 1;
    Shape shape = index_.shape();
    shape[axis_] = x_.shape()[axis_];
    shape.insert(shape.begin() + copy_axis, copies);
    const Value start =
        broadcast(castToTensor(GraphBuilder::of(x_), identity(), x_.dtype()), shape);
    const Value totals =
        directly(start, isCpu() ? axis_ + 1 : axis_, dealt(index_, 0), dealt(source_, identity()));
    return reduce(totals, combiner_, 0, {copy_axis});
  }

  Value sortedTotals() const {
    Axes order = batch_;
    order.push_back(axis_);
    llvm::append_range(order, columns_);
    Value index = index_;
    for (const int axis : columns_) index = narrow(index, axis, 0, 1);
    const Shape lists{extentOf(batch_), index_.shape()[axis_]};
    const Value rows = reshape(permute(source_, order), {lists[0], lists[1], extentOf(columns_)});
    const Value totals = totalsBySorting(rows, reshape(permute(index, order), lists),
                                         x_.shape()[axis_], combiner_, message_, context_);
    Shape shape = extentsAlong(index_, order);
    shape[batch_.size()] = x_.shape()[axis_];
    Axes inverse(order.size());
    for (const auto& [place, axis] : llvm::enumerate(order))
      inverse[axis] = static_cast<int>(place);
    return permute(reshape(totals, shape), inverse);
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
        return ScatterExpander(graph, id, operands, context).run();
      });
}

}  // namespace fusewright
