#include "plan/size_classes.h"

#include <bit>

#include "indexing/iteration_space.h"
#include "ir/binding.h"
#include "ir/contraction.h"
#include "schedule/fixed_order.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// Each smaller size is a class, since a plan for twice the size would leave most threads idle.
constexpr int64_t least_ranged = 5;
// A row length that is a multiple of this is most likely a model's width. It rarely changes, and
// deserves tiles that fit it exactly.
constexpr int64_t exact_row_multiple = 128;
// A short prompt gives far fewer rows than this, so its length does not get a class of its own.
constexpr int64_t many_records = int64_t{1} << 16;

// The first class of a contracted size is about one tile. Each later one ends this many times as
// far as the last, so that a KV cache meets six classes as it grows to 131,072 tokens.
constexpr int64_t first_contracted_class = 128;
constexpr int64_t contracted_class_growth = 4;

// Up to about one row for each SM, latency decides the schedule. From there on, bandwidth does.
constexpr int64_t few_rows = 128;
// With matmuls there is one more class, up to so many rows. Their tiles do not fill the chip, and
// so what is worth fusing into them differs from the class above.
constexpr int64_t few_matmul_rows = 4096;
// A row up to this size keeps one block busy for only microseconds, so its schedule suits any
// number of rows. A larger one must be spread over the chip if there are few.
constexpr int64_t max_batched_elements = int64_t{1} << 16;
// Calls with many rows are planned for this many elements, far more than any cache holds.
constexpr int64_t many_elements = int64_t{1} << 26;
// Calls with more elements than this need 64-bit indices, and are planned for `wide_elements`.
constexpr int64_t max_narrow_elements = int64_t{1} << 30;
constexpr int64_t wide_elements = int64_t{1} << 34;

void addNames(const Extent& extent, std::set<std::string>& names) {
  forEachSizeName(extent, [&](const std::string& name) { names.insert(name); });
}

/// Whether the extent is the size `name` plus something that depends on other sizes only.
bool isAddedToOtherSizes(const std::string& name, const Extent& extent) {
  std::set<std::string> others;
  addNames(extent - Extent::named(name), others);
  return !others.empty() && !others.contains(name);
}

bool holdThroughout(llvm::ArrayRef<Requirement> conditions, const std::string& name,
                    SizeRange range) try {
  SizeAlgebra algebra({{name, range}}, {{name, range.high}});
  return llvm::all_of(conditions, [&](const Requirement& condition) {
    const Quantity left = algebra.evaluate(condition.left);
    return left == algebra.evaluate(condition.right) ||
           (condition.relation == Requirement::Relation::OneOrEqual && left == 1);
  });
} catch (const Error&) {
  return false;
}

/// The sizes between two powers of two: those that are multiples of `unit` if `size` is one, and
/// otherwise all of them.
SizeRange octaveOf(int64_t size, int64_t unit) {
  if (size < least_ranged) return {size, size};
  const auto high = static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
  if (size % unit == 0) return {high / 2 / unit * unit + unit, high, unit};
  // The highest size is the typical one, so it must be misaligned like the others.
  return {high / 2 + 1, high % unit == 0 ? high - 1 : high};
}

SizeRange contractedRangeOf(int64_t size) {
  SizeRange range{1, first_contracted_class};
  while (size > range.high) range = {range.high + 1, range.high * contracted_class_growth};
  return range;
}

}  // namespace

bool SizeClass::isOnePoint() const {
  return llvm::all_of(ranges,
                      [](const auto& range) { return range.second.low == range.second.high; });
}

SizeClassifier::SizeClassifier(const Graph& graph, bool batch_invariant,
                               const std::set<std::string>& specialized) {
  for (const std::string& name : sizeNames(graph)) sizes_[name] = {};
  if (sizes_.empty()) return;
  findRoles(graph, batch_invariant, specialized);
  findUnits(graph);
  findRowOwners(graph);
  findBatch(graph);
  has_matmuls_ =
      llvm::any_of(graph.nodes, [&](const Node& node) { return hasMainLoop(graph, node); });
  std::set<std::string> seen;
  for (const Node& node : graph.nodes) {
    if (seen.insert(extentsText(node.shape)).second) counts_.push_back(productOf(node.shape));
  }
}

