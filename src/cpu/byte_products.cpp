// Each product is a batch of matmuls [rows, depth] by [depth, columns]. For a convolution, the
// batch is its groups, a row is a position of the result, and the depth runs over a window's taps
// and then over a group's channels.
//
// The second operand is packed into panels (byte_kernels.h). A thread widens a block of rows to 16
// bits, in scratch memory that stays in L2, and then multiplies the block by one panel after
// another.
#include "cpu/byte_products.h"

#ifdef __x86_64__

#include <fmt/ranges.h>

#include <cstring>

#include "cpu/byte_kernels.h"
#include "cpu/memory_pool.h"
#include "cpu/threads.h"
#include "cpu/weight_operand.h"
#include "cpu/windows.h"
#include "llvm/Support/MathExtras.h"
#include "support/shape.h"

namespace fusewright::cpu {
namespace {

// Half of the smallest L2 cache of such a chip.
constexpr int64_t row_block_bytes = int64_t{128} << 10;
constexpr int64_t max_block_rows = int64_t{16} * byte_tile_rows;
constexpr int64_t low_block_rows = int64_t{2} * byte_tile_rows;
// Half of L1.
constexpr int64_t cached_panel_bytes = int64_t{16} << 10;
// These take about 10 microseconds, which is enough to repay waking a thread.
constexpr double multiplications_worth_a_thread = 1e6;

int64_t threadsWorthWaking(double multiplications) {
  return static_cast<int64_t>(std::min(multiplications / multiplications_worth_a_thread, 1e6));
}

/// Matrices [depth, columns] in the second operand, and their panels.
struct PanelLayout {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  /// Where each matrix starts.
  std::vector<int64_t> offsets;
  /// Whether the last panel starts early, so that it is full. Otherwise it ends in zeros.
  bool overlaps_last_panel = false;

  int64_t evenDepth() const { return depth + depth % 2; }
  int64_t panelCount() const { return llvm::divideCeilSigned(columns, byte_panel_columns); }
  int64_t panelBytes() const { return evenDepth() * byte_panel_columns; }
  int64_t bytes() const { return std::ssize(offsets) * panelCount() * panelBytes(); }

  /// Calls `visit` with each element's place in the operand, and its place in the panels.
  void forEachElement(const auto& visit) const {
    int64_t panel_start = 0;
    for (const int64_t offset : offsets) {
      for (int64_t next = 0; next < columns; next += byte_panel_columns) {
        const int64_t first =
            overlaps_last_panel ? std::min(next, columns - byte_panel_columns) : next;
        const int64_t count = std::min<int64_t>(byte_panel_columns, columns - first);
        for (int64_t k = 0; k < depth; ++k) {
          for (int64_t column = 0; column < count; ++column)
            visit(offset + k * depth_stride + (first + column) * column_stride,
                  panel_start + placeInPanel(k, column));
        }
        panel_start += panelBytes();
      }
    }
  }

  void pack(const void* operand, void* panels) const {
    std::memset(panels, 0, bytes());
    forEachElement([=](int64_t in_operand, int64_t in_panels) {
      static_cast<int8_t*>(panels)[in_panels] = static_cast<const int8_t*>(operand)[in_operand];
    });
  }

  void unpack(const void* panels, void* operand) const {
    forEachElement([=](int64_t in_operand, int64_t in_panels) {
      static_cast<int8_t*>(operand)[in_operand] = static_cast<const int8_t*>(panels)[in_panels];
    });
  }
};

/// The second operand as panels: packed once if it is a weight, and otherwise at each call.
class PackedOperand {
 public:
  PackedOperand(PanelLayout given, const Product& product) : layout(std::move(given)) {
    const std::optional<WeightOperand> weight = WeightOperand::of(product);
    if (!weight) return;
    const std::string name = fmt::format("panels of {} by {}, {} by {}, at {}, {}", layout.depth,
                                         layout.depth_stride, layout.columns, layout.column_stride,
                                         layout.offsets, layout.overlaps_last_panel);
    of_weight_ = weight->arranged(name, layout.bytes(), std::bind_front(&PanelLayout::pack, layout),
                                  std::bind_front(&PanelLayout::unpack, layout));
  }

