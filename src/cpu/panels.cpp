#include "cpu/panels.h"

#include <fmt/ranges.h>

#include <cstring>

#include "cpu/memory_pool.h"
#include "cpu/threads.h"
#include "cpu/weight_operand.h"
#include "llvm/Support/MathExtras.h"

namespace fusewright::cpu {
namespace {

/// Calls `visit` with the places of a panel's elements: in the operand from the panel's first
/// column on, and in the panel.
void forEachInPanel(const PanelLayout& layout, int64_t columns, const auto& visit) {
  const int64_t depth_stride = layout.depth_stride;
  const int64_t column_stride = layout.column_stride;
  const int64_t terms = layout.word_terms;
  const auto visit_at = [&](int64_t k, int64_t column) {
    const int64_t term = k & (terms - 1);
    visit(k * depth_stride + column * column_stride,
          (k - term) * panel_columns + column * terms + term);
  };
  // The innermost loop follows the operand's memory, for a stretch whose steps stay in L1.
  constexpr int64_t stretch = 64;
  for (int64_t first = 0; first < layout.depth; first += stretch) {
    const int64_t end = std::min(first + stretch, layout.depth);
    if (depth_stride < column_stride) {
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t k = first; k < end; ++k) visit_at(k, column);
      }
    } else {
      for (int64_t k = first; k < end; ++k) {
        for (int64_t column = 0; column < columns; ++column) visit_at(k, column);
      }
    }
  }
}

/// Calls `visit` with each element's place in the operand, and its place in the panels.
void forEachElement(const PanelLayout& layout, const auto& visit) {
  int64_t panel_start = 0;
  for (const int64_t offset : layout.offsets) {
    for (int64_t next = 0; next < layout.columns; next += panel_columns) {
      const int64_t first =
          layout.overlaps_last_panel ? std::min(next, layout.columns - panel_columns) : next;
      const int64_t column_start = offset + first * layout.column_stride;
      forEachInPanel(layout, std::min<int64_t>(panel_columns, layout.columns - first),
                     [=](int64_t in_operand, int64_t in_panel) {
                       visit(column_start + in_operand, panel_start + in_panel);
                     });
      panel_start += layout.paddedDepth() * panel_columns;
    }
  }
}

enum class Packing : uint8_t { Pack, Unpack };

template <Packing Direction, class Element>
void moveElementsOf(const PanelLayout& layout, const Element* from, Element* to) {
  forEachElement(layout, [=](int64_t in_operand, int64_t in_panels) {
    if constexpr (Direction == Packing::Pack)
      to[in_panels] = from[in_operand];
    else
      to[in_operand] = from[in_panels];
  });
}

template <Packing Direction>
void moveElements(const PanelLayout& layout, const void* from, void* to) {
  if (layout.element_bytes == 1)
    moveElementsOf<Direction>(layout, static_cast<const int8_t*>(from), static_cast<int8_t*>(to));
  else
    moveElementsOf<Direction>(layout, static_cast<const float*>(from), static_cast<float*>(to));
}

}  // namespace

PackedOperand::PackedOperand(PanelLayout given, const Product& product, PanelMetadata metadata)
    : layout(std::move(given)), metadata_(metadata) {
  const std::optional<WeightOperand> weight = WeightOperand::of(product);
  if (!weight) return;
  const std::string name =
      fmt::format("panels of {} by {}, {} by {}, at {}, in words of {}, {}, with {}", layout.depth,
                  layout.depth_stride, layout.columns, layout.column_stride, layout.offsets,
                  layout.word_terms, layout.overlaps_last_panel, metadata.bytes);
  of_weight_ = weight->arranged(name, layout.bytes() + metadata.bytes,
                                std::bind_front(&PackedOperand::pack, this),
                                std::bind_front(moveElements<Packing::Unpack>, layout));
}

void PackedOperand::pack(const void* operand, void* panels) const {
  const bool has_zeros =
      layout.depth != layout.paddedDepth() || layout.columns % panel_columns != 0;
  if (has_zeros) std::memset(panels, 0, layout.bytes());
  moveElements<Packing::Pack>(layout, operand, panels);
  if (metadata_.write != nullptr)
    metadata_.write(layout, panels, static_cast<std::byte*>(panels) + layout.bytes());
}

std::shared_ptr<const void> PackedOperand::panels(const ProductMemory& memory) const {
  if (of_weight_) return of_weight_;
  const std::shared_ptr<void> packed = allocatePooled(layout.bytes() + metadata_.bytes);
  pack(memory.b, packed.get());
  return packed;
}

int64_t equalBlockRows(int64_t rows, int64_t limit, int64_t tile_rows) {
  const int64_t tiles = llvm::divideCeilSigned(rows, tile_rows);
  const int64_t blocks = llvm::divideCeilSigned(tiles, std::max<int64_t>(limit / tile_rows, 1));
  return llvm::divideCeilSigned(tiles, blocks) * tile_rows;
}

void sharePanels(int64_t blocks, int64_t panels, int64_t multiplications,
                 llvm::function_ref<void(int64_t block, int64_t first, int64_t end)> run) {
  const int64_t tasks = blocks * panels;
  const double work = static_cast<double>(tasks) * static_cast<double>(multiplications);
  shareBlocks(tasks, threadsWorthWaking(work), [&](int64_t task, int64_t end_task) {
    while (task < end_task) {
      const int64_t first = task % panels;
      const int64_t count = std::min(panels - first, end_task - task);
      run(task / panels, first, first + count);
      task += count;
    }
  });
}

int64_t threadsWorthWaking(double multiplications) {
  // These take about 10 microseconds, which is enough to repay waking a thread.
  constexpr double multiplications_worth_a_thread = 1e6;
  return static_cast<int64_t>(std::min(multiplications / multiplications_worth_a_thread, 1e6));
}

}  // namespace fusewright::cpu
