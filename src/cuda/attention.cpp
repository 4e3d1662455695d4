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
    if (!pieces_.is_latent)
      writeSource("loadValue", pieces_.value_vector, pieces_.key, pieces_.width_vector);
    writeFunction("logitOf", "Index row, Index key, f32 score", pieces_.logit);
    if (pieces_.hidden.result >= 0)
      writeFunction("isHidden", "Index row, Index key", pieces_.hidden);
    writeStores();
    out_.blankLine();
    // Under a causal mask the last rows take longest, so they start first.
    out_.line("const Index first_row = (row_blocks - 1 - block_number % row_blocks) * {};", rows);
    out_.line("using Shape = AttentionShape<{}, {}, {}, {}, {}, {}, {}>;", rows, schedule_.parts,
              schedule_.keys, schedule_.tiles_per_run, pieces_.depth.value, pieces_.width.value,
              pieces_.is_latent);
    out_.line("Attention<{}, Index, Shape>(first_row, {}, {}, split, {})", type_, row_count,
              out_.index(pieces_.key.count).text, splits);
    out_.line("    .run(loadQuery, loadKey, {}, logitOf, {}, storeRow);",
              pieces_.is_latent ? "nullptr" : "loadValue",
              pieces_.hidden.result >= 0 ? "isHidden" : "nullptr");
  }

 private:
  using Statements = llvm::ArrayRef<Statement>;

  Statements statementsOf(const Piece& piece) const {
    return Statements(kernel_.statements).slice(piece.first, piece.count);
  }

  /// Writes the first statements, and returns the rest.
  Statements writeFirst(size_t count, Statements statements) {
    llvm::for_each(statements.take_front(count), spelling_.write);
    return statements.drop_front(count);
  }

  void give(const Piece& piece, int part, std::string_view value) {
    if (const int variable = piece.given.at(part); variable >= 0)
      out_.line("const f32 {} = {};", out_.variableName(variable), value);
  }

  void writeFunction(const char* name, const char* parameters, const Piece& piece) {
    out_.open(fmt::format("const auto {} = [&]({})", name, parameters));
    give(piece, 0, "score");
    llvm::for_each(statementsOf(piece), spelling_.write);
    out_.line("return {};", spelling_.read(piece.result).text);
    out_.close(";");
  }

  void writeStores() {
    const Piece& piece = pieces_.output;
    out_.open("const auto storeRow = [&](Index row, f32 max, f32 sum)");
    give(piece, 0, "max");
    give(piece, 1, "sum");
    const Statements rest = writeFirst(piece.per_row, statementsOf(piece));
    out_.open("return [=](Index column, f32 total)");
    give(piece, attention_output, schedule_.splits > 1 ? "total" : "total * fastReciprocal(sum)");
    llvm::for_each(rest, spelling_.write);
    out_.close(";");
    out_.close(";");
  }

  void writeSource(const char* name, const Piece& piece, const Loop& rows, const Loop& vectors) {
    out_.open(fmt::format("const auto {} = [&](Index {})", name, rows.variable->name));
    const Statements rest = writeFirst(piece.per_row, statementsOf(piece));
    out_.open(fmt::format("return [=](Index {}, {}* to)", vectors.variable->name, type_));
    const auto has_no_lanes = [&](const Statement& own) {
      return (own.loops & kernel_.lanes) == 0;
    };
    writeVector(writeFirst(llvm::count_if(rest, has_no_lanes), rest), piece.result);
    out_.close(";");
    out_.close(";");
  }

  void writeVector(Statements statements, int result) {
    if (statements.size() == 1 && statements[0].width == schedule_.lanes &&
        statements[0].operation.dtype == schedule_.operand_type) {
      const Operation& load = statements[0].operation;
      const std::string offset = out_.index(load.index - IndexExpr(lane())).text;
      return out_.line("startCopy(to, {}, {}, {});", out_.bufferName(load.buffer), offset,
                       out_.condition(load.mask));
    }
    const auto is_wide = [](const Statement& own) { return own.width > 1; };
    const Statements rest = writeFirst(llvm::count_if(statements, is_wide), statements);
    out_.line("{} elements[{}];", type_, schedule_.lanes);
    out_.inLoops(kernel_.lanes, [&] {
      llvm::for_each(rest, spelling_.write);
      out_.line("elements[lane] = {}({});", type_, spelling_.read(result).text);
    });
    out_.line("store<{}>(to, 0, elements);", schedule_.lanes);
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