  std::shared_ptr<const int8_t> panels(const ProductMemory& memory) const {
    if (of_weight_) return std::static_pointer_cast<const int8_t>(of_weight_);
    const std::shared_ptr<void> packed = allocatePooled(layout.bytes());
    layout.pack(memory.b, packed.get());
    return std::static_pointer_cast<const int8_t>(packed);
  }

  const PanelLayout layout;

 private:
  std::shared_ptr<void> of_weight_;
};

/// One matmul of the batch: where its rows and its sums start, and the number of its packed matrix.
struct BatchMember {
  int64_t a_offset = 0;
  int64_t matrix = 0;
  int64_t result_offset = 0;
};

struct ByteMatmuls {
  std::vector<BatchMember> members;
  int64_t rows = 0;
  int64_t result_row_stride = 0;
  int64_t result_column_stride = 1;
  PanelLayout b;
  /// Writes `count` rows from the row `first` on. `a` is the member's, and each row of `to` has
  /// room for the even depth.
  std::function<void(const uint8_t* a, int64_t first, int64_t count, int16_t* to)> widen_rows;
};

/// Writes the rows of a matrix.
struct StridedRows {
  int64_t row_stride = 0;
  int64_t depth_stride = 0;
  int64_t depth = 0;
  int64_t room = 0;

  void operator()(const uint8_t* a, int64_t first, int64_t count, int16_t* to) const {
    a += first * row_stride;
    if (depth_stride == 1 && row_stride == depth && room == depth)
      return widenBytes(a, count * depth, to);
    for (int64_t row = 0; row < count; ++row) {
      if (depth_stride == 1) {
        widenBytes(a + row * row_stride, depth, to + row * room);
        continue;
      }
      for (int64_t k = 0; k < depth; ++k)
        to[row * room + k] = a[row * row_stride + k * depth_stride];
    }
  }
};

ByteMatmuls byteMatmulsOf(const Product& matmul) {
  const size_t rank = matmul.result.shape.size();
  const auto last_two = [&](const std::vector<int64_t>& list) {
    return std::pair(list[rank - 2], list[rank - 1]);
  };
  ByteMatmuls problem{.rows = matmul.result.shape[rank - 2]};
  PanelLayout& b = problem.b;
  std::tie(problem.result_row_stride, problem.result_column_stride) =
      last_two(matmul.result.strides);
  std::tie(b.depth, b.columns) = last_two(matmul.b.shape);
  std::tie(b.depth_stride, b.column_stride) = last_two(matmul.b.strides);

  // Members that a broadcast gives the same matrix share its panels.
  std::map<int64_t, int64_t> matrices;
  const int64_t batch = numelOf(llvm::ArrayRef(matmul.result.shape).drop_back(2));
  for (int64_t number = 0; number < batch; ++number) {
    const auto offset_in = [&](const Product::Operand& operand) {
      int64_t offset = 0;
      int64_t rest = number;
      for (size_t axis = rank - 2; axis-- > 0; rest /= matmul.result.shape[axis])
        offset += rest % matmul.result.shape[axis] * operand.strides[axis];
      return offset;
    };
    const auto [matrix, is_new] = matrices.try_emplace(offset_in(matmul.b), std::ssize(matrices));
    if (is_new) b.offsets.push_back(matrix->first);
    problem.members.push_back({offset_in(matmul.a), matrix->second, offset_in(matmul.result)});
  }

  const auto [row_stride, depth_stride] = last_two(matmul.a.strides);
  problem.widen_rows = StridedRows{row_stride, depth_stride, b.depth, b.evenDepth()};
  return problem;
}

/// Writes the windows of a convolution as rows.
class WindowRows {
 public:
  WindowRows(const Product& convolution, int64_t room)
      : windows_(convolution), channels_(convolution.b.shape[1]), room_(room) {
    for (const int64_t tap : windows_.taps()) {
      if (runs_.empty() || runs_.back().offset + runs_.back().count != tap) runs_.push_back({tap});
      runs_.back().count += channels_;
    }
  }

  void operator()(const uint8_t* images, int64_t first, int64_t count, int16_t* to) const {
    for (Windows::Position position = windows_.at(first); count > 0; --count, to += room_) {
      windows_.hasPadding(position) ? writeTaps(images, position, to)
                                    : writeRuns(images + windows_.origin(position), to);
      windows_.advance(position);
    }
  }

 private:
  /// Taps that are neighbours in memory.
  struct Run {
    int64_t offset = 0;
    int64_t count = 0;
  };

