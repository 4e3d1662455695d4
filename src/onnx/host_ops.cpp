// NonMaxSuppression and Unique. Each step of theirs depends on the ones before, and the data
// decides how long their results are, so they run on the CPU between two fusions.
#include <bit>
#include <cmath>
#include <numeric>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

/// A box, as an interval along each of the two axes. It computes in float, as the op's inputs are.
struct Box {
  static Box of(const float* numbers, bool is_centred) {
    Box box{};
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[2 + axis];
      box.low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      box.high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  float area() const { return std::max(high[0] - low[0], 0.0F) * std::max(high[1] - low[1], 0.0F); }

  float low[2];
  float high[2];
};

float intersectionOverUnion(const Box& a, const Box& b) {
  Box common{};
  for (int axis = 0; axis < 2; ++axis) {
    common.low[axis] = std::max(a.low[axis], b.low[axis]);
    common.high[axis] = std::min(a.high[axis], b.high[axis]);
  }
  const float shared = common.area();
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

struct Suppression {
  int64_t max_boxes = 0;
  float max_overlap = 0;
  std::optional<float> min_score;

  /// The boxes that are kept, from the best score down. Of two with one score, the first is better.
  Integers choose(const std::vector<Box>& boxes, const float* scores) const {
    Integers candidates;
    for (int64_t box = 0; box < std::ssize(boxes); ++box) {
      if (min_score ? scores[box] > *min_score : !std::isnan(scores[box]))
        candidates.push_back(box);
    }
    std::ranges::stable_sort(candidates, std::greater(), [&](int64_t box) { return scores[box]; });
    Integers kept;
    for (const int64_t box : candidates) {
      if (std::ssize(kept) >= max_boxes) break;
      const auto overlaps = [&](int64_t better) {
        return intersectionOverUnion(boxes[box], boxes[better]) > max_overlap;
      };
      if (std::ranges::none_of(kept, overlaps)) kept.push_back(box);
    }
    return kept;
  }
};

std::vector<Tensor> suppressNonMaxima(const Node& node) {
  const Tensor corners = converted(node.constant(0), DType::F32);
  const Tensor scores = converted(node.constant(1), DType::F32);
  const Integers& shape = scores.shape();
  require(shape.size() == 3 && corners.shape() == Integers{shape[0], shape[2], 4},
          "its boxes must be [batch, boxes, 4], and its scores [batch, classes, boxes]");
  Suppression suppression;
  if (node.has(2)) suppression.max_boxes = fixed(node.extent(2));
  if (node.has(3)) suppression.max_overlap = static_cast<float>(node.real(3));
  if (node.has(4)) suppression.min_score = static_cast<float>(node.real(4));

  const bool is_centred = node.flag("center_point_box");
  const auto* next_box = static_cast<const float*>(corners.data());
  const auto* next_scores = static_cast<const float*>(scores.data());
  Integers selected;
  for (int64_t image = 0; image < shape[0] && scores.numel() > 0; ++image) {
    std::vector<Box> boxes;
    for (; std::ssize(boxes) < shape[2]; next_box += 4)
      boxes.push_back(Box::of(next_box, is_centred));
    for (int64_t kind = 0; kind < shape[1]; ++kind, next_scores += shape[2]) {
      for (const int64_t box : suppression.choose(boxes, next_scores))
        selected.insert(selected.end(), {image, kind, box});
    }
  }
  return {tensorOf<int64_t>(DType::I64, selected, {std::ssize(selected) / 3, 3})};
}

/// Integers that are ordered as the tensor's elements are. The two zeros are equal, and all NaNs
/// are equal and come last.
Integers sortKeysOf(const Tensor& tensor) {
  if (isInteger(tensor.dtype())) return integersOf(tensor);
  Integers keys;
  for (const double real : realsOf(tensor)) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(real));
    keys.push_back(std::isnan(real) ? std::numeric_limits<int64_t>::max()
                   : real < 0       ? -magnitude
                                    : magnitude);
  }
  return keys;
}

/// The positions of each group of equal slices along the first axis. Groups and positions ascend.
std::vector<Integers> groupsOfEqualSlices(const Tensor& slices) {
  const Integers keys = sortKeysOf(slices);
  const int64_t count = slices.shape()[0];
  const auto keys_of = [&](int64_t position) {
    const size_t length = keys.size() / count;
    return std::span(keys).subspan(position * length, length);
  };
  Integers order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, keys_of);
  std::vector<Integers> groups;
  for (const int64_t position : order) {
    if (groups.empty() || !std::ranges::equal(keys_of(groups.back()[0]), keys_of(position)))
      groups.emplace_back();
    groups.back().push_back(position);
  }
  return groups;
}

std::vector<Tensor> findUnique(const Node& node) {
  const bool has_axis = node.find<int64_t>("axis").has_value();
  const int axis = has_axis ? node.axis(0) : 0;
  const auto input_in = [&](Target& target) {
    const Value x = target.builder.weight("x", node.constant(0));
    return has_axis ? x : reshape(x, {productOf(x.shape())});
  };
  Target arrange("slices");
  const Value x = input_in(arrange);
  Axes order = axesBetween(0, x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Tensor slices = arrange.evaluate({permute(x, order)})[0];

  std::vector<Integers> groups = groupsOfEqualSlices(slices);
  if (!node.flag("sorted", true)) std::ranges::sort(groups);
  Integers firsts;
  Integers counts;
  Integers inverse(slices.shape()[0]);
  for (const Integers& group : groups) {
    for (const int64_t position : group) inverse[position] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  Target pick("unique");
  const Value picked =
      indexSelect(input_in(pick), axis, pick.builder.weight("firsts", listOf(firsts)));
  return {pick.evaluate({picked})[0], listOf(firsts), listOf(inverse), listOf(counts)};
}

}  // namespace

void addHostOps(HostOps& ops) {
  ops["NonMaxSuppression"] = suppressNonMaxima;
  ops["Unique"] = findUnique;
}

}  // namespace fusewright::onnx
