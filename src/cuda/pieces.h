// Writes the pieces of a tile kernel as lambdas, in the forms that runtime/tiles/pieces.cuh
// describes.
#pragma once

#include "cuda/source_writer.h"
#include "lower/tile_program.h"

namespace fusewright {

/// How the emitter of all kernels writes statements and reads variables.
struct StatementSpelling {
  /// Writes a run of statements. Of their variables, those in the second list stay in scope.
  llvm::function_ref<void(llvm::ArrayRef<Statement>, llvm::ArrayRef<int>)> write;
  llvm::function_ref<Expression(int)> read;
};

/// The expressions by which a main loop is given the lambdas.
struct WrittenPieces {
  /// For each of the program's operands: a ByThreads, a ByTma or a ByPages.
  std::vector<std::string> operands;
  std::string mask;
  // These two have an item for each last product.
  /// Its Logits or, without a softmax, its ComputedLeft.
  std::vector<std::string> computed_operands;
  std::vector<std::string> epilogues;
  /// For a backward pass.
  std::string score_stores;
  /// Whether some streamed operand passes through registers on its way to its tile.
  bool converts = false;
};

WrittenPieces writePieces(const Kernel& kernel, SourceWriter& out, StatementSpelling statements);

}  // namespace fusewright