  void writeRuns(const uint8_t* window, int16_t* to) const {
    for (const auto& [offset, count] : runs_) {
      widenBytes(window + offset, count, to);
      to += count;
    }
  }

  void writeTaps(const uint8_t* images, const Windows::Position& position, int16_t* to) const {
    const int64_t origin = windows_.origin(position);
    for (const auto& [tap, offset] : llvm::enumerate(windows_.taps())) {
      if (windows_.isPadding(position, tap))
        std::fill_n(to, channels_, 0);
      else
        widenBytes(images + (origin + offset), channels_, to);
      to += channels_;
    }
  }

  Windows windows_;
  /// Those of one group.
  int64_t channels_;
  int64_t room_;
  std::vector<Run> runs_;
};

ByteMatmuls byteMatmulsOfGroups(const Product& convolution) {
  const int64_t filters = convolution.b.shape[0];
  const int64_t depth = numelOf(convolution.b.shape) / filters;
  const int64_t columns = filters / convolution.node.groups;
  ByteMatmuls problem{
      .rows = numelOf(convolution.result.shape) / filters,
      .result_row_stride = filters,
      .b = {.depth = depth, .columns = columns, .depth_stride = 1, .column_stride = depth}};
  for (int64_t group = 0; group < convolution.node.groups; ++group) {
    problem.b.offsets.push_back(group * columns * depth);
    problem.members.push_back({group * convolution.b.shape[1], group, group * columns});
  }
  const auto is_plain = [](const Slide& slide) { return slide.stride == 1 && slide.padding == 0; };
  if (depth == convolution.b.shape[1] && llvm::all_of(convolution.node.slides, is_plain))
    problem.widen_rows = StridedRows{convolution.a.shape[1], 1, depth, problem.b.evenDepth()};
  else
    problem.widen_rows = WindowRows(convolution, problem.b.evenDepth());
  return problem;
}

class ByteMatmulProduct final : public LoadedProduct {
 public:
  ByteMatmulProduct(ByteMatmuls problem, const Product& product)
      : problem_(std::move(problem)), b_(problem_.b, product) {
    const int64_t fitting = row_block_bytes / (problem_.b.evenDepth() * 2);
    // A block writes its sums column by column. So if all panels stay in L1, a low one is better.
    const bool panels_fit = b_.layout.panelCount() * b_.layout.panelBytes() <= cached_panel_bytes;
    block_rows_ = std::clamp<int64_t>(fitting / byte_tile_rows * byte_tile_rows, byte_tile_rows,
                                      panels_fit ? low_block_rows : max_block_rows);
    // Blocks of about the same size let the threads have equal shares.
    row_blocks_ = llvm::divideCeilSigned(problem_.rows, block_rows_);
    const int64_t tiles = llvm::divideCeilSigned(problem_.rows, row_blocks_ * byte_tile_rows);
    block_rows_ = tiles * byte_tile_rows;
  }

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    const std::shared_ptr<const int8_t> panels = b_.panels(memory);
    const int64_t tasks = std::ssize(problem_.members) * row_blocks_ * b_.layout.panelCount();
    const double per_task = static_cast<double>(block_rows_ * b_.layout.panelBytes());
    shareBlocks(tasks, threadsWorthWaking(static_cast<double>(tasks) * per_task),
                [&](int64_t first, int64_t end) { runTasks(memory, panels.get(), first, end); });
  }

 private:
  /// A task is one panel for one block of rows of one member, and they are counted in that order.
  void runTasks(const ProductMemory& memory, const int8_t* panels, int64_t first_task,
                int64_t end_task) const {
    const PanelLayout& b = b_.layout;
    const int64_t panel_count = b.panelCount();
    auto* rows = static_cast<int16_t*>(scratchMemory(block_rows_ * b.evenDepth() * 2));
    for (int64_t task = first_task; task < end_task;) {
      const BatchMember& member = problem_.members[task / panel_count / row_blocks_];
      const int64_t first_row = task / panel_count % row_blocks_ * block_rows_;
      const int64_t row_count = std::min(block_rows_, problem_.rows - first_row);
      // The element that makes the depth even is not written, since the panels have 0 there.
      problem_.widen_rows(static_cast<const uint8_t*>(memory.a) + member.a_offset, first_row,
                          row_count, rows);
      int32_t* sums = static_cast<int32_t*>(memory.result) + member.result_offset +
                      first_row * problem_.result_row_stride;
      for (int64_t panel = task % panel_count; panel < panel_count && task < end_task;
           ++panel, ++task)
        multiply(rows, row_count, panels + (member.matrix * panel_count + panel) * b.panelBytes(),
                 panel * byte_panel_columns, sums);
    }
  }

