// Packs the second operand of a built-in product, and shares the product's work among threads.
//
// A *panel* has 16 columns of the operand. It is a series of *steps* along the depth, each of which
// has a *word* for each column: the few terms that one instruction multiplies and adds.
#pragma once

#include "cpu/panel_tiles.h"
#include "device/product.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright::cpu {

/// Matrices [depth, columns] in the second operand, and their panels.
struct PanelLayout {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  /// Where each matrix starts.
  std::vector<int64_t> offsets;
  /// 1 or 4.
  int64_t element_bytes = 1;
  /// The terms of a word: 1, 2 or 4. Zeros pad the depth to a multiple of it.
  int64_t word_terms = 1;
  /// Whether the last panel starts early, so that it is full. Otherwise it ends in zeros.
  bool overlaps_last_panel = false;

  int64_t paddedDepth() const { return (depth + word_terms - 1) / word_terms * word_terms; }
  /// Those of one matrix.
  int64_t panelCount() const { return (columns + panel_columns - 1) / panel_columns; }
  int64_t totalPanels() const { return std::ssize(offsets) * panelCount(); }
  int64_t panelBytes() const { return paddedDepth() * panel_columns * element_bytes; }
  int64_t bytes() const { return totalPanels() * panelBytes(); }
};

/// Data that a kernel precomputes from the panels. It is stored right after them.
struct PanelMetadata {
  int64_t bytes = 0;
  void (*write)(const PanelLayout& layout, const void* panels, void* metadata) = nullptr;
};

/// The second operand as panels: packed once if it is a weight, and otherwise at each call.
class PackedOperand {
 public:
  PackedOperand(PanelLayout given, const Product& product, PanelMetadata metadata = {});

  std::shared_ptr<const void> panels(const ProductMemory& memory) const;

  const PanelLayout layout;

 private:
  void pack(const void* operand, void* panels) const;

  PanelMetadata metadata_;
  std::shared_ptr<void> of_weight_;
};

/// Divides `rows` into blocks of about equal size, so that threads have equal shares. The result is
/// a multiple of `tile_rows`, and above `limit` only if one tile is.
int64_t equalBlockRows(int64_t rows, int64_t limit, int64_t tile_rows);

/// Has threads multiply each block of rows by each panel, which takes so many `multiplications`.
/// Each call of `run` gets a range of panels for one block.
void sharePanels(int64_t blocks, int64_t panels, int64_t multiplications,
                 llvm::function_ref<void(int64_t block, int64_t first, int64_t end)> run);

int64_t threadsWorthWaking(double multiplications);

}  // namespace fusewright::cpu
