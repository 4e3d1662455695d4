#include "cpu/tile_loop.h"

namespace fusewright::cpu {

TileLoop::TileLoop(Code& code, const Kernel& kernel)
    : code(code),
      program(*kernel.tile_program),
      pieces(code, kernel),
      scratch(code),
      lanes_(program.schedule.vector),
      groups_per_block_(program.schedule.rows / lanes_),
      products_(program.schedule.cpu_products == CpuProducts::Amx
                    ? amxProducts(code, program.schedule)
                    : vectorProducts(code, program.schedule)) {
  addMatrices();
}

void TileLoop::addMatrices() {
  for (const int number : llvm::seq<int>(program.operands.size())) {
    if (program.operands[number].is_streamed)
      streamed_.try_emplace(number, pieces, number, scratch);
    else
      resident_.try_emplace(number, pieces, number, scratch);
  }
  scores_.resize(std::max(pieces.firsts().size(), pieces.lasts().size()));
  for (Matrix& scores : scores_) scratch.add(scores, f32, program.schedule.stream_tile, lanes_);
  outputs_.resize(pieces.lasts().size());
  for (auto [outputs, product] : llvm::zip_equal(outputs_, pieces.lasts())) {
    outputs.padded_columns = paddedColumns(program.schedule, pieces.count(product.columns));
    scratch.add(outputs.sums, f32, outputs.padded_columns * groups_per_block_, lanes_);
    scratch.addWithGaps(outputs.rows, f32, lanes_, outputs.padded_columns);
  }
}

void TileLoop::emit() {
  scratch.allocate();
  const Vector first = code.argument(1);
  code.loop(code.argument(2) - first, [&](const Vector& step) { emitBlock(first + step); });
  products_->finish();
}

void TileLoop::emitBlock(const Vector& block) {
  // Under a causal mask, a block's work grows or falls with its rows. So the blocks of a batch are
  // taken from both ends in turns, which gives each thread's stretch about the same work.
  const Vector blocks_per_batch = divideUp(pieces.count(program.row_vector), groups_per_block_);
  const Vector turn = block % blocks_per_batch;
  const Vector place = select(turn % 2 == 0, turn / 2, blocks_per_batch - 1 - turn / 2);
  pieces.set(program.batch, block / blocks_per_batch);
  first_group_ = place * groups_per_block_;

  forEachGroup([&](const Vector& group, const Span& rows) { start(group, rows); });
  const Vector length = pieces.count(program.position);
  const int tile_length = program.schedule.stream_tile;
  code.loop(divideUp(length, tile_length), [&](const Vector& tile) {
    const Vector first = tile * tile_length;
    visitTile({first, atMost(length - first, tile_length)});
  });
  forEachGroup([&](const Vector& group, const Span& rows) { finish(group, rows); });
}

void TileLoop::forEachGroup(GroupBody body) {
  const Vector groups = atMost(pieces.count(program.row_vector) - first_group_, groups_per_block_);
  pieces.forEach(program.row_vector, {first_group_, groups}, [&](const Vector& group) {
    const Vector first_row = (first_group_ + group) * lanes_;
    body(group, {first_row, atMost(pieces.count(program.row) - first_row, lanes_)});
  });
}

void TileLoop::start(const Vector& group, const Span& rows) {
  for (const ResidentOperand& operand : llvm::make_second_range(resident_))
    operand.load(group, rows);
  for (const Outputs& outputs : outputs_) {
    code.loop(outputs.padded_columns,
              [&](const Vector& column) { outputs.of(group).vector(column, lanes_).set(0); });
  }
  startGroup(group);
}

void TileLoop::visitTile(const Span& tile) {
  const TileMasking masking(pieces, tile);
  const Slot is_loaded = code.local(boolean, 1);
  is_loaded.set(0);
  forEachGroup([&](const Vector& group, const Span& rows) {
    const VisibleSpan visible = masking.visibleSpan(rows.length);
    code.branch(visible.positions.length > 0, Code::Odds::Even, [&] {
      code.branch(~is_loaded.get(), Code::Odds::Even, [&] {
        for (const StreamedOperand& operand : llvm::make_second_range(streamed_))
          operand.load(tile);
      });
      is_loaded.set(1);
      computeScores(group, visible.positions.length);
      useScores(group, visible);
    });
  });
}

void TileLoop::computeScores(const Vector& group, const Vector& positions) {
  for (const auto& [product, scores] : llvm::zip_first(pieces.firsts(), scores_)) {
    products_->assign({.results = positions,
                       .terms = pieces.count(product.summed),
                       .factors = streamed_.at(product.right).resultPerPosition(),
                       .vectors = resident_.at(std::get<int>(product.left)).vectors(group),
                       .sums = scores});
  }
}

void TileLoop::accumulate(size_t last, const Vector& group, const Vector& positions,
                          const std::optional<Vector>& scale) {
  const TileProduct& product = pieces.lasts()[last];
  products_->accumulate({.results = pieces.count(product.columns),
                         .terms = positions,
                         .factors = streamed_.at(product.right).resultPerColumn(),
                         .vectors = scores_[last],
                         .sums = outputs_[last].of(group)},
                        scale);
}

void TileLoop::finish(const Vector& group, const Span& rows) {
  for (const Outputs& outputs : outputs_) {
    code.loop(outputs.padded_columns / lanes_, [&](const Vector& step) {
      const Vector column = step * lanes_;
      transposeRows(outputs.of(group).from(column), lanes_, rows.length,
                    outputs.rows.from(0, column));
    });
  }
  pieces.forEach(program.row, rows, [&](const Vector& lane) { finishRow(group, lane); });
}

void TileLoop::runEpilogue(size_t last, const Vector& lane,
                           llvm::function_ref<Vector(const Vector&)> convert) {
  const TileProduct& product = pieces.lasts()[last];
  const Piece& epilogue = product.epilogue.value();
  const auto pass_outputs = [&](const Vector& column) {
    const Vector outputs = code.load(outputs_[last].rows.at(lane, column), f32, lanes_);
    pieces.pass(epilogue.parts[contraction_result], convert(outputs));
  };
  pieces.runAlongRow(epilogue, product.column_vectors, pass_outputs, nullptr);
}

}  // namespace fusewright::cpu