/// A size that plays several roles gets the one with the finest classes.
void SizeClassifier::findRoles(const Graph& graph, bool batch_invariant,
                               std::set<std::string> exact) {
  for (const std::string& name : exact) sizes_[name].why_exact = "a kernel needs its value";
  std::set<std::string> reduced;
  std::set<std::string> contracted;
  for (const Node& node : graph.nodes) {
    for (const Extent& extent : contractedExtents(graph, node)) addNames(extent, contracted);
  }
  // A decoder's rows have `past + length` elements. Fine classes of `past` would not tell their
  // alignment, and a cache that grows would meet a new one every few tokens.
  const auto add_row_lengths = [&](const Extent& extent, std::set<std::string>& names) {
    forEachSizeName(extent, [&](const std::string& name) {
      if (!contracted.contains(name) || !isAddedToOtherSizes(name, extent)) names.insert(name);
    });
  };
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Sort) {
      addNames(graph[node.operands[0]].shape[node.axes[0]], reduced);
      addNames(node.shape[node.axes[0]], reduced);
    }
    if (node.kind != NodeKind::Reduce && node.kind != NodeKind::Scan) continue;
    const Node& elements = graph[node.operands[0]];
    const bool fixes_order = batch_invariant && dependsOnOrder(node.combiner, elements.dtype);
    for (const int axis : node.axes) {
      if (fixes_order) addNames(elements.shape[axis], exact);
      add_row_lengths(elements.shape[axis], reduced);
    }
  }

  for (const std::string& name : exact) {
    if (sizes_[name].why_exact.empty())
      sizes_[name].why_exact = "it is the length of a batch-invariant row";
  }

  std::set<std::string> innermost;
  for (const Input& input : graph.inputs) {
    if (graph[input.node].rank() > 1) add_row_lengths(graph[input.node].shape.back(), innermost);
  }
  for (const Requirement& requirement : graph.requirements) {
    if (requirement.relation == Requirement::Relation::AtMost) continue;
    std::set<std::string> names;
    addNames(requirement.left, names);
    addNames(requirement.right, names);
    if (names.size() == 1) sizes_[*names.begin()].conditions.push_back(requirement);
    if (names.size() <= 1) continue;
    for (const std::string& name : names) {
      sizes_[name].why_exact =
          fmt::format("'{}' must match '{}'", requirement.left.str(), requirement.right.str());
    }
    exact.merge(names);
  }
  for (auto& [name, size] : sizes_) {
    if (exact.contains(name))
      size.role = Role::Exact;
    else if (reduced.contains(name))
      size.role = Role::Reduced;
    else if (innermost.contains(name))
      size.role = Role::Innermost;
    else if (contracted.contains(name) && size.conditions.empty())
      size.role = Role::Contracted;
  }
}

void SizeClassifier::findUnits(const Graph& graph) {
  const auto note_strides = [&](const Node& node) {
    if (node.rank() == 0) return;
    const int64_t unit = max_access_bytes / bytesOf(node.dtype);
    std::set<std::string> names;
    for (const Extent& extent : llvm::drop_begin(node.shape)) addNames(extent, names);
    for (const std::string& name : names) {
      NamedSize& size = sizes_[name];
      if (size.role != Role::Contracted) size.unit = std::max(size.unit, unit);
    }
  };
  for (const Input& input : graph.inputs) note_strides(graph[input.node]);
  for (const Output& output : graph.outputs) note_strides(graph[output.node]);
}

