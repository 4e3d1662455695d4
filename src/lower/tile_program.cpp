#include "lower/tile_program.h"

#include <fmt/format.h>

namespace fusewright {

std::vector<std::pair<std::string, const Piece*>> TileProgram::namedPieces() const {
  std::vector<std::pair<std::string, const Piece*>> pieces;
  const auto add = [&](std::string name, const std::optional<Piece>& piece) {
    if (piece) pieces.emplace_back(std::move(name), &*piece);
  };
  for (const auto& [number, operand] : llvm::enumerate(operands)) {
    const char* kind = operand.is_streamed ? "streamed" : "resident";
    pieces.emplace_back(fmt::format("{} operand {}", kind, number), &operand.piece);
  }
  for (const auto& [number, product] : llvm::enumerate(products)) {
    add(fmt::format("epilogue of product {}", number), product.epilogue);
    const auto* left = std::get_if<ComputedOperand>(&product.left);
    if (left == nullptr) continue;
    const std::string name = fmt::format("left operand of product {}", number);
    pieces.emplace_back(name, &left->general);
    add("unmasked " + name, left->unmasked);
    add("factor of the unmasked " + name, left->factor);
  }
  add("stores of scores", score_stores);
  if (mask) {
    pieces.emplace_back("hidden", &mask->hidden);
    add("may skip", mask->may_skip);
    add("hides all", mask->hides_all);
    add("shows all", mask->shows_all);
    add("is in order", mask->sorted.is_in_order);
    add("hides all of a sorted span", mask->sorted.hides_all);
    add("shows all of a sorted span", mask->sorted.shows_all);
  }
  std::ranges::stable_sort(pieces, {}, [](const auto& named) {
    return std::pair(named.second->first, named.second->per_row + named.second->per_vector);
  });
  return pieces;
}

}  // namespace fusewright
