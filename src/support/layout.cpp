#include "fusewright/layout.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

enum class AxisOrder : uint8_t { Forward, Backward, ChannelsLast };

struct LayoutInfo {
  Layout layout;
  std::string_view name;
  AxisOrder order;
  /// The rank that the layout is for, or nothing if it suits every rank.
  std::optional<size_t> rank;

  bool suits(const std::vector<int64_t>& shape) const { return !rank || *rank == shape.size(); }
};

/// A row for each Layout, in the enum's order.
constexpr std::array<LayoutInfo, 8> layout_table = {{
    {Layout::RowMajor, "row_major", AxisOrder::Forward, std::nullopt},
    {Layout::ColumnMajor, "column_major", AxisOrder::Backward, std::nullopt},
    {Layout::NCW, "ncw", AxisOrder::Forward, 3},
    {Layout::NCHW, "nchw", AxisOrder::Forward, 4},
    {Layout::NCDHW, "ncdhw", AxisOrder::Forward, 5},
    {Layout::NWC, "nwc", AxisOrder::ChannelsLast, 3},
    {Layout::NHWC, "nhwc", AxisOrder::ChannelsLast, 4},
    {Layout::NDHWC, "ndhwc", AxisOrder::ChannelsLast, 5},
}};

const LayoutInfo& rowOf(Layout layout) {
  return layout_table.at(static_cast<size_t>(layout));
}

std::vector<size_t> axesInnermostFirst(AxisOrder order, size_t rank) {
  std::vector<size_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (order == AxisOrder::ChannelsLast) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  if (order != AxisOrder::Backward) std::reverse(axes.begin(), axes.end());
  return axes;
}

}  // namespace

std::string_view layoutName(Layout layout) {
  return rowOf(layout).name;
}

std::optional<Layout> layoutFromName(std::string_view name) {
  for (const LayoutInfo& info : layout_table) {
    if (info.name == name) return info.layout;
  }
  return std::nullopt;
}

std::vector<int64_t> stridesOf(Layout layout, const std::vector<int64_t>& shape) {
  const LayoutInfo& info = rowOf(layout);
  if (!info.suits(shape)) {
    throwUserError("the layout {} is for rank {}, but the tensor has rank {}", info.name,
                   info.rank.value_or(0), shape.size());
  }
  numelOf(shape);  // Throws before a stride can overflow.

  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (const size_t axis : axesInnermostFirst(info.order, shape.size())) {
    strides[axis] = stride;
    // As in PyTorch, an empty axis does not make the strides outside it 0.
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool hasLayout(Layout layout, const std::vector<int64_t>& shape,
               const std::vector<int64_t>& strides) {
  if (!rowOf(layout).suits(shape) || strides.size() != shape.size()) return false;
  if (numelOf(shape) == 0) return true;
  const std::vector<int64_t> dense = stridesOf(layout, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::optional<Layout> layoutOf(const std::vector<int64_t>& shape,
                               const std::vector<int64_t>& strides) {
  for (const LayoutInfo& info : layout_table) {
    if (hasLayout(info.layout, shape, strides)) return info.layout;
  }
  return std::nullopt;
}

}  // namespace fusewright
