#include <limits>
#include <numeric>

#include "fuzz/random_case.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright::fuzz {
namespace {

double randomReal(Dice& dice, bool with_specials) {
  using Limits = std::numeric_limits<double>;
  if (with_specials && dice.oneIn(50))
    return dice.pick({Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), -0.0, 0.0, 3e38,
                      -7e4, 1e-40, 2.5, 464.0});
  return dice.between(-40000, 40000) / 9973.0;
}

Scalar randomElement(DType dtype, Dice& dice, bool whole, bool with_specials) {
  if (dtype == DType::Bool) return dice.oneIn(2);
  if (whole) return int64_t{dice.between(-3, 3)};
  if (categoryOf(dtype) == Category::Integer)
    return with_specials && dice.oneIn(20) ? static_cast<int64_t>(dice.bits())
                                           : dice.between(-9, 40);
  if (categoryOf(dtype) == Category::Float) return randomReal(dice, with_specials);
  return std::complex<double>{randomReal(dice, false), randomReal(dice, false)};
}

/// The strides, which element of the memory has index 0, and how many the memory needs.
struct RandomLayout {
  std::vector<int64_t> strides;
  int64_t first = 0;
  int64_t elements = 1;
};

RandomLayout randomLayout(const std::vector<int64_t>& shape, Dice& dice, bool plain,
                          bool may_expand) {
  std::vector<int> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (!plain && dice.oneIn(2)) dice.shuffle(inner_first);
  RandomLayout layout{.strides = std::vector<int64_t>(shape.size())};
  for (const int axis : inner_first) {
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    if (!plain && may_expand && dice.oneIn(10)) continue;
    int64_t stride = layout.elements;
    if (!plain && dice.oneIn(6)) stride = stride == 1 ? 2 : stride + dice.pick({1, 2, 8, 16});
    layout.elements = stride * extent;
    const bool reversed = !plain && dice.oneIn(16);
    layout.strides[axis] = reversed ? -stride : stride;
    if (reversed) layout.first += stride * (extent - 1);
  }
  const int skew = !plain && dice.oneIn(3) ? dice.between(1, 8) : 0;
  layout.first += skew;
  layout.elements += skew;
  return layout;
}

}  // namespace

void randomizeClass(SizeClass& sizes, const Case& test, Dice& dice) {
  if (dice.oneIn(3)) return;
  for (auto& [name, range] : sizes.ranges) {
    // The graph may need exactly this size.
    if (range.low == range.high) continue;
    const int64_t size = test.graph.default_sizes.at(name);
    const int64_t unit = std::gcd<int64_t>(size, dice.pick({1, 2, 8, 8, 16}));
    const int64_t units = size / unit;
    const int64_t low = dice.pick<int64_t>({1, units / 2 + 1, units});
    const int64_t high = dice.pick<int64_t>({units, units + 1, 2 * units, 9 * units});
    range = {low * unit, high * unit, unit};
    sizes.typical[name] = unit * (dice.oneIn(3) ? dice.between(low, high) : high);
  }
}

std::vector<Argument> randomArguments(const Case& test) {
  const Graph& graph = test.graph;
  std::vector<Argument> arguments;
  for (const auto& [number, input] : llvm::enumerate(graph.inputs)) {
    const Node& node = graph[input.node];
    // By name, so that an input keeps its data while the shrinker removes others.
    Dice dice(std::accumulate(node.name.begin(), node.name.end(), test.seed,
                              [](uint64_t seed, char c) { return seed * 131 + c; }));
    const bool whole = node.name.starts_with(whole_prefix);
    const bool with_specials = dice.oneIn(3);
    if (node.host_scalar) {
      arguments.emplace_back(castScalar(randomElement(node.dtype, dice, whole, false), node.dtype));
      continue;
    }
    std::vector<int64_t> shape;
    for (const Extent& extent : node.shape) shape.push_back(extent.evaluate(graph.default_sizes));
    const bool written =
        llvm::any_of(graph.outputs, [input = static_cast<int>(number)](const Output& output) {
          return output.kind == Output::Kind::InPlace && output.input == input;
        });
    const RandomLayout layout = randomLayout(shape, dice, !test.random_strides, !written);
    const Tensor memory = Tensor::empty(node.dtype, {layout.elements});
    char* data = static_cast<char*>(memory.data());
    const int bytes = bytesOf(node.dtype);
    for (int64_t i = 0; i < layout.elements; ++i)
      storeScalar(randomElement(node.dtype, dice, whole, with_specials), node.dtype,
                  data + i * bytes);
    // Any bytes are packed elements too, and there are more than enough.
    arguments.emplace_back(Tensor(data + layout.first * bytes, node.dtype, shape, layout.strides,
                                  Place::cpu(), memory.owner()));
  }
  return arguments;
}

}  // namespace fusewright::fuzz
