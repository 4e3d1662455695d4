#include "plan/size_classes.h"

#include <bit>

#include "indexing/bound_graph.h"
#include "ir/binding.h"
#include "simplify/fuse_attention.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// Below this, a plan for twice the size would leave most of its threads idle.
constexpr int64_t least_ranged = 5;
// Such rows are a model's own widths. They rarely change, and deserve tiles that fit them exactly.
constexpr int64_t exact_row_multiple = 128;

// Up to about one row for each SM, latency decides the schedule; from there on, bandwidth does.
constexpr int64_t few_rows = 128;
// A row up to this size keeps one block busy for only microseconds, so its schedule suits any
// number of rows. A larger one must be spread over the chip if there are few.
constexpr int64_t max_batched_elements = int64_t{1} << 16;
// The elements of a typical call with many rows: far more than any cache holds, and then more than
// 32 bits can count.
constexpr int64_t many_elements = int64_t{1} << 26;
constexpr int64_t max_narrow_elements = int64_t{1} << 30;
constexpr int64_t wide_elements = int64_t{1} << 34;

void addNames(const Extent& extent, std::set<std::string>& names) {
  forEachSizeName(extent, [&](const std::string& name) { names.insert(name); });
}

bool holdThroughout(llvm::ArrayRef<const Requirement*> conditions, const std::string& name,
                    SizeRange range) try {
  SizeAlgebra algebra({{name, range}}, {{name, range.high}});
  return llvm::all_of(conditions, [&](const Requirement* own) {
    const Quantity left = algebra.evaluate(own->left);
    return left == algebra.evaluate(own->right) ||
           (own->relation == Requirement::Relation::OneOrEqual && left == 1);
  });
} catch (const Error&) {
  return false;
}

}  // namespace

bool SizeClass::isOnePoint() const {
  return llvm::all_of(ranges,
                      [](const auto& range) { return range.second.low == range.second.high; });
}

SizeClassifier::SizeClassifier(const Graph& graph, bool exact_rows) : graph_(graph) {
  for (const std::string& name : sizeNames(graph)) roles_[name] = {};
  if (roles_.empty()) return;
  findRoles(exact_rows);
  findBatch();
  std::set<std::string> seen;
  for (const Node& node : graph.nodes) {
    if (seen.insert(extentsText(node.shape)).second) counts_.push_back(productOf(node.shape));
  }
}

void SizeClassifier::findRoles(bool exact_rows) {
  std::set<std::string> reduced;
  std::set<std::string> exact;
  for (const Node& node : graph_.nodes) {
    if (node.kind != NodeKind::Reduce && node.kind != NodeKind::Scan) continue;
    for (const int axis : node.axes) addNames(graph_[node.operands[0]].shape[axis], reduced);
  }
  for (const Requirement& requirement : graph_.requirements) {
    if (requirement.relation == Requirement::Relation::AtMost) continue;
    std::set<std::string> names;
    addNames(requirement.left, names);
    addNames(requirement.right, names);
    if (names.size() == 1)
      roles_[*names.begin()].conditions.push_back(&requirement);
    else
      exact.merge(names);
  }
  for (const Extent& size : fusedHeadSizes(graph_)) addNames(size, exact);
  for (auto& [name, role] : roles_) {
    role.is_reduced = reduced.contains(name);
    role.is_exact = exact.contains(name) || (exact_rows && role.is_reduced);
  }
  const auto note_strides = [&](const Node& node) {
    for (const Extent& extent : llvm::ArrayRef(node.shape).drop_front(std::min(node.rank(), 1))) {
      forEachSizeName(extent, [&](const std::string& name) {
        roles_[name].unit =
            std::max<int64_t>(roles_[name].unit, max_access_bytes / bytesOf(node.dtype));
      });
    }
  };
  for (const Input& input : graph_.inputs) note_strides(graph_[input.node]);
  for (const Output& output : graph_.outputs) note_strides(graph_[output.node]);
}

/// The outermost size of the input with the most axes, among those that no row's length depends on.
void SizeClassifier::findBatch() {
  std::set<std::string> innermost;
  for (const Input& input : graph_.inputs) {
    if (graph_[input.node].rank() > 1) addNames(graph_[input.node].shape.back(), innermost);
  }
  int best_rank = 0;
  for (const Input& input : graph_.inputs) {
    const Node& node = graph_[input.node];
    for (const Extent& extent : node.shape) {
      const auto role = roles_.find(extent.str());
      if (role == roles_.end() || role->second.is_exact || role->second.is_reduced ||
          !role->second.conditions.empty() || innermost.contains(role->first) ||
          node.rank() <= best_rank)
        continue;
      batch_ = role->first;
      best_rank = node.rank();
    }
  }
}

