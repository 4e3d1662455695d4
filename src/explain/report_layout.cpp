#include "explain/report_layout.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace fusewright {
namespace {

// A wider row would not fit beside the text of the page.
constexpr int max_boxes_in_row = 4;
constexpr double gap = 12;
constexpr int sweeps = 9;

/// Each box is as low as its users allow, so that an input is right above its first use.
std::vector<int> assignRows(const std::vector<LayoutBox>& boxes) {
  std::vector<int> heights(boxes.size());
  std::vector<int> filled;
  int floor = 0;
  for (int box = static_cast<int>(boxes.size()) - 1; box >= 0; --box) {
    if (box + 1 < std::ssize(boxes) && boxes[box].band != boxes[box + 1].band)
      floor = static_cast<int>(filled.size());
    int& height = heights[box] = std::max(heights[box], floor);
    while (height < std::ssize(filled) && filled[height] == max_boxes_in_row) ++height;
    if (height == std::ssize(filled)) filled.push_back(0);
    ++filled[height];
    for (const int source : boxes[box].sources)
      heights[source] = std::max(heights[source], height + 1);
  }
  for (int& height : heights) height = static_cast<int>(filled.size()) - 1 - height;
  return heights;
}

/// A box, or the place where a wire crosses a row.
struct Item {
  double width = 0;
  double x = 0;
  llvm::SmallVector<int, 2> above;
  llvm::SmallVector<int, 2> below;
};

class Arrangement {
 public:
  explicit Arrangement(const std::vector<LayoutBox>& boxes)
      : box_rows_(assignRows(boxes)), chains_(boxes.size()) {
    for (const auto& [number, box] : llvm::enumerate(boxes)) {
      const int row = box_rows_[number];
      const int item = add(row, box.width);
      chains_[number] = {item};
      for (const int source : box.sources) connect(reach(source, row - 1), item);
    }
  }

  /// Moves each row towards its neighbours in the row before it.
  void sweep(bool downwards) {
    for (size_t step = 0; step < rows_.size(); ++step) {
      std::vector<int>& row = rows_[downwards ? step : rows_.size() - 1 - step];
      for (const int item : row) items_[item].x = wantedX(items_[item], downwards);
      llvm::stable_sort(row, [&](int a, int b) { return items_[a].x < items_[b].x; });
      spread(row);
    }
  }

  GraphLayout result() const {
    double left = std::numeric_limits<double>::max();
    for (const Item& item : items_) left = std::min(left, item.x - item.width / 2);
    const auto pixel = [&](double x) { return static_cast<int>(std::lround(x - left)); };
    GraphLayout layout;
    for (const Item& item : items_)
      layout.width = std::max(layout.width, pixel(item.x + item.width / 2));
    for (const auto& [row, chain] : llvm::zip_equal(box_rows_, chains_)) {
      layout.boxes.push_back({row, pixel(items_[chain[0]].x)});
      for (const int item : llvm::drop_begin(chain))
        layout.boxes.back().wire.push_back(pixel(items_[item].x));
    }
    return layout;
  }

 private:
  int add(int row, double width) {
    if (row >= std::ssize(rows_)) rows_.resize(row + 1);
    rows_[row].push_back(static_cast<int>(items_.size()));
    items_.push_back({width});
    return rows_[row].back();
  }

  void connect(int upper, int lower) {
    items_[upper].below.push_back(lower);
    items_[lower].above.push_back(upper);
  }

  /// The item that carries a box's value in a row. All its users share one wire.
  int reach(int box, int row) {
    std::vector<int>& chain = chains_[box];
    for (int next = box_rows_[box] + static_cast<int>(chain.size()); next <= row; ++next) {
      const int item = add(next, 0);
      connect(chain.back(), item);
      chain.push_back(item);
    }
    return chain[row - box_rows_[box]];
  }

  double wantedX(const Item& item, bool downwards) const {
    const auto& first = downwards ? item.above : item.below;
    const auto& neighbours = !first.empty() ? first : downwards ? item.below : item.above;
    double sum = 0;
    for (const int neighbour : neighbours) sum += items_[neighbour].x;
    // Without this pull, a long graph drifts sideways.
    constexpr double pull_to_centre = 0.97;
    return neighbours.empty() ? 0 : pull_to_centre * sum / static_cast<double>(neighbours.size());
  }

  /// Removes overlaps with the least squared movement: items that touch move as one cluster.
  void spread(const std::vector<int>& row) {
    struct Cluster {
      double sum;
      int count;
      double shift() const { return sum / count; }
    };
    std::vector<double> packed;
    std::vector<Cluster> clusters;
    double edge = 0;
    for (const int item : row) {
      packed.push_back(edge + items_[item].width / 2);
      edge += items_[item].width + gap;
      Cluster cluster{items_[item].x - packed.back(), 1};
      for (; !clusters.empty() && clusters.back().shift() > cluster.shift(); clusters.pop_back())
        cluster = {cluster.sum + clusters.back().sum, cluster.count + clusters.back().count};
      clusters.push_back(cluster);
    }
    size_t next = 0;
    for (const Cluster& cluster : clusters) {
      for (int i = 0; i < cluster.count; ++i, ++next)
        items_[row[next]].x = packed[next] + cluster.shift();
    }
  }

  std::vector<int> box_rows_;
  /// For each box: its own item, and then those of its wire.
  std::vector<std::vector<int>> chains_;
  std::vector<Item> items_;
  std::vector<std::vector<int>> rows_;
};

}  // namespace

GraphLayout layOut(const std::vector<LayoutBox>& boxes) {
  Arrangement arrangement(boxes);
  for (int sweep = 0; sweep < sweeps; ++sweep) arrangement.sweep(sweep % 2 != 0);
  return arrangement.result();
}

}  // namespace fusewright