  void multiply(const int16_t* rows, int64_t row_count, const int8_t* panel, int64_t first_column,
                int32_t* sums) const {
    const int64_t depth = b_.layout.evenDepth();
    const int64_t columns = std::min<int64_t>(byte_panel_columns, b_.layout.columns - first_column);
    const int64_t row_stride = problem_.result_row_stride;
    const int64_t column_stride = problem_.result_column_stride;
    sums += first_column * column_stride;
    if (columns == byte_panel_columns && column_stride == 1)
      return multiplyByPanel(rows, row_count, depth, panel, sums, row_stride);
    int32_t whole[max_block_rows][byte_panel_columns];
    multiplyByPanel(rows, row_count, depth, panel, &whole[0][0], byte_panel_columns);
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        sums[row * row_stride + column * column_stride] = whole[row][column];
    }
  }

  ByteMatmuls problem_;
  PackedOperand b_;
  int64_t block_rows_ = 0;
  int64_t row_blocks_ = 0;
};

/// A convolution with one filter for each channel. As a batch of matmuls, it would use only one
/// column of each panel.
class DepthwiseByteProduct final : public LoadedProduct {
 public:
  explicit DepthwiseByteProduct(const Product& product)
      : windows_(product),
        zeros_(product.node.groups),
        b_({.depth = std::ssize(windows_.taps()),
            .columns = product.node.groups,
            .depth_stride = 1,
            .column_stride = std::ssize(windows_.taps()),
            .offsets = {0},
            .overlaps_last_panel = true},
           product) {}

  static bool suits(const Product& product) {
    const int64_t groups = product.node.groups;
    return groups >= byte_panel_columns && product.b.shape[0] == groups && product.b.shape[1] == 1;
  }

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    const std::shared_ptr<const int8_t> panels = b_.panels(memory);
    const std::vector<int16_t> widened(panels.get(), panels.get() + b_.layout.bytes());
    // Each multiplication takes about three times as long as one in a matmul.
    const double work = 3 * static_cast<double>(windows_.count() * b_.layout.bytes());
    shareBlocks(windows_.count(), threadsWorthWaking(work), [&](int64_t first, int64_t end) {
      runPositions(memory, widened.data(), first, end);
    });
  }

 private:
  void runPositions(const ProductMemory& memory, const int16_t* panels, int64_t first,
                    int64_t end) const {
    const auto* images = static_cast<const uint8_t*>(memory.a);
    const int64_t channels = b_.layout.columns;
    const int64_t tap_count = b_.layout.evenDepth();
    auto* taps = static_cast<const uint8_t**>(scratchMemory(tap_count * int64_t{sizeof(void*)}));
    taps[tap_count - 1] = zeros_.data();
    Windows::Position position = windows_.at(first);
    for (int64_t number = first; number < end; ++number, windows_.advance(position)) {
      const int64_t origin = windows_.origin(position);
      const bool has_padding = windows_.hasPadding(position);
      for (const auto& [tap, offset] : llvm::enumerate(windows_.taps())) {
        const bool is_padding = has_padding && windows_.isPadding(position, tap);
        taps[tap] = is_padding ? zeros_.data() : images + (origin + offset);
      }
      sumTaps(taps, tap_count, channels, panels,
              static_cast<int32_t*>(memory.result) + number * channels);
    }
  }

  Windows windows_;
  /// A pixel of padding.
  std::vector<uint8_t> zeros_;
  PackedOperand b_;
};

}  // namespace

std::unique_ptr<LoadedProduct> loadByteProduct(const Product& product) {
  if (product.node.kind == NodeKind::Matmul)
    return std::make_unique<ByteMatmulProduct>(byteMatmulsOf(product), product);
  if (DepthwiseByteProduct::suits(product)) return std::make_unique<DepthwiseByteProduct>(product);
  return std::make_unique<ByteMatmulProduct>(byteMatmulsOfGroups(product), product);
}

}  // namespace fusewright::cpu

#endif
