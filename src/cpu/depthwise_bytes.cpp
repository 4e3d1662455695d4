#include "cpu/depthwise_bytes.h"

#ifdef __x86_64__

#include "cpu/byte_kernels.h"
#include "cpu/panels.h"
#include "cpu/threads.h"
#include "cpu/windows.h"

namespace fusewright::cpu {
namespace {

// The kernel goes along a run once for each panel, so the run's pixels and sums should stay in L1.
constexpr int64_t run_elements = 2048;
constexpr int64_t least_run = 8;

class DepthwiseByteProduct final : public LoadedProduct {
 public:
  explicit DepthwiseByteProduct(const Product& product)
      : windows_(product),
        max_run_(std::max(run_elements / product.node.groups, least_run)),
        zeros_(std::min(max_run_ * windows_.step(), product.a.shape.back() * product.node.groups)),
        b_({.depth = std::ssize(windows_.taps()),
            .columns = product.node.groups,
            .depth_stride = 1,
            .column_stride = std::ssize(windows_.taps()),
            .offsets = {0},
            .word_terms = 2,
            .overlaps_last_panel = true},
           product) {}

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    const std::shared_ptr<const void> panels = b_.panels(memory);
    const auto* bytes = static_cast<const int8_t*>(panels.get());
    const std::vector<int16_t> widened(bytes, bytes + b_.layout.bytes());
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
    const int64_t tap_count = b_.layout.paddedDepth();
    auto* taps = static_cast<const uint8_t**>(scratchMemory(tap_count * int64_t{sizeof(void*)}));
    taps[tap_count - 1] = zeros_.data();
    DepthwiseRun run{.taps = taps,
                     .tap_count = tap_count,
                     .channels = b_.layout.columns,
                     .step = windows_.step()};
    Windows::Position position = windows_.at(first);
    for (int64_t number = first; number < end; number += run.positions) {
      const int64_t origin = windows_.origin(position);
      const bool has_padding = windows_.hasPadding(position);
      for (const auto& [tap, offset] : llvm::enumerate(windows_.taps())) {
        const bool is_padding = has_padding && windows_.isPadding(position, tap);
        taps[tap] = is_padding ? zeros_.data() : images + (origin + offset);
      }
      run.positions = std::min({windows_.runFrom(position), max_run_, end - number});
      sumTaps(run, panels, static_cast<int32_t*>(memory.result) + number * run.channels);
      windows_.advance(position, run.positions);
    }
  }

  Windows windows_;
  int64_t max_run_;
  /// The pixels of padding for a run.
  std::vector<uint8_t> zeros_;
  PackedOperand b_;
};

}  // namespace

bool isWideDepthwise(const Product& convolution) {
  const int64_t groups = convolution.node.groups;
  return groups >= panel_columns && convolution.b.shape[0] == groups && convolution.b.shape[1] == 1;
}

std::unique_ptr<LoadedProduct> loadDepthwiseBytes(const Product& convolution) {
  return std::make_unique<DepthwiseByteProduct>(convolution);
}

}  // namespace fusewright::cpu

#endif
