// Draws the graph, with a band for each segment.
#include <fmt/core.h>

#include <map>

#include "explain/report_layout.h"
#include "explain/report_parts.h"
#include "llvm/ADT/STLExtras.h"

namespace fusewright {
namespace {

// These lengths are in pixels. The style sheet's monospace letters are a little narrower than this.
constexpr int letter_width = 7;
constexpr int box_height = 32;
constexpr int row_height = 52;
constexpr int heading_height = 26;
constexpr int margin = 16;
constexpr int min_width = 420;
constexpr size_t max_label_bytes = 26;

std::string shortened(const std::string& text) {
  if (text.size() <= max_label_bytes) return text;
  size_t end = max_label_bytes - 3;
  // Do not cut in the middle of a UTF-8 character.
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "…";
}

std::string labelOf(const ValueReport& value) {
  return value.name.empty() ? value.op : value.name + " = " + value.op;
}

class Picture {
 public:
  Picture(const Report& report, const Folds& folds) : report_(report), folds_(folds) {
    for (int number = 0; number < std::ssize(report.segments); ++number)
      folds.isShown(number) ? addSegment(number) : addRepeat(number);
    layout_ = layOut(boxes_);
    for (const auto& [box, placed] : llvm::zip_equal(boxes_, layout_.boxes)) {
      if (placed.row >= std::ssize(row_bands_)) row_bands_.resize(placed.row + 1);
      row_bands_[placed.row] = box.band;
    }
  }

  std::string svg() const {
    const int rows = static_cast<int>(row_bands_.size());
    std::string text = fmt::format(R"(<svg width="{}" height="{}">)", width(),
                                   rows == 0 ? 0 : top(rows - 1) + row_height);
    for (int first = 0, end = 0; first < rows; first = end) {
      while (end < rows && row_bands_[end] == row_bands_[first]) ++end;
      text += band(first, end - 1);
    }
    std::vector<std::string> wires(boxes_.size());
    for (const auto& [user, box] : llvm::enumerate(boxes_)) {
      for (const int source : box.sources) wires[source] += branch(source, layout_.boxes[user]);
    }
    for (int box = 0; box < std::ssize(boxes_); ++box) text += value(box, trunk(box) + wires[box]);
    return text + "</svg>\n";
  }

 private:
  struct Shown {
    int value = 0;
    /// "op", "stored", or "given" for what no kernel computes.
    const char* style = nullptr;
  };

  /// An input or a number is drawn in each segment that reads it, which saves long wires.
  void addSegment(int number) {
    const SegmentReport& segment = report_.segments[number];
    const int band = static_cast<int>(band_segments_.size());
    band_segments_.push_back(number);
    std::map<int, int> here;
    for (const int id : segment.values) {
      std::vector<int> sources;
      for (const int operand : report_.values[id].operands) {
        if (!here.contains(operand))
          here[operand] =
              stored_.contains(operand) ? stored_[operand] : add(band, {operand, "given"}, {});
        sources.push_back(here[operand]);
      }
      const bool is_stored = llvm::is_contained(segment.stored, id);
      here[id] = add(band, {id, is_stored ? "stored" : "op"}, std::move(sources));
      if (is_stored) stored_[id] = here[id];
    }
  }

  /// Whatever reads the results of a hidden segment is wired to those of the one that is shown.
  void addRepeat(int number) {
    const SegmentReport& shown = report_.segments[folds_.shownAs(number)];
    for (const auto& [id, counterpart] :
         llvm::zip_equal(report_.segments[number].values, shown.values)) {
      if (stored_.contains(counterpart)) stored_[id] = stored_[counterpart];
    }
  }

  int add(int band, Shown shown, std::vector<int> sources) {
    const ValueReport& value = report_.values[shown.value];
    const size_t letters = std::max(shortened(labelOf(value)).size(), shortened(value.type).size());
    boxes_.push_back({band, static_cast<int>(letters + 2) * letter_width, std::move(sources)});
    shown_.push_back(shown);
    return static_cast<int>(boxes_.size()) - 1;
  }

  int width() const { return std::max(layout_.width + 2 * margin, min_width); }
  int left() const { return (width() - layout_.width) / 2; }
  int top(int row) const { return row * row_height + (row_bands_[row] + 1) * heading_height; }

  std::string band(int first_row, int last_row) const {
    const int segment = band_segments_[row_bands_[first_row]];
    const Fold* fold = folds_.around(segment);
    const int y = top(first_row) - heading_height;
    return fmt::format(
        R"(<a class="band" href="#s{0}" {1}><rect id="g{0}" y="{2}" width="100%" height="{3}"/>)"
        R"(<text x="8" y="{4}">segment {0}{5}</text></a>)"
        "\n",
        segment, hueAttribute(segment), y, top(last_row) + row_height - y - 6, y + 17,
        fold != nullptr ? fmt::format(", {} times", fold->count) : "");
  }

  /// An SVG curve from the bottom of the row above to the top of this one.
  std::string curveTo(int from_x, int row, int x) const {
    const int middle = (top(row - 1) + box_height + top(row)) / 2;
    return fmt::format("M{0} {1}C{0} {2} {3} {2} {3} {4}", left() + from_x,
                       top(row - 1) + box_height, middle, left() + x, top(row));
  }

  std::string trunk(int box) const {
    const PlacedBox& placed = layout_.boxes[box];
    std::string path;
    int row = placed.row;
    int x = placed.x;
    for (const int next : placed.wire)
      path += curveTo(std::exchange(x, next), ++row, next) + fmt::format("v{}", box_height);
    return path;
  }

  std::string branch(int source, const PlacedBox& user) const {
    const PlacedBox& from = layout_.boxes[source];
    const int crossed = user.row - from.row - 1;
    return curveTo(crossed == 0 ? from.x : from.wire[crossed - 1], user.row, user.x);
  }

  std::string value(int box, const std::string& wire) const {
    const ValueReport& value = report_.values[shown_[box].value];
    const int segment = band_segments_[boxes_[box].band];
    const int x = left() + layout_.boxes[box].x;
    const int y = top(layout_.boxes[box].row);
    const std::string line = value.line > 0 ? fmt::format(", line {}", value.line) : "";
    return fmt::format(R"(<a class="{}" href="#s{}" {}><title>{}: {}{}</title><path d="{}"/>)",
                       shown_[box].style, segment, hueAttribute(segment), escaped(labelOf(value)),
                       escaped(value.type), line, wire) +
           fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" rx="5"/>)",
                       x - boxes_[box].width / 2, y, boxes_[box].width, box_height) +
           fmt::format(R"(<text x="{0}" y="{1}">{2}</text><text x="{0}" y="{3}">{4}</text></a>)", x,
                       y + 14, escaped(shortened(labelOf(value))), y + 27,
                       escaped(shortened(value.type))) +
           "\n";
  }

  const Report& report_;
  const Folds& folds_;
  /// The segment that each band shows.
  std::vector<int> band_segments_;
  std::vector<LayoutBox> boxes_;
  std::vector<Shown> shown_;
  /// The box that writes each value to memory.
  std::map<int, int> stored_;
  GraphLayout layout_;
  std::vector<int> row_bands_;
};

}  // namespace

std::string graphPicture(const Report& report, const Folds& folds) {
  return Picture(report, folds).svg();
}

}  // namespace fusewright
