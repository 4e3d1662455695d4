// Each product is a batch of matmuls [rows, depth] by [depth, columns]. For a convolution, the
// batch is its groups, a row is a position of the result, and the depth runs over a window's taps
// and then over a group's channels.
//
// The second operand is packed into panels (panels.h). A thread takes a block of rows that stays in
// L2, and multiplies it by one panel after another. It first copies rows that are not contiguous.
#include "cpu/panel_matmuls.h"

#ifdef __x86_64__

#include <cstring>

#include "cpu/byte_kernels.h"
#include "cpu/depthwise_bytes.h"
#include "cpu/float_kernels.h"
#include "cpu/panels.h"
#include "cpu/threads.h"
#include "cpu/windows.h"
#include "ir/contraction.h"
#include "llvm/Support/MathExtras.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright::cpu {
namespace {

// Half of the smallest L2 cache of such a chip.
constexpr int64_t row_block_bytes = int64_t{256} << 10;
// Each block reads all the panels. With fewer rows than this it would wait for them.
constexpr int64_t min_block_rows = 96;
constexpr int64_t max_block_rows = 192;
constexpr int64_t short_block_rows = 48;
// Half of L1.
constexpr int64_t cached_panel_bytes = int64_t{16} << 10;

/// The layout for the product's dtype, so far without any sizes.
PanelLayout emptyLayoutFor(const Product& product) {
  if (isByteProduct(product.node)) return {.word_terms = byte_step_terms};
  return {.element_bytes = sizeof(float)};
}

/// One matmul of the batch: the elements at which its rows and its sums start, and the number of
/// its packed matrix.
struct BatchMember {
  int64_t a_offset = 0;
  int64_t matrix = 0;
  int64_t result_offset = 0;
};

struct Matmuls {
  std::vector<BatchMember> members;
  int64_t rows = 0;
  int64_t result_row_stride = 0;
  PanelLayout b;
  /// Gives `count` rows from the row `first` on. `a` is the member's. It may copy them to
  /// `scratch`, which has room for rows of the padded depth.
  std::function<ByteRows(const uint8_t* a, int64_t first, int64_t count, uint8_t* scratch)> rows_of;
};

/// The rows of a matrix. Its sizes count elements.
struct StridedRows {
  int64_t row_stride = 0;
  int64_t depth_stride = 0;
  int64_t depth = 0;
  int64_t room = 0;
  int64_t element_bytes = 1;

  ByteRows operator()(const uint8_t* a, int64_t first, int64_t count, uint8_t* scratch) const {
    const ByteRows given{a + first * row_stride * element_bytes, count, row_stride * element_bytes};
    if (depth_stride == 1 && room == depth) return given;
    const int64_t room_bytes = room * element_bytes;
    const int64_t span = depth_stride == 1 ? depth : 1;
    for (int64_t k = 0; k < depth; k += span)
      copyByteRows({given.first + k * depth_stride * element_bytes, count, given.stride},
                   span * element_bytes, scratch + k * element_bytes, room_bytes);
    return {scratch, count, room_bytes};
  }
};

Matmuls matmulsOf(const Product& matmul) {
  const size_t rank = matmul.result.shape.size();
  const auto last_two = [&](const std::vector<int64_t>& list) {
    return std::pair(list[rank - 2], list[rank - 1]);
  };
  Matmuls problem{.rows = matmul.result.shape[rank - 2], .b = emptyLayoutFor(matmul)};
  PanelLayout& b = problem.b;
  problem.result_row_stride = last_two(matmul.result.strides).first;
  FW_INVARIANT(matmul.result.shape.back() == 1 || matmul.result.strides.back() == 1,
               "the rows of a matmul's result are not contiguous");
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
  problem.rows_of =
      StridedRows{row_stride, depth_stride, b.depth, b.paddedDepth(), b.element_bytes};
  return problem;
}

/// Copies the windows of a convolution, as rows.
class WindowRows {
 public:
  WindowRows(const Product& convolution, const PanelLayout& filters)
      : windows_(convolution),
        element_bytes_(filters.element_bytes),
        tap_bytes_(convolution.b.shape[1] * element_bytes_),
        row_bytes_(filters.paddedDepth() * element_bytes_) {
    for (const int64_t tap : windows_.taps()) {
      const int64_t offset = tap * element_bytes_;
      if (spans_.empty() || spans_.back().offset + spans_.back().bytes != offset)
        spans_.push_back({offset});
      spans_.back().bytes += tap_bytes_;
    }
  }