void SizeClassifier::findRowOwners(const Graph& graph) {
  const auto note = [&](const Node& owner, int axis) {
    const auto named = sizes_.find(owner.shape[axis].str());
    if (named == sizes_.end()) return;
    const Extent count = productOf(owner.shape);
    if (!llvm::is_contained(named->second.row_owners, count))
      named->second.row_owners.push_back(count);
  };
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Input && node.rank() > 1) note(node, node.rank() - 1);
    if (node.kind != NodeKind::Reduce) continue;
    for (const int axis : node.axes) note(graph[node.operands[0]], axis);
  }
}

/// Whether the size is that of very many short rows, such as a number of classes. Such a size
/// rarely changes, and only a plan for its exact value can unroll the rows.
bool SizeClassifier::isLengthOfRecords(const std::string& name, const Sizes& sizes) const {
  const int64_t size = sizes.at(name);
  if (!isShortExtent(size) || name == batch_) return false;
  return llvm::any_of(sizes_.at(name).row_owners, [&](const Extent& count) {
    return count.evaluate(sizes) >= size * many_records;
  });
}

/// Among the sizes that have no role yet, the batch is the outermost one of the input with the most
/// axes.
void SizeClassifier::findBatch(const Graph& graph) {
  int best_rank = 0;
  for (const Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    for (const Extent& extent : node.shape) {
      const auto named = sizes_.find(extent.str());
      if (named == sizes_.end() || node.rank() <= best_rank) continue;
      if (named->second.role != Role::Other || !named->second.conditions.empty()) continue;
      batch_ = named->first;
      best_rank = node.rank();
    }
  }
  if (batch_) sizes_[*batch_].role = Role::Batch;
}

/// The range that holds `size`. A batch's range is widened later, once the other sizes are known.
SizeRange SizeClassifier::rangeOf(const std::string& name, int64_t size) const {
  const NamedSize& named = sizes_.at(name);
  const SizeRange point{size, size};
  if (named.role == Role::Exact || size == 0 || size > max_elements) return point;
  if (named.role == Role::Contracted) return contractedRangeOf(size);
  const SizeRange octave = octaveOf(size, named.unit);
  if (named.conditions.empty()) return octave;
  return holdThroughout(named.conditions, name, octave) ? octave : point;
}

int64_t SizeClassifier::largestCount(const Sizes& sizes) const {
  int64_t largest = 1;
  for (const Extent& count : counts_) largest = std::max(largest, count.evaluate(sizes));
  return largest;
}

/// If rows are small, puts the batch into one of a few wide ranges: few rows, many rows, or so many
/// that they need 64-bit indices. `size_class` has all the other sizes already.
void SizeClassifier::widenBatch(SizeClass& size_class, int64_t rows) const {
  const std::string& name = batch_.value();
  Sizes probe = size_class.typical;
  probe[name] = few_rows;
  const int64_t row_elements = ceilDiv(largestCount(probe), few_rows);
  if (row_elements > max_batched_elements || rows == 0) return;

  // An odd number of rows, so that no heuristic counts on what divides it.
  const auto rows_with = [&](int64_t elements) { return elements / row_elements | 1; };
  const int64_t max_narrow_rows = max_narrow_elements / row_elements;
  const int64_t least_many_rows = (has_matmuls_ ? few_matmul_rows : few_rows) + 1;
  SizeRange& range = size_class.ranges[name];
  int64_t& typical = size_class.typical[name];
  if (rows <= few_rows) {
    range = {1, few_rows};
    typical = few_rows;
  } else if (rows < least_many_rows) {
    range = {few_rows + 1, least_many_rows - 1};
    typical = range.high - 1;
  } else if (rows <= max_narrow_rows) {
    range = {least_many_rows, max_narrow_rows};
    typical = std::max(rows_with(many_elements), 2 * least_many_rows - 1);
  } else {
    range = {max_narrow_rows + 1, max_elements};
    typical = rows_with(wide_elements);
  }
}

