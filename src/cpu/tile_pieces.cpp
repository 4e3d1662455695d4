#include "cpu/tile_pieces.h"

#include "llvm/ADT/DenseSet.h"

namespace fusewright::cpu {

TilePieces::TilePieces(Code& code, const Kernel& kernel)
    : code_(code),
      kernel_(kernel),
      indices_(code, kernel, [this](int variable) { return variables_.get(variable); }),
      variables_(code, kernel, indices_, {}),
      writer_(code, kernel, indices_, variables_) {}

llvm::ArrayRef<TileProduct> TilePieces::firsts() const {
  return llvm::ArrayRef(program().products).take_while([](const TileProduct& product) {
    return std::holds_alternative<int>(product.left);
  });
}

llvm::ArrayRef<TileProduct> TilePieces::lasts() const {
  return llvm::ArrayRef(program().products).drop_front(firsts().size());
}

Vector TilePieces::firstLanes(const Vector& count) const {
  return indices_.get(*indices_.lane()) < count.to(i32);
}

void TilePieces::forEach(const Loop& loop, const Span& span, Code::Body body) {
  code_.loop(span.length, [&](const Vector& step) {
    set(loop, span.first + step);
    body(step);
  });
}

void TilePieces::pass(int variable, const Vector& value) const {
  if (variable < 0) return;
  // Along an axis of one element, the piece has no lanes.
  const bool wants_lanes = indices_.hasLanes(kernel_.variables[variable].loops);
  variables_.set(variable, wants_lanes ? value : value.lane(0));
}

Vector TilePieces::compute(const Piece& piece) const {
  write(piece.statements(kernel_));
  return resultOf(piece);
}

void TilePieces::computeLeftOperands(const Span& positions, const Vector& is_unmasked,
                                     llvm::ArrayRef<Matrix> scores, Code::Body observe) {
  llvm::SmallVector<const Piece*, 2> general;
  llvm::SmallVector<const Piece*, 2> unmasked;
  for (const TileProduct& last : lasts()) {
    const auto& left = std::get<ComputedOperand>(last.left);
    general.push_back(&left.general);
    unmasked.push_back(left.unmasked ? &*left.unmasked : &left.general);
  }
  if (unmasked == general) return runAlongStream(general, positions, scores, observe);
  code_.branch(
      is_unmasked, Code::Odds::Even, [&] { runAlongStream(unmasked, positions, scores, observe); },
      [&] { runAlongStream(general, positions, scores, observe); });
}

void TilePieces::runAlongStream(llvm::ArrayRef<const Piece*> pieces, const Span& positions,
                                llvm::ArrayRef<Matrix> scores, Code::Body observe) {
  std::vector<const Statement*> repeated;
  for (const Piece* piece : pieces) llvm::append_range(repeated, hoistFromStream(*piece));
  const std::optional<Piece>& stores = program().score_stores;
  if (stores) llvm::append_range(repeated, hoistFromStream(*stores));
  forEach(program().position, positions, [&](const Vector& step) {
    for (const size_t first : llvm::seq(firsts().size())) {
      const Vector score = scores[first].vector(step, lanes()).get();
      for (const Piece* piece : pieces) pass(piece->scores.at(first), score);
      if (stores) pass(stores->scores.at(first), score);
    }
    // No store comes between the pieces, so LLVM computes what they share only once.
    for (const Statement* statement : repeated) writer_.write(*statement);
    for (const auto& [last, piece] : llvm::enumerate(pieces)) {
      const Vector left = resultOf(*piece);
      scores[last].vector(step, lanes()).set(left);
      if (observe) observe(left);
    }
  });
}

std::vector<const Statement*> TilePieces::hoistFromStream(const Piece& piece) const {
  llvm::DenseSet<int> varying(piece.scores.begin(), piece.scores.end());
  const auto varies = [&](int variable) { return varying.contains(variable); };
  std::vector<const Statement*> repeated;
  for (const Statement& statement : piece.statements(kernel_)) {
    const bool uses_position = (statement.loops & program().position.variable->dependencies) != 0;
    if (uses_position || llvm::any_of(inputsOf(statement.operation), varies)) {
      varying.insert(statement.result);
      repeated.push_back(&statement);
    } else {
      writer_.write(statement);
    }
  }
  return repeated;
}

void TilePieces::runAlongRow(const Piece& piece, const Loop& vectors, Code::Body before,
                             Code::Body after) {
  write(piece.rowStatements(kernel_));
  code_.loop(count(vectors), [&](const Vector& step) {
    set(vectors, step);
    if (before) before(step * lanes());
    write(piece.vectorStatements(kernel_));
    if (after) after(step * lanes());
  });
}

void TilePieces::write(llvm::ArrayRef<Statement> statements) const {
  for (const Statement& statement : statements) writer_.write(statement);
}

}  // namespace fusewright::cpu