/// The sizes up to the next power of two that are as aligned as this one.
SizeRange SizeClassifier::octaveOf(const std::string& name, int64_t size) const {
  const Role& role = roles_.at(name);
  if (role.is_exact || size < least_ranged || size > max_elements) return {size, size};
  const auto high = static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
  // The typical size is the highest, so it must be as odd as the others.
  const SizeRange range =
      size % role.unit == 0
          ? SizeRange{high / 2 / role.unit * role.unit + role.unit, high, role.unit}
          : SizeRange{high / 2 + 1, high % role.unit == 0 ? high - 1 : high};
  return role.conditions.empty() || holdThroughout(role.conditions, name, range)
             ? range
             : SizeRange{size, size};
}

int64_t SizeClassifier::largestCount(const Sizes& sizes) const {
  int64_t largest = 1;
  for (const Extent& count : counts_) largest = std::max(largest, count.evaluate(sizes));
  return largest;
}

/// `found` has the other sizes.
void SizeClassifier::addBatch(SizeClass& found, int64_t rows) const {
  const std::string& name = batch_.value();
  Sizes probe = found.typical;
  probe[name] = few_rows;
  const int64_t row_elements = ceilDiv(largestCount(probe), few_rows);
  if (row_elements > max_batched_elements || rows == 0) return;
  const bool is_wide = rows > max_narrow_elements / row_elements;
  found.ranges[name] = rows <= few_rows ? SizeRange{1, few_rows}
                       : is_wide ? SizeRange{max_narrow_elements / row_elements + 1, max_elements}
                                 : SizeRange{few_rows + 1, max_narrow_elements / row_elements};
  // An odd number, so that no heuristic counts on what divides it.
  found.typical[name] =
      rows <= few_rows ? few_rows : (is_wide ? wide_elements : many_elements) / row_elements | 1;
}

SizeClass SizeClassifier::classOf(const Sizes& sizes) const {
  SizeClass found;
  for (const auto& [name, role] : roles_) {
    const int64_t size = sizes.at(name);
    const bool is_width = role.is_reduced && role.unit > 1 && size % exact_row_multiple == 0;
    const SizeRange& range = found.ranges[name] =
        is_width ? SizeRange{size, size} : octaveOf(name, size);
    found.typical[name] = range.high;
  }
  if (batch_) addBatch(found, sizes.at(*batch_));
  return found;
}

/// Adds to `classes` those that `known` has with each class of one more size.
void SizeClassifier::extend(SizeClass known, const std::string& name, SizeRange wanted,
                            size_t limit, std::vector<SizeClass>& classes) const {
  const Role& role = roles_.at(name);
  const bool is_point = wanted.low == wanted.high;
  std::set<SizeRange> seen;
  const auto add = [&](int64_t size) {
    known.ranges[name] = is_point ? wanted : octaveOf(name, size);
    known.typical[name] = known.ranges[name].high;
    if (name == batch_ && !is_point) addBatch(known, size);
    if (seen.insert(known.ranges[name]).second) classes.push_back(known);
    return known.ranges[name];
  };
  for (int64_t size = wanted.low; size <= wanted.high;) {
    // The aligned class goes first, since the other's plan would serve most of its sizes too.
    if (const int64_t aligned = ceilDiv(size, role.unit) * role.unit; aligned <= wanted.high)
      add(aligned);
    const SizeRange range = add(size);
    size = range.unit == 1 ? range.high + 1 : size + 1;
    if (classes.size() > limit)
      throwUserError("the range of the size '{}' needs more than {} plans{}; narrow it", name,
                     limit,
                     role.is_exact || !role.conditions.empty()
                         ? ", one for each value, since it must match another size or is "
                           "the length of a batch-invariant row"
                         : "");
  }
}

std::vector<SizeClass> SizeClassifier::classesIn(const SizeRanges& ranges, size_t limit) const {
  // The batch's classes depend on the other sizes.
  auto names = llvm::to_vector_of<std::string>(llvm::make_first_range(roles_));
  std::ranges::stable_partition(names, [&](const std::string& name) { return name != batch_; });
  std::vector<SizeClass> classes(1);
  for (const std::string& name : names) {
    for (const SizeClass& known : std::exchange(classes, {}))
      extend(known, name, ranges.at(name), limit, classes);
  }
  return classes;
}

}  // namespace fusewright
