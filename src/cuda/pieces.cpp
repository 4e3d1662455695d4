#include "cuda/pieces.h"

#include <fmt/ranges.h>

#include "cuda/operand_loads.h"

namespace fusewright {
namespace {

constexpr const char* two_scores = "Index position, f32 score, f32 second_score";

class PieceWriter {
 public:
  PieceWriter(const Kernel& kernel, SourceWriter& out, StatementSpelling statements)
      : kernel_(kernel), program_(*kernel.tile_program), out_(out), spelling_(statements) {}

  WrittenPieces run() {
    WrittenPieces written;
    for (const auto& [number, operand] : llvm::enumerate(program_.operands)) {
      written.operands.push_back(writeOperandLoad(kernel_, number, out_, spelling_));
      written.converts |= operand.is_streamed && passesThroughRegisters(kernel_, operand);
    }
    written.mask = writeMask();
    for (const auto& [number, product] : llvm::enumerate(program_.products)) {
      const auto* left = std::get_if<ComputedOperand>(&product.left);
      if (left == nullptr) continue;
      const bool has_softmax = product.combiner == Combiner::MaxSumExp;
      written.computed_operands.push_back(has_softmax ? writeLogits(*left)
                                                      : writeLeft(*left, number));
      written.epilogues.push_back(has_softmax ? writeSoftmaxEpilogue(product)
                                              : writeEpilogue(product, number));
    }
    written.score_stores = writeScoreStores();
    return written;
  }

 private:
  /// Defines a variable in which the main loop passes a value, if the piece has one.
  void pass(int variable, std::string_view value) {
    if (variable >= 0) out_.line("const f32 {} = {};", out_.variableName(variable), value);
  }

  /// The same for a part of which each lane has an element: `totals` times `factor`.
  void passLanes(const Piece& piece, int part, std::string_view factor) {
    const int variable = piece.parts.at(part);
    if (variable < 0) return;
    if ((kernel_.variables[variable].loops & kernel_.lanes) == 0)
      return pass(variable, fmt::format("totals[0]{}", factor));
    const std::string& name = out_.variableName(variable);
    out_.setDimensions(variable, kernel_.lanes);
    out_.line("f32 {}{};", name, out_.extents(kernel_.lanes));
    out_.line("{} {}[lane] = totals[lane]{};", out_.loopHead(kernel_.lanes), name, factor);
  }

  void openFunction(std::string_view name, const char* parameters, const Piece& piece) {
    out_.open(fmt::format("const auto {} = [&](Index batch, Index row, {})", name, parameters));
    pass(piece.scores[0], "score");
    pass(piece.scores[1], "second_score");
  }

  /// Writes a piece that computes one element. Returns its name, or "nullptr" if there is no piece.
  std::string writeFunction(std::string name, const char* parameters,
                            const std::optional<Piece>& piece) {
    if (!piece) return "nullptr";
    openFunction(name, parameters, *piece);
    // Each value gets a line of its own. One that is spelled out inside a `?:` is computed only on
    // its side of the choice, and the compiler would then branch for every element.
    std::vector<int> values = inputsOf(piece->statements(kernel_));
    values.push_back(piece->result);
    spelling_.write(piece->statements(kernel_), values);
    out_.line("return {};", spelling_.read(piece->result).text);
    out_.close(";");
    return name;
  }

  std::string writeScoreStores() {
    if (!program_.score_stores) return "nullptr";
    const llvm::ArrayRef<Statement> all = program_.score_stores->statements(kernel_);
    const llvm::ArrayRef<Statement> before = all.take_until(
        [](const Statement& statement) { return does(statement, Operation::Kind::Store); });
    openFunction("prepareStores", two_scores, *program_.score_stores);
    spelling_.write(before, inputsOf(all));
    out_.open("return [=]");
    spelling_.write(all.drop_front(before.size()), {});
    out_.close(";");
    out_.close(";");
    return "prepareStores";
  }

  std::string writeMask() {
    if (!program_.mask) return "Mask{nullptr, nullptr, nullptr, nullptr}";
    const TileMask& mask = *program_.mask;
    constexpr const char* span = "Index position, Index last_position";
    std::vector tests{writeFunction("hides", "Index position", mask.hidden),
                      writeFunction("hidesAll", span, mask.hides_all),
                      writeFunction("showsAll", span, mask.shows_all),
                      writeFunction("maySkip", "Index position", mask.may_skip)};
    if (mask.sorted.hides_all || mask.sorted.shows_all) {
      const std::array sorted{writeFunction("isInOrder", span, mask.sorted.is_in_order),
                              writeFunction("hidesAllSorted", span, mask.sorted.hides_all),
                              writeFunction("showsAllSorted", span, mask.sorted.shows_all)};
      tests.push_back(fmt::format("SortedSpanTests{{{}}}", fmt::join(sorted, ", ")));
    }
    return fmt::format("Mask{{{}}}", fmt::join(tests, ", "));
  }

  std::string writeLogits(const ComputedOperand& left) {
    constexpr const char* parameters = "Index position, f32 score";
    const std::string general = writeFunction("logitOf", parameters, left.general);
    const std::string unmasked = writeFunction("unmaskedLogitOf", parameters, left.unmasked);
    const std::string factor = writeFunction("logitFactor", parameters, left.factor);
    return fmt::format("Logits{{{}, {}, {}}}", general, left.unmasked ? unmasked : general,
                       left.factor ? factor + "(0, 0, 0, 0)" : "1.0f");
  }

  std::string writeLeft(const ComputedOperand& left, size_t product) {
    const std::string general =
        writeFunction(fmt::format("leftOf{}", product), two_scores, left.general);
    const std::string unmasked =
        writeFunction(fmt::format("unmaskedLeftOf{}", product), two_scores, left.unmasked);
    return fmt::format("ComputedLeft{{{}, {}}}", general, left.unmasked ? unmasked : general);
  }

  std::string writeSoftmaxEpilogue(const TileProduct& product) {
    const Piece& piece = product.epilogue.value();
    out_.open("const auto epilogue = [&](Index batch, Index split, Index row, f32 max, f32 sum)");
    pass(piece.parts[0], "max");
    pass(piece.parts[1], "sum");
    if (piece.parts[contraction_result] >= 0)
      out_.line("const f32 reciprocal = fastReciprocal(sum);");
    finishEpilogue(piece, " * reciprocal");
    return "epilogue";
  }

  std::string writeEpilogue(const TileProduct& product, size_t number) {
    std::string name = fmt::format("epilogue{}", number);
    out_.open(fmt::format("const auto {} = [&](Index batch, Index split, Index row)", name));
    finishEpilogue(product.epilogue.value(), "");
    return name;
  }

  /// `factor` makes the product's result of its totals.
  void finishEpilogue(const Piece& piece, std::string_view factor) {
    spelling_.write(piece.rowStatements(kernel_), inputsOf(piece.vectorStatements(kernel_)));
    out_.open(fmt::format("return [=](Index column_vector, const f32 (&totals)[{}])",
                          program_.schedule.vector));
    passLanes(piece, contraction_result, factor);
    passLanes(piece, contraction_total, "");
    spelling_.write(piece.vectorStatements(kernel_), {});
    out_.close(";");
    out_.close(";");
  }

  const Kernel& kernel_;
  const TileProgram& program_;
  SourceWriter& out_;
  StatementSpelling spelling_;
};

}  // namespace

WrittenPieces writePieces(const Kernel& kernel, SourceWriter& out, StatementSpelling statements) {
  return PieceWriter(kernel, out, statements).run();
}

}  // namespace fusewright
