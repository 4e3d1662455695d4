#include "cuda/thin_call.h"

#include <fmt/ranges.h>

#include "lower/pair_arithmetic.h"
#include "schedule/thin_matmul.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

class ThinWriter {
 public:
  ThinWriter(const Kernel& kernel, SourceWriter& out, StatementSpelling statements)
      : kernel_(kernel),
        program_(*kernel.tile_program),
        schedule_(program_.schedule),
        out_(out),
        spelling_(statements) {}

  void run() {
    writeOperand("activations", program_.operands[0]);
    std::vector<std::string> weights;
    for (const auto& [number, product] : llvm::enumerate(program_.products)) {
      weights.push_back(fmt::format("weights{}", number));
      writeOperand(weights.back(), program_.operands[std::get<int>(product.left)]);
    }
    writeEpilogue(program_.products.back().epilogue.value());
    out_.blankLine();
    writeShape();
    const auto count = [&](const Loop& loop) { return out_.index(loop.count).text; };
    out_.line("ThinMatmul<{}, Index, Shape>({}, {}, {}).run(tupleOf({}), activations, epilogue);",
              dtypeName(program_.operand_type), count(program_.row),
              count(program_.products[0].columns), count(program_.position),
              fmt::join(weights, ", "));
  }

 private:
  void writeOperand(const std::string& name, const OperandLoad& operand) {
    const Piece& piece = operand.piece;
    out_.open(fmt::format("const auto {} = [&](Index batch, Index {}, Index vector, Index field)",
                          name, operand.rows.variable->name));
    spelling_.write(piece.statements(kernel_), piece.result);
    out_.line("PieceVector<{}, {}> result;", dtypeName(kernel_.variables[piece.result].dtype),
              schedule_.vector);
    out_.inLoops(kernel_.lanes, [&] {
      out_.line("result.at[{}] = {};", kernel_.lanes != 0 ? "lane" : "0",
                spelling_.read(piece.result).text);
    });
    out_.line("return result;");
    out_.close(";");
  }

  void writeEpilogue(const Piece& piece) {
    out_.open("const auto epilogue = [&](Index batch, Index row, Index column, const f32* totals)");
    for (const auto& [number, variable] : llvm::enumerate(piece.scores)) {
      if (variable >= 0)
        out_.line("const f32 {} = totals[{}];", out_.variableName(variable), number);
    }
    spelling_.write(piece.statements(kernel_), {});
    out_.close(";");
  }

  void writeShape() {
    const int step_vectors = quad_threads * schedule_.unroll;
    out_.open("struct Shape");
    out_.line("enum {{ rows = {}, columns = {}, products = {} }};", schedule_.rows,
              schedule_.columns, program_.products.size());
    out_.line("enum {{ warps = {}, row_parts = {} }};", schedule_.warps, schedule_.row_parts);
    out_.line("enum {{ vector = {}, fields = {}, unroll = {} }};", schedule_.vector,
              program_.field.count.value, schedule_.unroll);
    out_.line("enum {{ computes_in_pairs = {} }};",
              llvm::any_of(kernel_.statements, isComputedInPairs));
    out_.line("enum {{ has_partial_step = {}, shared_bytes = {} }};",
              !alwaysDivides(step_vectors, program_.position.count), kernel_.dynamic_shared_bytes);
    out_.close(";");
  }

  const Kernel& kernel_;
  const TileProgram& program_;
  const TileSchedule& schedule_;
  SourceWriter& out_;
  StatementSpelling spelling_;
};

}  // namespace

void emitThinMatmul(const Kernel& kernel, SourceWriter& out, StatementSpelling statements) {
  ThinWriter(kernel, out, statements).run();
}

}  // namespace fusewright