  ByteRows operator()(const uint8_t* images, int64_t first, int64_t count, uint8_t* scratch) const {
    Windows::Position position = windows_.at(first);
    for (int64_t done = 0; done < count;) {
      const int64_t run = std::min(windows_.runFrom(position), count - done);
      uint8_t* to = scratch + done * row_bytes_;
      windows_.hasPadding(position) ? copyTaps(images, position, run, to)
                                    : copySpans(images, position, run, to);
      windows_.advance(position, run);
      done += run;
    }
    return {scratch, count, row_bytes_};
  }

 private:
  /// Taps that are neighbours in memory. Both numbers count bytes.
  struct Span {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  void copySpans(const uint8_t* images, const Windows::Position& position, int64_t run,
                 uint8_t* to) const {
    const uint8_t* window = images + windows_.origin(position) * element_bytes_;
    for (const auto& [offset, bytes] : spans_) {
      copyByteRows({window + offset, run, windows_.step() * element_bytes_}, bytes, to, row_bytes_);
      to += bytes;
    }
  }

  void copyTaps(const uint8_t* images, const Windows::Position& position, int64_t run,
                uint8_t* to) const {
    const int64_t origin = windows_.origin(position);
    std::memset(to, 0, run * row_bytes_);
    for (const auto& [tap, offset] : llvm::enumerate(windows_.taps())) {
      if (windows_.isPadding(position, tap)) continue;
      const uint8_t* pixel = images + (origin + offset) * element_bytes_;
      copyByteRows({pixel, run, windows_.step() * element_bytes_}, tap_bytes_,
                   to + tap * tap_bytes_, row_bytes_);
    }
  }

  Windows windows_;
  int64_t element_bytes_;
  /// The channels of one group.
  int64_t tap_bytes_;
  int64_t row_bytes_;
  std::vector<Span> spans_;
};

Matmuls matmulsOfGroups(const Product& convolution) {
  const int64_t filters = convolution.b.shape[0];
  Matmuls problem{.rows = numelOf(convolution.result.shape) / filters,
                  .result_row_stride = filters,
                  .b = emptyLayoutFor(convolution)};
  PanelLayout& b = problem.b;
  b.depth = b.column_stride = numelOf(convolution.b.shape) / filters;
  b.columns = filters / convolution.node.groups;
  b.depth_stride = 1;
  for (int64_t group = 0; group < convolution.node.groups; ++group) {
    b.offsets.push_back(group * b.columns * b.depth);
    problem.members.push_back({group * convolution.b.shape[1], group, group * b.columns});
  }
  const auto is_plain = [](const Slide& slide) { return slide.stride == 1 && slide.padding == 0; };
  if (b.depth == convolution.b.shape[1] && llvm::all_of(convolution.node.slides, is_plain))
    problem.rows_of =
        StridedRows{convolution.a.shape[1], 1, b.depth, b.paddedDepth(), b.element_bytes};
  else
    problem.rows_of = WindowRows(convolution, b);
  return problem;
}

/// Writes the order of steps for each panel of bytes.
void orderAllSteps(const PanelLayout& layout, const void* panels, void* orders) {
  const int64_t steps = layout.paddedDepth() / byte_step_terms;
  for (int64_t panel = 0; panel < layout.totalPanels(); ++panel)
    orderSteps(static_cast<const int8_t*>(panels) + panel * layout.panelBytes(), steps,
               static_cast<int32_t*>(orders) + panel * (steps + 1));
}

PanelMetadata metadataFor(const PanelLayout& layout) {
  if (layout.element_bytes != 1) return {};
  const int64_t numbers = layout.totalPanels() * (layout.paddedDepth() / byte_step_terms + 1);
  return {numbers * int64_t{sizeof(int32_t)}, orderAllSteps};
}

class PanelMatmul final : public LoadedProduct {
 public:
  PanelMatmul(Matmuls problem, const Product& product)
      : problem_(std::move(problem)), b_(problem_.b, product, metadataFor(problem_.b)) {
    const PanelLayout& b = b_.layout;
    // A block writes its sums one panel at a time, which touches a cache line of each row. So if
    // all panels stay in L1 anyway, a block of few rows is better.
    const bool panels_fit = b.panelCount() * b.panelBytes() <= cached_panel_bytes;
    const int64_t fitting =
        std::clamp(row_block_bytes / rowBytes(), min_block_rows, max_block_rows);
    block_rows_ = equalBlockRows(problem_.rows, panels_fit ? short_block_rows : fitting,
                                 isOfBytes() ? byte_tile_rows : float_tile_rows);
    row_blocks_ = llvm::divideCeilSigned(problem_.rows, block_rows_);
  }

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    const std::shared_ptr<const void> panels = b_.panels(memory);
    // The work is counted in bytes of a panel, since a byte takes about as long for either dtype.
    sharePanels(std::ssize(problem_.members) * row_blocks_, b_.layout.panelCount(),
                block_rows_ * b_.layout.panelBytes(),
                [&](int64_t block, int64_t first, int64_t end) {
                  runBlock(memory, static_cast<const int8_t*>(panels.get()), block, first, end);
                });
  }

