#include "lower/piece_lowering.h"

#include "lower/pass.h"

namespace fusewright {

Loop addPieceLoop(Kernel& kernel, const std::string& name, Quantity count) {
  const Dependencies dependency = bit(static_cast<int>(kernel.loops.size()));
  return kernel.loops.emplace_back(Loop{&kernel.pool->variable(name, count, dependency), count});
}

Piece lowerPiece(const Graph& graph, const IterationSpace& space, Kernel& kernel,
                 llvm::ArrayRef<int> goals, llvm::ArrayRef<PieceAxes> places,
                 llvm::function_ref<void(Lowering&, Piece&)> prepare) {
  // To a Pass, a piece is one thread's share of a schedule that has no unrolling and no staging.
  Schedule schedule;
  llvm::SmallVector<IndexExpr, 4> variables;
  for (const PieceAxes& place : places) {
    schedule.groups.push_back({.axes = place.axes, .vector = place.vector});
    variables.emplace_back(*place.loop.variable);
  }
  // The Pass hoists out of the serial loop whatever is the same for all vectors of a row.
  kernel.serial = places[0].vector > 1 ? places[0].loop.variable->dependencies | kernel.lanes : 0;
  Lowering lowering{.graph = graph,
                    .space = space,
                    .schedule = schedule,
                    .kernel = kernel,
                    .digits = Digits(space, schedule, variables, kernel),
                    .branching = llvm::BitVector(space.operations.size()),
                    .held = std::vector<int>(space.operations.size(), -1)};
  Piece piece{.first = kernel.statements.size()};
  if (prepare) prepare(lowering, piece);

  Pass pass(lowering);
  for (const int goal : goals) {
    if (space.operations[goal].kind == Operation::Kind::Store)
      pass.store(goal);
    else
      piece.result = pass.need(goal);
  }
  pass.finish();
  piece.per_row = lowering.hoisted.size();
  piece.per_vector = lowering.repeated.size();
  llvm::append_range(kernel.statements, lowering.hoisted);
  llvm::append_range(kernel.statements, lowering.repeated);
  return piece;
}

void finishPieces(Kernel& kernel, TileProgram program) {
  kernel.serial = (bit(static_cast<int>(kernel.loops.size())) - 1) & ~kernel.lanes;
  kernel.tile_program = std::make_shared<TileProgram>(std::move(program));
}

}  // namespace fusewright
