#include "cpu/winograd.h"

#ifdef __x86_64__

#include "cpu/panels.h"
#include "cpu/threads.h"
#include "cpu/winograd_kernels.h"
#include "ir/contraction.h"
#include "llvm/Support/MathExtras.h"

namespace fusewright::cpu {
namespace {

// Each block transforms all the filters again, which takes as long as multiplying about 8 tiles.
constexpr int64_t max_block_tiles = 96;

WinogradShape winogradShapeOf(const Product& convolution) {
  const std::vector<int64_t>& images = convolution.a.shape;
  return {.is_of_bytes = isByteProduct(convolution.node),
          .images = images[0],
          .height = images[2],
          .width = images[3],
          .channels = images[1],
          .filters = convolution.b.shape[0],
          .top_padding = convolution.node.slides[0].padding,
          .left_padding = convolution.node.slides[1].padding};
}

PanelLayout panelsOf(const WinogradShape& shape) {
  const int64_t depth = 9 * shape.channels;
  return {.depth = depth,
          .columns = shape.filters,
          .depth_stride = 1,
          .column_stride = depth,
          .offsets = {0},
          .element_bytes = shape.is_of_bytes ? 1 : 4,
          .word_terms = shape.is_of_bytes ? 2 : 1};
}

class WinogradProduct final : public LoadedProduct {
 public:
  explicit WinogradProduct(const Product& product)
      : shape_(winogradShapeOf(product)),
        filters_(panelsOf(shape_), product),
        block_tiles_(equalBlockRows(shape_.tiles(), max_block_tiles, winograd_tile_rows)) {}

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    const std::shared_ptr<const void> panels = filters_.panels(memory);
    const auto run_block = [&](int64_t number, int64_t first_panel, int64_t end_panel) {
      const int64_t first_tile = number * block_tiles_;
      const WinogradBlock block{.images = memory.a,
                                .panels = panels.get(),
                                .bias = static_cast<const float*>(memory.bias),
                                .result = memory.result,
                                .first_tile = first_tile,
                                .tiles = std::min(block_tiles_, shape_.tiles() - first_tile),
                                .first_panel = first_panel,
                                .end_panel = end_panel};
      convolveByWinograd(shape_, block, scratchMemory(winogradScratchBytes(shape_, block_tiles_)));
    };
    constexpr int64_t products_per_tile = 16;
    sharePanels(llvm::divideCeilSigned(shape_.tiles(), block_tiles_), filters_.layout.panelCount(),
                block_tiles_ * products_per_tile * shape_.channels * panel_columns, run_block);
  }

 private:
  WinogradShape shape_;
  PackedOperand filters_;
  int64_t block_tiles_;
};

}  // namespace

std::unique_ptr<LoadedProduct> loadWinograd(const Product& product) {
  return std::make_unique<WinogradProduct>(product);
}

}  // namespace fusewright::cpu

#endif