SizeClass SizeClassifier::classOf(const Sizes& sizes) const {
  SizeClass size_class;
  for (const auto& [name, named] : sizes_) {
    const int64_t size = sizes.at(name);
    const bool is_model_width =
        named.role == Role::Reduced && named.unit > 1 && size % exact_row_multiple == 0;
    const bool is_exact = is_model_width || isLengthOfRecords(name, sizes);
    const SizeRange range = is_exact ? SizeRange{size, size} : rangeOf(name, size);
    size_class.ranges[name] = range;
    size_class.typical[name] = range.high;
  }
  if (batch_) widenBatch(size_class, sizes.at(*batch_));
  return size_class;
}

/// `known` has ranges for some of the sizes. For each range of the size `name` that meets `wanted`,
/// this appends to `classes` a copy of `known` with that range added. It stops once there are more
/// than `limit`.
void SizeClassifier::extend(SizeClass known, const std::string& name, SizeRange wanted,
                            size_t limit, std::vector<SizeClass>& classes) const {
  const NamedSize& named = sizes_.at(name);
  const bool is_point = wanted.low == wanted.high;
  std::set<SizeRange> seen;
  const auto add = [&](int64_t size) {
    known.ranges[name] = is_point ? wanted : rangeOf(name, size);
    known.typical[name] = known.ranges[name].high;
    if (named.role == Role::Batch && !is_point) widenBatch(known, size);
    if (seen.insert(known.ranges[name]).second) classes.push_back(known);
    return known.ranges[name];
  };
  for (int64_t size = wanted.low; size <= wanted.high && classes.size() <= limit;) {
    // The aligned class goes first, since the misaligned one's range holds most of its sizes too.
    if (const int64_t aligned = ceilDiv(size, named.unit) * named.unit; aligned <= wanted.high)
      add(aligned);
    const SizeRange range = add(size);
    size = range.unit == 1 ? range.high + 1 : size + 1;
  }
}

void SizeClassifier::checkClassCount(const SizeRanges& ranges, size_t limit) const {
  // The batch has the fewest classes where the other sizes are least.
  SizeClass least;
  for (const auto& [name, named] : sizes_) least.typical[name] = ranges.at(name).low;
  double total = 1;
  std::string causes;
  bool has_matching_sizes = false;
  for (const auto& [name, named] : sizes_) {
    const SizeRange wanted = ranges.at(name);
    std::vector<SizeClass> classes;
    if (named.role != Role::Exact) extend(least, name, wanted, limit, classes);
    const int64_t count =
        named.role == Role::Exact ? wanted.high - wanted.low + 1 : std::ssize(classes);
    if (count == 1) continue;
    total *= static_cast<double>(count);
    causes += fmt::format("\n  '{}' needs {}", name, count);
    if (named.role == Role::Exact)
      causes += ", one for each value, since " + named.why_exact;
    else if (!named.conditions.empty())
      causes += ", or more, since it must meet this: " + named.conditions.front().reason;
    has_matching_sizes |= named.why_exact.find("must match") != std::string::npos;
  }
  if (total <= static_cast<double>(limit)) return;
  throwUserError(
      "these ranges need at least {:.0f} plans, one for each combination of size classes, and a "
      "bundle holds at most {}:{}\nnarrow the ranges{}",
      total, limit, causes, has_matching_sizes ? ", or state one size in terms of the others" : "");
}

std::vector<SizeClass> SizeClassifier::classesIn(const SizeRanges& ranges, size_t limit) const {
  checkClassCount(ranges, limit);
  // The batch goes last, since its classes depend on the other sizes.
  auto names = llvm::to_vector_of<std::string>(llvm::make_first_range(sizes_));
  std::ranges::stable_partition(names, [&](const std::string& name) { return name != batch_; });
  std::vector<SizeClass> classes(1);
  for (const std::string& name : names) {
    for (const SizeClass& known : std::exchange(classes, {}))
      extend(known, name, ranges.at(name), limit, classes);
    if (classes.size() > limit)
      throwUserError(
          "these ranges need more than {} plans, which a bundle cannot hold; narrow that of '{}'",
          limit, name);
  }
  return classes;
}

}  // namespace fusewright
