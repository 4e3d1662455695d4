// Ops that sample an image between its pixels, at positions that are data.
#include <cmath>

#include "fusewright/grid_sample.h"
#include "onnx/node_writer.h"
#include "ops/resize_names.h"

namespace fusewright::onnx {
namespace {

Value sampleGrid(const Node& node) {
  // Before opset 20 the modes are called bilinear and bicubic.
  std::string mode = node.text("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const GridSampleOptions options{.mode = interpolationNamed(mode),
                                  .padding = gridPaddingNamed(node.text("padding_mode", "zeros")),
                                  .align_corners = node.flag("align_corners")};
  return cast(gridSample(asFloat(node[0]), node[1], options), node[0].dtype());
}

Value affineGrid(const Node& node) {
  const Shape size = node.extents(1);
  const int axes = static_cast<int>(size.size()) - 2;
  require(axes == 2 || axes == 3, "its size needs 4 or 5 numbers");
  const Value theta = broadcast(widened(node[0]), {size[0], axes, axes + 1});
  // The grid is [N, spatial axes..., coordinates], and the first coordinate is that of the last
  // axis.
  const auto column = [&](int number) {
    return reshape(select(theta, 2, number), joined(joined({size[0]}, Shape(axes, 1)), {axes}));
  };
  Value grid = column(axes);
  for (int number = 0; number < axes; ++number) {
    const Extent& length = size[1 + axes - number];
    const Value steps = cast(node.builder.iota(length), theta.dtype());
    const Value coordinate = node.flag("align_corners") ? steps * 2 / max(length - 1, 1) - 1
                                                        : (steps * 2 + 1) / length - 1;
    grid = grid + column(number) * along(coordinate, axes - number, axes + 2);
  }
  return cast(grid, node[0].dtype());
}

/// Where the regions of RoiAlign lie along one axis of the image. Each value is [regions].
struct RegionAxis {
  /// `axis` is 0 for the height and 1 for the width.
  RegionAxis(const Node& node, int axis)
      : bins(node.integer(axis == 0 ? "output_height" : "output_width", 1)) {
    require(node.rank(1) == 2 && bins > 0, "it needs regions of 2 axes, and at least one bin");
    const std::string mode = node.text("coordinate_transformation_mode",
                                       node.opset < 16 ? "output_half_pixel" : "half_pixel");
    const double shift = mode == "half_pixel" ? 0.5 : 0;
    const auto edge = [&](int column) {
      return widened(select(node[1], 1, column)) * node.real("spatial_scale", 1) - shift;
    };
    start = edge(1 - axis);
    const Value length = edge(3 - axis) - start;
    bin = (mode == "half_pixel" ? length : maximum(length, 1)) / bins;
    const int64_t ratio = node.integer("sampling_ratio", 0);
    samples =
        ratio > 0 ? node.builder.full(bin.shape(), ratio, bin.dtype()) : maximum(ceil(bin), 0);
  }

  int64_t bins;
  Value start = 0;
  /// The length of a bin, and how many samples it has.
  Value bin = 0;
  Value samples = 0;
};

/// The most samples that any region's bin has, along each axis.
Value mostSamples(const Node& node) {
  const auto most = [&](int axis) { return amax(pad(RegionAxis(node, axis).samples, 0, 0, 1, 1)); };
  return cast(stack({most(0), most(1)}), DType::I64);
}

/// The samples of RoiAlign along one axis. Each value is [regions, bins, samples].
struct RegionSamples {
  RegionSamples(const Node& node, int axis, const Extent& count) {
    const RegionAxis region(node, axis);
    const auto counting = [&](const Extent& length, int along_axis) {
      return along(cast(node.builder.iota(length), region.bin.dtype()), along_axis, 3);
    };
    const Value bin = along(region.bin, 0, 3);
    const Value samples = along(region.samples, 0, 3);
    const Value position = along(region.start, 0, 3) + counting(region.bins, 1) * bin +
                           (counting(count, 2) + 0.5) * bin / samples;
    const Extent length = node.shape(0)[2 + axis];
    exists = broadcast(counting(count, 2) < samples, position.shape());
    const Value is_inside = exists & (position >= -1) & (position <= length);
    const Value clamped = where(is_inside, clamp(position, 0, length - 1), 0);
    const Value low = cast(floor(clamped), DType::I64);
    const Value fraction = clamped - floor(clamped);
    taps = {{low, where(is_inside, 1 - fraction, 0)},
            {minimum(low + 1, length - 1), where(is_inside, fraction, 0)}};
    per_bin = maximum(region.samples, 1);
  }

  /// False for the samples that only a larger region has.
  Value exists = false;
  /// The position and the weight of the two pixels next to each sample.
  std::vector<std::pair<Value, Value>> taps;
  /// The number of samples in a bin of each region, but at least 1.
  Value per_bin = 1;
};

/// The fourth input has the most samples along each axis.
Value alignRegions(const Node& node) {
  require(node.rank(0) == 4, "its input needs 4 axes");
  const Shape image = node.shape(0);
  const Shape counts = node.extents(3);
  const RegionSamples rows(node, 0, counts[0]);
  const RegionSamples columns(node, 1, counts[1]);
  // The samples are [regions, bins, samples, bins, samples], and then have the channels.
  const auto of_rows = [](const Value& x) { return unsqueeze(unsqueeze(x, 3), 4); };
  const auto of_columns = [](const Value& x) { return unsqueeze(unsqueeze(x, 1), 2); };
  const Value pixels = flatten(permute(widened(node[0]), {0, 2, 3, 1}), 0, 2);
  const Value first_row = along(cast(node[2], DType::I64), 0, 5) * image[2];
  const bool takes_maximum = node.text("mode", "avg") == "max";
  OptionalValue samples;
  for (const auto& [row, row_weight] : rows.taps) {
    for (const auto& [column, column_weight] : columns.taps) {
      const Value pixel =
          embedding((first_row + of_rows(row)) * image[3] + of_columns(column), pixels);
      const Value term = pixel * unsqueeze(of_rows(row_weight) * of_columns(column_weight), 5);
      samples = !samples ? term : takes_maximum ? maximum(*samples, term) : *samples + term;
    }
  }
  const Value exists = unsqueeze(of_rows(rows.exists) & of_columns(columns.exists), 5);
  const Value pooled =
      takes_maximum
          ? where(any(exists, {2, 4}), amax(where(exists, *samples, -HUGE_VAL), {2, 4}), 0)
          : sum(*samples, {2, 4}) / along(rows.per_bin * columns.per_bin, 0, 4);
  return cast(permute(pooled, {0, 3, 1, 2}), node[0].dtype());
}

/// Without a sampling ratio, the size of each region decides how many samples it has.
std::optional<Nodes> expandRoiAlign(const Node& node) {
  NodeWriter writer(node.source);
  Names inputs{writer.input(0), writer.input(1), writer.input(2)};
  const int64_t ratio = node.integer("sampling_ratio", 0);
  inputs.push_back(ratio > 0 ? writer.constant(listOf({ratio, ratio}))
                             : writer.step<mostSamples>(inputs));
  return writer.finish({writer.step<alignRegions>(inputs)});
}

}  // namespace

void addSamplingOps(OpTables& ops) {
  ops.values["AffineGrid"] = affineGrid;
  ops.values["GridSample"] = sampleGrid;
  ops.expansions["RoiAlign"] = expandRoiAlign;
}

}  // namespace fusewright::onnx
