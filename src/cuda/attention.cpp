#include "cuda/attention.h"

#include "lower/attention.h"

namespace fusewright {
namespace {

using Piece = AttentionPieces::Piece;

class AttentionEmitter {
 public:
  AttentionEmitter(const Kernel& kernel, SourceWriter& out, StatementSpelling statements)
      : kernel_(kernel),
        pieces_(*kernel.attention),
        schedule_(pieces_.schedule),
        type_(dtypeName(schedule_.operand_type)),
        out_(out),
        spelling_(statements) {}

  void run() {
    const int rows = schedule_.groups * schedule_.lanes;
    const std::string row_count = out_.index(pieces_.row.count).text;
    out_.line("const Index row_blocks = ({} + {}) / {};", row_count, rows - 1, rows);
    const std::string splits = out_.index(pieces_.split.count).text;
    out_.line("const Index split = block_number / row_blocks % {};", splits);
    out_.line("const Index batch = block_number / row_blocks / {};", splits);
    writeSource("loadQuery", pieces_.query, pieces_.row, pieces_.depth_vector);
    writeSource("loadKey", pieces_.key_vector, pieces_.key, pieces_.depth_vector);
    writeSource("loadValue", pieces_.value_vector, pieces_.key, pieces_.width_vector);
    writeFunction("logitOf", "Index row, Index key, f32 score", pieces_.logit, {"score"});
    if (pieces_.hidden.result >= 0)
      writeFunction("isHidden", "Index row, Index key", pieces_.hidden, {});
    writeFunction("storeOutput", "Index row, Index column, f32 max, f32 sum, f32 total",
                  pieces_.output,
                  {"max", "sum", schedule_.splits > 1 ? "total" : "total * fastReciprocal(sum)"});
    out_.blankLine();
    // Under a causal mask the last rows take longest, so they start first.
    out_.line("const Index first_row = (row_blocks - 1 - block_number % row_blocks) * {};", rows);
    out_.line("Attention<{}, Index, {}, {}, {}, {}>(first_row, {}, {}, split, {})", type_,
              kernel_.threads / warp_size, schedule_.keys, pieces_.depth.value, pieces_.width.value,
              row_count, out_.index(pieces_.key.count).text, splits);
    out_.line("    .run(loadQuery, loadKey, loadValue, logitOf, {}, storeOutput);",
              pieces_.hidden.result >= 0 ? "isHidden" : "nullptr");
  }

 private:
  llvm::ArrayRef<Statement> statementsOf(const Piece& piece) const {
    return llvm::ArrayRef(kernel_.statements).slice(piece.first, piece.count);
  }

  /// `given` names the parameter for each of the piece's given variables.
  void writeFunction(const char* name, const char* parameters, const Piece& piece,
                     llvm::ArrayRef<const char*> given) {
    out_.open(fmt::format("const auto {} = [&]({})", name, parameters));
    for (const auto& [variable, parameter] : llvm::zip(piece.given, given)) {
      if (variable >= 0) out_.line("const f32 {} = {};", out_.variableName(variable), parameter);
    }
    llvm::for_each(statementsOf(piece), spelling_.write);
    if (piece.result >= 0) out_.line("return {};", spelling_.read(piece.result).text);
    out_.close(";");
  }

  void writeSource(const char* name, const Piece& piece, const Loop& rows, const Loop& vectors) {
    out_.open(fmt::format("const auto {} = [&](Index {}, Index {}, {}* to)", name,
                          rows.variable->name, vectors.variable->name, type_));
    if (statementsOf(piece).back().width > 1) {
      llvm::for_each(statementsOf(piece).drop_back(), spelling_.write);
      const Operation& load = statementsOf(piece).back().operation;
      const std::string offset = out_.index(load.index - IndexExpr(lane())).text;
      out_.line("startCopy(to, {}, {}, {});", out_.bufferName(load.buffer), offset,
                out_.condition(load.mask));
    } else {
      out_.inLoops(kernel_.lanes, [&] {
        llvm::for_each(statementsOf(piece), spelling_.write);
        out_.line("to[lane] = {}({});", type_, spelling_.read(piece.result).text);
      });
    }
    out_.close(";");
  }

  const Atom& lane() const { return *kernel_.loops[0].variable; }

  const Kernel& kernel_;
  const AttentionPieces& pieces_;
  const AttentionSchedule& schedule_;
  std::string_view type_;
  SourceWriter& out_;
  StatementSpelling spelling_;
};

}  // namespace

void emitAttention(const Kernel& kernel, SourceWriter& out, StatementSpelling statements) {
  AttentionEmitter(kernel, out, statements).run();
}

}  // namespace fusewright