 private:
  bool isOfBytes() const { return b_.layout.element_bytes == 1; }
  int64_t rowBytes() const { return b_.layout.paddedDepth() * b_.layout.element_bytes; }

  /// Blocks are counted by member, and then by rows.
  void runBlock(const ProductMemory& memory, const int8_t* panels, int64_t block,
                int64_t first_panel, int64_t end_panel) const {
    const PanelLayout& b = b_.layout;
    const BatchMember& member = problem_.members[block / row_blocks_];
    const int64_t first_row = block % row_blocks_ * block_rows_;
    // The terms that pad the depth of bytes are not written, since the panels have 0 there.
    const ByteRows rows =
        problem_.rows_of(static_cast<const uint8_t*>(memory.a) + member.a_offset * b.element_bytes,
                         first_row, std::min(block_rows_, problem_.rows - first_row),
                         static_cast<uint8_t*>(scratchMemory(block_rows_ * rowBytes())));

    const int64_t first_column = first_panel * panel_columns;
    const int64_t columns = std::min(end_panel * panel_columns, b.columns) - first_column;
    const int64_t first_sum =
        member.result_offset + first_row * problem_.result_row_stride + first_column;
    const int64_t panel = member.matrix * b.panelCount() + first_panel;
    if (isOfBytes())
      return multiplyBytes(rows, panels, panel, columns,
                           static_cast<int32_t*>(memory.result) + first_sum);
    const auto* bias = static_cast<const float*>(memory.bias);
    multiplyFloats({.rows = reinterpret_cast<const float*>(rows.first),
                    .row_count = rows.count,
                    .row_stride = rows.stride / b.element_bytes,
                    .depth = b.depth,
                    .panels = reinterpret_cast<const float*>(panels + panel * b.panelBytes()),
                    .columns = columns,
                    .bias = bias != nullptr ? bias + first_column : nullptr,
                    .sums = static_cast<float*>(memory.result) + first_sum,
                    .sums_stride = problem_.result_row_stride});
  }

  /// Multiplies by as many panels from number `panel` on as hold `columns` columns.
  void multiplyBytes(const ByteRows& rows, const int8_t* panels, int64_t panel, int64_t columns,
                     int32_t* sums) const {
    const PanelLayout& b = b_.layout;
    const auto* orders = reinterpret_cast<const int32_t*>(panels + b.bytes());
    const int64_t steps = b.paddedDepth() / byte_step_terms;
    for (int64_t column = 0; column < columns; column += panel_columns, ++panel)
      multiplyByPanel(rows, {panels + panel * b.panelBytes(), steps, orders + panel * (steps + 1)},
                      std::min<int64_t>(panel_columns, columns - column), sums + column,
                      problem_.result_row_stride);
  }

  Matmuls problem_;
  PackedOperand b_;
  int64_t block_rows_ = 0;
  int64_t row_blocks_ = 0;
};

}  // namespace

std::unique_ptr<LoadedProduct> loadPanelMatmul(const Product& product) {
  if (product.node.kind == NodeKind::Matmul)
    return std::make_unique<PanelMatmul>(matmulsOf(product), product);
  if (isByteProduct(product.node) && isWideDepthwise(product)) return loadDepthwiseBytes(product);
  return std::make_unique<PanelMatmul>(matmulsOfGroups(product), product);
}

}  // namespace fusewright::cpu

#endif
